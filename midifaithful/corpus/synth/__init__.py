"""The five synthetic sets of Maat's paper, and the exact code length of their pieces."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import DatasetError, SettingsError
from ...io.validation import validate_choice, validate_integer
from ...tokens.events import BEND_CENTRE, DEFAULT_TEMPO, END, NOTE_OFF, NOTE_ON, PITCH_BEND
from ...tokens.piece import Tokens
from ...tokens.row_columns import COLUMN_COUNT, DATA1, DATA2, DELTA_TICKS, EVENT
from ...tokens.tempo import make_tempo_rows
from ...tokens.views import apply_view, get_view
from ..split_names import SPLITS
from .walks import (
    WalkState,
    list_scale_tones,
    load_patterns,
    repeat_note,
    step_in_octave_runs,
    step_randomly,
)

DEFAULT_NOTE_COUNT = 120
"""Notes in a piece. Without bends, all of its rows fit a context of 256."""
PPQ, SOUNDING_TICKS, RESTING_TICKS = 220, 140, 80
VELOCITY = 80
TONICS = range(60, 72)
_BEND_PER_CENT = BEND_CENTRE / 200  # General MIDI bends two semitones either way.


class Kind(NamedTuple):
    """A set's pitch walk, and whether its scale and its rhythm vary between pieces."""

    walk: Callable[[WalkState, int, int], tuple[WalkState, ...]]
    varies_scale: bool = True
    varies_rhythm: bool = False


KINDS = {
    "random-scales": Kind(step_randomly),
    "scales": Kind(step_in_octave_runs),
    "scales-extending": Kind(partial(step_in_octave_runs, max_length_factor=8)),
    "rhythm-only": Kind(repeat_note, varies_scale=False, varies_rhythm=True),
    "rhythmic-random-scales": Kind(step_randomly, varies_rhythm=True),
}


class _Key(NamedTuple):
    """A scale on a tonic."""

    tones: list[tuple[int, int]]
    """The nearest pitch of each scale tone, and the pitch bend that tunes it."""
    octave_size: int
    start: WalkState


class Synthesizer:
    """Samples pieces of one kind. `test` uses the held-out families, other splits the rest."""

    def __init__(self, kind: str, split: str = "train", *, notes: int = DEFAULT_NOTE_COUNT) -> None:
        self.kind = validate_choice("the set", kind, KINDS)
        self.split = validate_choice("split", split, SPLITS)
        self.notes = notes = validate_integer("notes", notes, 1)
        _, varies_scale, varies_rhythm = KINDS[kind]
        held_out_percent = 15 if varies_scale and varies_rhythm else 30
        load_split = partial(load_patterns, percent=held_out_percent, held_out=split == "test")
        if varies_scale:
            scales = load_split("scales")
            self._keys = [_build_key(scale, tonic) for scale in scales for tonic in TONICS]
        else:
            self._keys = [_build_key([0], TONICS[0])]
        loops = load_split("rhythms") if varies_rhythm else [[1.0]]
        self._beats = np.array([np.resize(loop, notes) for loop in loops])

    def stream(self, seed: int = 0) -> Iterator[Tokens]:
        """Yield pieces indefinitely. A dataset written with `seed` holds the first of them."""
        # The spawn key makes each split independent of the others and of the loader's batches.
        sequence = np.random.SeedSequence(
            validate_integer("seed", seed), spawn_key=[SPLITS.index(self.split)]
        )
        random = np.random.default_rng(sequence)
        while True:
            yield self.sample_piece(random)

    def pieces(self, count: int, seed: int = 0) -> list[Tokens]:
        """Return the first `count` pieces of `stream`."""
        return list(islice(self.stream(seed), validate_integer("count", count)))

    def sample_piece(self, random: np.random.Generator) -> Tokens:
        """Sample one piece, at 220 PPQ and 120 BPM."""
        walk = KINDS[self.kind].walk
        tones, octave_size, state = self._keys[random.integers(len(self._keys))]
        beats = self._beats[random.integers(len(self._beats))]
        notes: list[int] = []
        for uniform in random.random(self.notes).tolist():
            notes += (*tones[state.tone_index], state.length_factor)
            successors = walk(state, len(tones), octave_size)
            state = successors[int(uniform * len(successors))]
        pitches, bends, length_factors = np.array(notes).reshape(-1, 3).T
        return _build_piece(pitches, bends, beats * length_factors)

    def entropy_floor(self, pieces: Iterable[Tokens], view: str = "full") -> float:
        """Return the bits per event of `pieces` in `view`, under the generator's distribution.

        No model that has not seen the pieces can expect a lower loss.
        """
        costs = [(self.bits(piece, view), len(apply_view(piece, view))) for piece in pieces]
        if not costs:
            raise SettingsError("an entropy floor needs at least one piece")
        return sum(bits for bits, _ in costs) / sum(events for _, events in costs)

    def bits(self, piece: Tokens, view: str = "full") -> float:
        """Return -log2 of the probability of sampling a piece with the rows of `piece` in `view`.

        The probability is summed over every scale, tonic, rhythm and path that gives those rows.
        """
        has_bends = PITCH_BEND in get_view(view).events
        pitches, bends, beats = _extract_notes(piece)
        bits = math.inf
        if len(pitches) == len(beats) == self.notes:
            rhythmic = KINDS[self.kind].varies_rhythm
            length_factors = np.ones(self.notes) if rhythmic else beats
            rhythm_probability = (self._beats * length_factors == beats).all(axis=1).mean()
            notes = zip(pitches.tolist(), bends.tolist(), length_factors.tolist(), strict=True)
            bits = (
                self._compute_walk_bits(notes, has_bends) - math.log2(rhythm_probability)
                if rhythm_probability
                else math.inf
            )
        if math.isinf(bits):
            raise DatasetError(f"the {self.split} split of {self.kind} cannot draw this piece")
        return bits

    def _compute_walk_bits(self, notes: Iterable[tuple[int, int, float]], has_bends: bool) -> float:
        """Return the code length of (pitch, bend, length factor) `notes`, or infinity.

        This is the forward algorithm over the hidden (key index, walk state) pairs.
        """
        walk = KINDS[self.kind].walk
        bits = 0.0
        probabilities = {
            (index, key.start): 1 / len(self._keys) for index, key in enumerate(self._keys)
        }
        total = 1.0
        for pitch, bend, length_factor in notes:
            next_probabilities: dict[tuple[int, WalkState], float] = defaultdict(float)
            likelihood = 0.0
            for (index, state), probability in probabilities.items():
                tones, octave_size, _ = self._keys[index]
                state_pitch, state_bend = tones[state.tone_index]
                in_tune = state_bend == bend or not has_bends
                if state_pitch == pitch and in_tune and state.length_factor == length_factor:
                    likelihood += probability / total
                    successors = walk(state, len(tones), octave_size)
                    for successor in successors:
                        next_probabilities[index, successor] += (
                            probability / total / len(successors)
                        )
            if not likelihood:
                return math.inf
            bits -= math.log2(likelihood)
            probabilities, total = next_probabilities, likelihood
        return bits


