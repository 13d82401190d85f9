"""`ChordModel`: draws chord progressions from a Markov chain over half bars."""

import numpy as np
from numpy.typing import NDArray

from ...analysis.chord_symbols import QUALITIES, SCALE_MASKS, get_chord_mask
from ...analysis.chord_transitions import ACROSS_BARS, WITHIN_BAR, list_chord_transitions
from ...analysis.controls import NO_CHORD_ID, QUALITY_COUNT, UNSPECIFIED
from ...tokens.positions import GRID_STEP, NUMBER, SPAN, Positions

_MAJOR, _MINOR, _SEVENTH = (QUALITIES.index(name) for name in ("", "m", "7"))
_ROOTS, _QUALITIES = np.divmod(np.arange(NO_CHORD_ID), QUALITY_COUNT)
CHORD_MASKS = np.array(list(map(get_chord_mask, _ROOTS, _QUALITIES)))
_IS_CHORD_TONE = CHORD_MASKS[:, None] >> np.arange(12) & 1 == 1

# Factors on the corpus's probability of a chord that the song has not used.
_DIATONIC_TRIAD_WEIGHT, _DIATONIC_OTHER_WEIGHT, _CHROMATIC_WEIGHT = 0.5, 0.04, 0.002
_CORPUS_PSEUDOCOUNT = 3.0
"""How many of the song's own transitions from a chord weigh as much as the corpus."""
_CORPUS_REPEAT_WEIGHT = 0.3
"""A factor on holding a chord into the next bar, which the corpus's long drones inflate."""
_CORPUS_SPLIT_WEIGHT = 0.4
"""A factor on a change inside a bar, which the corpus's passing chords inflate."""

# Log-likelihoods of a quarter note of melody, by chord and pitch class.
_MELODY_FIT = np.where(_IS_CHORD_TONE, 1.0, np.where(np.roll(_IS_CHORD_TONE, 1, 1), -1.4, -0.8))
_BASS_FIT = _MELODY_FIT + 1.0 * (_ROOTS[:, None] == np.arange(12))
_FIT_SCALE = 1.5
_STRONG_BEAT_QUARTERS = 0.7
"""Added to the duration of a note that starts a half bar."""
_STEPS_PER_QUARTER = 12


def get_tonic_chord(key: int) -> int:
    """Return the chord id of the tonic triad of `key`."""
    return key % 12 * QUALITY_COUNT + (_MINOR if key >= 12 else _MAJOR)


def get_split_step(step_count: int) -> int:
    """Return the grid step at which a bar's second chord starts. Odd meters have only one."""
    return step_count // 2 if step_count % (2 * _STEPS_PER_QUARTER) == 0 else step_count


def measure_line_fit(notes: Positions, step_count: int, is_bass: bool) -> NDArray[np.float64]:
    """Return (2, chords) log-likelihoods of each half of a bar of melody or bass `notes`."""
    starts = notes[:, GRID_STEP]
    ends = starts + np.maximum(notes[:, SPAN], 1)
    split_step = get_split_step(step_count)
    fit = (_BASS_FIT if is_bass else _MELODY_FIT)[:, notes[:, NUMBER] % 12]
    halves = []
    for first, stop in ((0, split_step), (split_step, step_count)):
        quarters = (np.minimum(ends, stop) - np.maximum(starts, first)).clip(0) / _STEPS_PER_QUARTER
        halves.append(fit @ (quarters + _STRONG_BEAT_QUARTERS * (starts == first)))
    return _FIT_SCALE * np.array(halves)


class ChordModel:
    """Transition probabilities in `key`, from a corpus's counts and from the song's own bars.

    With `is_diatonic`, only the chords of the key's scale are drawn.
    """

    def __init__(
        self,
        corpus_counts: NDArray[np.float32] | None,
        key: int,
        song_bars: NDArray[np.void],
        is_diatonic: bool,
    ) -> None:
        song_counts = np.zeros((2, NO_CHORD_ID, NO_CHORD_ID))
        for kind, (chords, next_chords) in list_chord_transitions(song_bars).items():
            np.add.at(song_counts[kind], (chords, next_chords), 1)
        in_scale = CHORD_MASKS & ~SCALE_MASKS[key] == 0
        is_triad = np.isin(_QUALITIES, (_MAJOR, _MINOR))
        weights = np.where(is_triad, _DIATONIC_TRIAD_WEIGHT, _DIATONIC_OTHER_WEIGHT)
        # The major dominant belongs to a minor key, though not to its natural scale.
        is_dominant = ((key + 7) % 12 == _ROOTS) & np.isin(_QUALITIES, (_MAJOR, _SEVENTH))
        weights = np.where(in_scale | is_dominant, weights, _CHROMATIC_WEIGHT)
        weights[song_counts.any((0, 1))] = 1
        if is_diatonic:
            weights, song_counts = weights * in_scale, song_counts * in_scale

        corpus = np.zeros_like(song_counts)
        if corpus_counts is not None:
            corpus += np.roll(corpus_counts[key // 12], key % 12 * QUALITY_COUNT, axis=(1, 2))
        frequencies = corpus.sum((0, 1)) + is_triad + 0.01
        corpus += frequencies / frequencies.sum()  # One observation's worth of smoothing.
        corpus *= weights
        is_same_root = _ROOTS[:, None] == _ROOTS
        corpus[ACROSS_BARS][is_same_root] *= _CORPUS_REPEAT_WEIGHT
        corpus[WITHIN_BAR] *= _CORPUS_SPLIT_WEIGHT
        corpus[WITHIN_BAR] += np.diag(corpus[WITHIN_BAR].sum(1))
        counts = song_counts + _CORPUS_PSEUDOCOUNT * _normalize(corpus)
        self._transitions = _normalize(counts)
        self._initial = _normalize(frequencies * weights)

    def sample_chords(
        self,
        log_likelihoods: NDArray[np.float64],
        step_counts: NDArray[np.int64],
        previous_chord: int,
        next_chord: int,
        random: np.random.Generator,
    ) -> NDArray[np.int64]:
        """Return (bars, 2) chord ids between two chords, each of which may be unspecified.

        `log_likelihoods`, (bars, 2, chords), weighs each chord in each half bar.
        """
        across, within = self._transitions[ACROSS_BARS], self._transitions[WITHIN_BAR]
        unsplit = np.eye(NO_CHORD_ID)
        matrices = []
        for step_count in step_counts.tolist():
            matrices += [across, within if get_split_step(step_count) < step_count else unsplit]
        likelihoods = log_likelihoods.reshape(-1, NO_CHORD_ID)
        likelihoods = np.exp((likelihoods - likelihoods.max(1, keepdims=True)).clip(min=-60))

        # Backward messages, then forward sampling.
        message = across[:, next_chord] if _is_chord(next_chord) else np.ones(NO_CHORD_ID)
        messages = []
        for matrix, likelihood in zip(matrices[::-1], likelihoods[::-1], strict=True):
            messages.append(_normalize(likelihood * (message + 1e-12)))
            message = matrix @ messages[-1]
        chords, chord = [], previous_chord
        for matrix, message in zip(matrices, messages[::-1], strict=True):
            prior = matrix[chord] if _is_chord(chord) else self._initial
            chord = random.choice(NO_CHORD_ID, p=_normalize(prior * message))
            chords.append(chord)
        return np.reshape(chords, (-1, 2))


def _is_chord(chord: int) -> bool:
    return chord not in (UNSPECIFIED, NO_CHORD_ID)


def _normalize(weights: NDArray) -> NDArray[np.float64]:
    return weights / weights.sum(-1, keepdims=True)
