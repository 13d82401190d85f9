"""Controls for a part that has no notes yet, taken from the arrangements of training pieces."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...analysis.controls import NEW, PART_BAR_DTYPE, UNSPECIFIED, make_unspecified
from ...analysis.tables import BASS, CHORDS, DRUMS, MELODY, OTHER
from ...corpus.windows.primers import ARRANGEMENT_BARS, Primer
from ...tokens.events import DRUM_KIT
from ...tokens.positions import STEP_TICKS
from .instruments import PLAYABLE_RANGES
from .plan import PHRASE_BARS

PROFILE_BAR_STEPS = 48
"""Profiles are for bars of four quarter notes."""
CHORD_NOTE_COUNT = 3

_FALLBACK_CONTROLS = {  # Onsets in a bar, notes in a bar, and length in grid steps.
    MELODY: (5, 5, 8),
    CHORDS: (2, 6, 22),
    BASS: (4, 4, 10),
    DRUMS: (8, 12, UNSPECIFIED),
    OTHER: (4, 4, 10),
}
_ONSET_RANGES = {MELODY: (3, 8), CHORDS: (1, 6), BASS: (2, 8), DRUMS: (7, 16), OTHER: (2, 8)}
"""A profile is used only if its mean onset count in a bar is this ordinary."""
_REGISTERS = {MELODY: 72, CHORDS: 60, BASS: 38, OTHER: 66}
_VELOCITY_FACTORS = {MELODY: 1.0, CHORDS: 0.8, BASS: 0.95, DRUMS: 0.9, OTHER: 0.8}
"""Of the song's mean velocity."""
_RANGE_MARGIN_SEMITONES = 9
_MELODY_CLEARANCE_SEMITONES = 9
"""The least distance from the register of added chords up to that of the song's melody."""
_MIN_CHORD_REGISTER = 53


def draw_profile(
    primers: Sequence[Primer], role: int, instrument: int, random: np.random.Generator
) -> NDArray[np.void]:
    """Return the counts and lengths of one phrase of a training part with `role`.

    Parts of `instrument`'s family are preferred.
    """
    candidates = [part for primer in primers for part in _list_typical_parts(primer, role)]
    related = [part for part in candidates if part["instrument"][0] // 8 == instrument // 8]
    candidates = related if len(related) >= PHRASE_BARS else candidates
    profile = make_unspecified(PHRASE_BARS, PART_BAR_DTYPE)
    profile["onset_count"], profile["note_count"], profile["length"] = _FALLBACK_CONTROLS[role]
    if candidates:
        part = candidates[random.integers(len(candidates))]
        for name in ("onset_count", "note_count", "length"):
            profile[name] = part[name][:PHRASE_BARS]
    return profile


def balance_profile(
    profile: NDArray[np.void], role: int, instrument: int, song_part_bars: NDArray[np.void]
) -> None:
    """Set the register and velocity of `profile`, to go with the song's `song_part_bars`."""
    playing = song_part_bars[song_part_bars["note_count"] > 0]
    velocity = playing["velocity"].mean() if len(playing) else 90
    profile["velocity"] = max(round(velocity * _VELOCITY_FACTORS[role]), 1)
    if instrument >= DRUM_KIT:
        return
    register = _REGISTERS.get(role, _REGISTERS[OTHER])
    melody_registers = playing["register"][playing["role"] == MELODY]
    if role == CHORDS and len(melody_registers):
        ceiling = round(melody_registers.mean()) - _MELODY_CLEARANCE_SEMITONES
        register = min(register, max(ceiling, _MIN_CHORD_REGISTER))
    low, high = PLAYABLE_RANGES[instrument]
    margin = min(_RANGE_MARGIN_SEMITONES, (high - low) // 2)
    profile["register"] = np.clip(register, low + margin, high - margin)


def get_arrangement(primer: Primer) -> tuple[NDArray[np.void], int]:
    """Return the part-bars of `primer` and their length in grid steps.

    A checkpoint in format 2 has a sample of each part's notes instead, which gives one bar.
    """
    if len(primer.arrangement) or not len(primer.notes):
        return primer.arrangement, primer.bar_steps
    channels = np.unique(primer.notes["channel"])
    arrangement = make_unspecified(len(channels), PART_BAR_DTYPE)
    for record, channel in zip(arrangement, channels, strict=True):
        notes = primer.notes[primer.notes["channel"] == channel]
        gap_steps = (notes["gap_ticks"] / STEP_TICKS).round().clip(max=PROFILE_BAR_STEPS)
        note_count = round(PROFILE_BAR_STEPS / max(gap_steps.mean(), 1))
        record["bar"], record["channel"], record["novelty"] = 0, channel, NEW
        record["note_count"] = note_count
        record["onset_count"] = max(round(note_count * (gap_steps > 0).mean()), 1)
        record["velocity"] = notes["velocity"].mean()
        if notes["instrument"][0] < DRUM_KIT:
            record["register"] = notes["pitch"].mean()
    return arrangement, PROFILE_BAR_STEPS


def _list_typical_parts(primer: Primer, role: int) -> list[NDArray[np.void]]:
    """Return the part-bars of each part of `primer` that plays `role` steadily and plainly."""
    if primer.bar_steps != PROFILE_BAR_STEPS:
        return []
    records = primer.arrangement[primer.arrangement["role"] == role]
    min_onsets, max_onsets = _ONSET_RANGES[role]
    parts = []
    for channel in np.unique(records["channel"]):
        part = records[records["channel"] == channel]
        polyphony = part["note_count"].sum() / part["onset_count"].sum()
        fits_role = role == DRUMS or (polyphony >= 2.5 if role == CHORDS else polyphony <= 1.2)
        is_ordinary = min_onsets <= part["onset_count"][:PHRASE_BARS].mean() <= max_onsets
        if len(part) == ARRANGEMENT_BARS and fits_role and is_ordinary:
            parts.append(part)
    return parts
