"""Adapters that give every compared tokenizer the same encode and decode interface."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...codec.decode import detokenize
from ...codec.encode import tokenize
from ...tokens.events import DRUM_KIT
from ...tokens.piece import Tokens
from ...tokens.tempo import TempoMap
from ...tokens.views import VIEWS, apply_view
from ...vocabulary import Vocabulary
from ...vocabulary.table import PLAIN_SIZE
from .music import END, ONSET, Music, extract_music, sort_notes, stack_columns

TOKENIZER_NAME = "MIDI Faithful"
LOSSLESS = "lossless"
IDS = "ids"
MERGED_IDS = "ids + BPE"
_WITH_MERGES = " + BPE"
MERGED_SIZE = 16_000
"""The size of our merged vocabulary. A peer adds the same number of merges to its base tokens."""
PEERS = ("REMI", "REMI+", "TSD", "MIDILike", "Octuple", "CPWord")
TOKENIZER_SETTINGS = (
    *((TOKENIZER_NAME, setting) for setting in (LOSSLESS, *VIEWS, IDS, MERGED_IDS)),
    *((peer, setting) for peer in PEERS for setting in ("default", "tuned")),
    ("REMI", f"default{_WITH_MERGES}"),
    *((peer, f"tuned{_WITH_MERGES}") for peer in PEERS[:4]),  # The others have compound tokens.
)

# MidiTok has a token for every note length, so these limits bound its vocabulary size.
_MAX_STEPS_PER_BEAT = 1920
_MAX_NOTE_BEATS = 128
_MAX_BAR_COUNT = 10_000


class Grid(NamedTuple):
    """The time resolution and range that a tuned peer needs to represent a set of pieces."""

    steps_per_beat: int
    longest_note_beats: int
    bars: int

    @classmethod
    def from_pieces(cls, pieces: Iterable[Tokens]) -> "Grid":
        """Return the smallest grid, within the limits, that represents every note exactly."""
        steps, beats, bars = 1, 4.0, 1.0
        for piece in pieces:
            notes = sort_notes(extract_music(piece, piece.absolute_ticks() / piece.ppq).notes)
            steps = math.lcm(steps, piece.ppq)
            beats = (notes[:, END] - notes[:, ONSET]).max(initial=beats)
            bars = (notes[:, END] / 4).max(initial=bars)
        return cls(
            min(steps, _MAX_STEPS_PER_BEAT),
            min(int(beats) + 1, _MAX_NOTE_BEATS),
            min(int(bars) + 2, _MAX_BAR_COUNT),
        )


class TokenizerAdapter(Protocol):
    """A tokenizer under one setting. Only `encode` and `decode` are timed."""

    def encode(self, data: bytes) -> tuple[Any, int]:
        """Return the tokens of the MIDI file `data`, and their length in context positions."""

    def decode(self, encoded: Any) -> tuple[Any, bytes]:
        """Return the decoded piece in the tokenizer's representation, and as MIDI bytes."""

    def extract_scored_music(self, decoded: Any, tempo_map: TempoMap) -> Music:
        """Return the content of `decoded`, in the ticks of the original's `tempo_map`."""


def create_adapter(
    tokenizer: str, setting: str, grid: Grid, examples: Sequence[Path]
) -> TokenizerAdapter:
    """Create the adapter for one of `TOKENIZER_SETTINGS`. Merges are learned on `examples`."""
    if tokenizer != TOKENIZER_NAME:
        return _MidiTokAdapter(tokenizer, setting, grid, examples)
    if setting == MERGED_IDS:
        return _IdAdapter(Vocabulary.train(list(map(tokenize, examples)), size=MERGED_SIZE))
    return _IdAdapter(Vocabulary()) if setting == IDS else _RowAdapter(setting)


class _IdAdapter:
    """This tokenizer's flat ids, with or without merges."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def encode(self, data: bytes) -> tuple[Any, int]:
        ids = self.vocabulary.encode(data)
        return ids, len(ids)

    def decode(self, encoded: Any) -> tuple[bytes, bytes]:
        data = detokenize(self.vocabulary.decode(encoded))
        return data, data

    def extract_scored_music(self, decoded: bytes, tempo_map: TempoMap) -> Music:
        return _RowAdapter("full").extract_scored_music(decoded, tempo_map)


class _RowAdapter:
    """This tokenizer's rows, either lossless or in the view named by `setting`."""

    def __init__(self, setting: str) -> None:
        self.setting = setting

    def encode(self, data: bytes) -> tuple[Tokens, int]:
        tokens = tokenize(data)
        if self.setting != LOSSLESS:
            tokens = apply_view(tokens, self.setting)
        return tokens, len(tokens)

    def decode(self, encoded: Tokens) -> tuple[bytes, bytes]:
        data = detokenize(encoded)
        return data, data

    def extract_scored_music(self, decoded: bytes, tempo_map: TempoMap) -> Music:
        tokens = tokenize(decoded)
        if self.setting == LOSSLESS or VIEWS[self.setting].keeps_tempo:
            music = extract_music(tokens, tokens.absolute_ticks() * (tempo_map.ppq / tokens.ppq))
        else:
            music = extract_music(tokens, tempo_map.ticks(tokens.seconds()))
        # Rows store no text: the decoder generates the track names of their file.
        return music if self.setting == LOSSLESS else music._replace(texts=[])