def _build_key(scale: list[float], tonic: int) -> _Key:
    """Return `scale`, given in cents above its tonic, as pitches and bends on `tonic`."""
    tone_cents = list_scale_tones(scale, tonic)
    pitches = [math.floor(cents / 100 + 0.5) for cents in tone_cents]
    tones = [
        (pitch, BEND_CENTRE + round((cents - 100 * pitch) * _BEND_PER_CENT))
        for pitch, cents in zip(pitches, tone_cents, strict=True)
    ]
    return _Key(tones, len(scale), WalkState(tone_cents.index(100 * tonic)))


def _build_piece(pitches: NDArray, bends: NDArray, beats: NDArray) -> Tokens:
    """Build a piece with a note-on and a note-off per note, and a bend wherever it changes."""
    rests = RESTING_TICKS * np.concatenate(([1], beats[:-1]))
    changes_bend = bends != np.concatenate(([BEND_CENTRE], bends[:-1]))
    rows = np.zeros((len(pitches), 3, COLUMN_COUNT), np.int64)
    rows[..., EVENT] = PITCH_BEND, NOTE_ON, NOTE_OFF
    bend_rows, note_ons, note_offs = rows.swapaxes(0, 1)
    bend_rows[:, DATA2], bend_rows[:, DATA1] = np.divmod(bends, 128)
    bend_rows[:, DELTA_TICKS] = rests
    note_ons[:, DATA1] = pitches
    note_ons[:, DATA2] = VELOCITY
    note_ons[:, DELTA_TICKS] = np.where(changes_bend, 0, rests)
    note_offs[:, DATA1] = pitches
    note_offs[:, DELTA_TICKS] = SOUNDING_TICKS * beats
    played = rows[changes_bend[:, None] | [False, True, True]]  # Drops the redundant bend rows.
    end = np.zeros(COLUMN_COUNT, np.int64)
    end[EVENT] = END
    return Tokens.from_stack(np.vstack((make_tempo_rows(DEFAULT_TEMPO), played, end)), PPQ)


def _extract_notes(piece: Tokens) -> tuple[NDArray, NDArray, NDArray]:
    """Return the pitch, bend and length in beats of each note: the inverse of `_build_piece`."""
    is_note_on, is_bend = piece.event == NOTE_ON, piece.event == PITCH_BEND
    bend_values = np.concatenate(
        ([BEND_CENTRE], piece.data1[is_bend] + 128 * piece.data2[is_bend].astype(int))
    )
    beats = piece.tick[piece.event == NOTE_OFF] / SOUNDING_TICKS
    return piece.data1[is_note_on], bend_values[is_bend.cumsum()[is_note_on]], beats