class _MidiTokAdapter:
    """One of MidiTok's tokenizers, with default or tuned options."""

    def __init__(self, name: str, setting: str, grid: Grid, examples: Sequence[Path]) -> None:
        import miditok
        import symusic

        options = _make_tuned_options(name, grid) if setting.startswith("tuned") else {}
        if name == "REMI+":
            options |= {"use_programs": True, "use_time_signatures": True}
        self.tokenizer = getattr(miditok, name.rstrip("+"))(miditok.TokenizerConfig(**options))
        self.parse_midi = symusic.Score.from_midi
        if setting.endswith(_WITH_MERGES):
            size = len(self.tokenizer) + MERGED_SIZE - PLAIN_SIZE
            self.tokenizer.train(size, model="BPE", files_paths=list(examples))

    def encode(self, data: bytes) -> tuple[Any, int]:
        score = self.tokenizer.preprocess_score(self.parse_midi(data))
        tokens = self.tokenizer.encode(score, no_preprocess_score=True)
        if self.tokenizer.one_token_stream:
            return (tokens, None), len(tokens.ids)
        # Per-track sequences store no program, so programs are passed along and not counted.
        programs = [(track.program, track.is_drum) for track in score.tracks]
        return (tokens, programs), sum(len(sequence.ids) for sequence in tokens)

    def decode(self, encoded: Any) -> tuple[Any, bytes]:
        score = self.tokenizer.decode(*encoded)
        return score, score.dumps_midi()

    def extract_scored_music(self, decoded: Any, tempo_map: TempoMap) -> Music:
        # Read from the score and not from its file, where more than 16 tracks share channels.
        scale = tempo_map.ppq / decoded.ticks_per_quarter
        notes, controllers, bends = [np.empty((0, 5))], [np.empty((0, 3))], [np.empty((0, 2))]
        for track in decoded.tracks:
            note, control, bend = (
                events.numpy() for events in (track.notes, track.controls, track.pitch_bends)
            )
            onsets = note["time"] * scale
            ends = onsets + note["duration"] * scale
            program = DRUM_KIT if track.is_drum else track.program
            notes.append(stack_columns(onsets, ends, note["pitch"], note["velocity"], program))
            controllers.append(
                stack_columns(control["time"] * scale, control["number"], control["value"])
            )
            bends.append(stack_columns(bend["time"] * scale, bend["value"]))
        tempo = decoded.tempos.numpy()
        tempos = stack_columns(tempo["time"] * scale, 6e7 / tempo["mspq"])
        # MidiTok has no token for text; its decoder generates the track names.
        return Music(np.vstack(notes), np.vstack(controllers), np.vstack(bends), tempos, texts=[])


def _make_tuned_options(name: str, grid: Grid) -> dict[str, Any]:
    """Return the `TokenizerConfig` options under which the tokenizer `name` loses least."""
    # MIDILike has no duration tokens, and its time shifts add up, so more range only slows it.
    beats = 8 if name == "MIDILike" else grid.longest_note_beats
    options = {
        "beat_res": {(0, beats): grid.steps_per_beat},
        "pitch_range": (0, 127),
        "drums_pitch_range": (0, 127),
        "num_velocities": 127,
        "use_tempos": True,
        "tempo_range": (4, 1000),
        "num_tempos": 997,
        "use_time_signatures": False,  # A meter is not scored, and can shift notes.
        "program_changes": True,  # Shorter than a program token for every note, in REMI+.
    }
    if name == "Octuple":
        return options | {"max_bar_embedding": grid.bars}
    if name == "CPWord":
        return options
    return options | {
        "use_pitch_bends": True,
        "pitch_bend_range": (-8192, 8191, 16384),
        "use_control_changes": True,
        "control_change_numbers": range(128),
        "control_change_n_bins": 128,
    }
