"""Assigns a role to each part, from statistics of its notes, its instrument and its track name."""

import math
import re
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.events import BASS_PROGRAMS, DRUM_KIT
from ..tokens.notes import Notes
from .part_statistics import PART_STATISTICS, add_note, index_parts
from .tables import BASS, CHORDS, DRUMS, MELODY, OTHER, ROLES, Parts

FIRST_UNPITCHED_INSTRUMENT = 115
"""General MIDI's programs from Woodblock on are percussion and sound effects; drum kits follow."""

_MAX_BASS_PITCH = 46
_MAX_LOWEST_PART_PITCH = 56
"""The highest mean pitch of a bass that is known by its instrument, its name or its rank."""
_MIN_CHORD_OVERLAP = 0.25
"""The fraction of a part's notes that overlap the previous one."""
_MAX_MELODY_OVERLAP = 0.45
_MAX_SOLO_MELODY_OVERLAP = 0.1
_MIN_MELODY_SCORE = 0.0
_NAMED_MELODY_BONUS = 1000.0
_FIRST_BASS, _LAST_BASS = BASS_PROGRAMS[0], BASS_PROGRAMS[-1]
_IS_LEAD_INSTRUMENT = np.isin(np.arange(DRUM_KIT), [22, 52, 53, 54, 56, *range(64, 84), 85])
"""Harmonica, voices, trumpet, reeds, pipes and synthesizer leads."""

_UNNAMED = -1
_MAX_NAME_BYTES = 64
_SEPARATORS = re.compile(rb"[^a-z0-9]+")
_ROLE_NAME = re.compile(
    rb"(?P<melody>((lead|main|solo) ?)?"
    rb"((melod(y|ie|ia)|vocals?)1?\b(?!.*(back|harmony|echo|[2-9])).*|voice|vox|voz|canto|gesang))"
    rb"|(?P<bass>.*\bbass[eo]?\b.*)"
    rb"|(?P<chords>chords?\b.*)"
)


def assign_roles(
    notes: Notes, ppq: int, track_names: dict[int, bytes]
) -> tuple[Parts, NDArray[np.uint32]]:
    """Return the parts of `notes`, which must be sorted by onset, and the row of each note."""
    part_indexes, part_count = index_parts(notes.track, notes.channel)
    named_roles = np.empty(max(track_names, default=0) + 1, np.int64)
    named_roles.fill(_UNNAMED)
    for track, name in track_names.items():
        named_roles[track] = _parse_track_name(name[:_MAX_NAME_BYTES])
    columns = notes.track, notes.channel, notes.instrument, notes.pitch, notes.velocity
    table = _build_part_table(
        *columns, notes.start_tick, notes.end_tick, part_indexes, part_count, named_roles, ppq
    )
    return Parts(table[0], table[1], table[2], table[3], table[4]), part_indexes


@lru_cache(maxsize=4096)
def _parse_track_name(name: bytes) -> int:
    """Return the role index that a track's name states, or `_UNNAMED`."""
    match = _ROLE_NAME.fullmatch(_SEPARATORS.sub(b" ", name.lower()).strip())
    return ROLES.index(match.lastgroup) if match else _UNNAMED


@compile_kernel
def _build_part_table(
    tracks: NDArray[np.int32],
    channels: NDArray[np.int32],
    instruments: NDArray[np.int32],
    pitches: NDArray[np.int32],
    velocities: NDArray[np.int32],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    part_indexes: NDArray[np.uint32],
    part_count: int,
    named_roles: NDArray[np.int64],
    ppq: int,
) -> NDArray[np.int64]:
    """Return the arrays of `Parts` as rows, given the role that each track's name states."""
    parts, table = np.zeros(part_count, PART_STATISTICS), np.zeros((6, part_count), np.int64)
    for note in range(len(tracks)):
        part = parts[part_indexes[note]]
        part["track"], part["channel"] = tracks[note], channels[note]
        start, end = starts[note], ends[note]
        add_note(part, instruments[note], pitches[note], velocities[note], start, end, ppq)
    roles, stated_roles = table[3], table[5]
    for index in range(part_count):
        part, track = parts[index], parts[index]["track"]
        # The name of a track with several channels is a title, not the name of a part.
        is_first = index == 0 or parts[index - 1]["track"] != track
        is_last = index == part_count - 1 or parts[index + 1]["track"] != track
        has_name = is_first and is_last and track < len(named_roles)
        stated_roles[index] = named_roles[track] if has_name else _UNNAMED
        roles[index] = _classify_part(part, stated_roles[index])
        table[0, index], table[1, index] = track, part["channel"]
        table[2, index], table[4, index] = part["instrument"], part["note_count"]
    _assign_melody(parts, roles, stated_roles, ppq)
    _assign_lowest_part(parts, roles)
    return table[:5]


@compile_inline
def _classify_part(part: np.void, stated_role: int) -> int:
    """Return the role that `part` has if it is neither the melody nor the lowest part."""
    instrument, mean_pitch = part["instrument"], part["pitch_sum"] / part["note_count"]
    if instrument >= FIRST_UNPITCHED_INSTRUMENT:
        return DRUMS if instrument >= DRUM_KIT else OTHER
    is_bass_instrument = _FIRST_BASS <= instrument <= _LAST_BASS or stated_role == BASS
    if is_bass_instrument and mean_pitch <= _MAX_LOWEST_PART_PITCH:
        return BASS
    if stated_role == CHORDS or part["overlap_count"] >= _MIN_CHORD_OVERLAP * part["note_count"]:
        return CHORDS
    return BASS if mean_pitch <= _MAX_BASS_PITCH else OTHER


@compile_inline
def _assign_melody(
    parts: NDArray[np.void], roles: NDArray[np.int64], stated_roles: NDArray[np.int64], ppq: int
) -> None:
    """Set the best candidate's role to `MELODY`. A solo part with several voices gets `CHORDS`."""
    pitched_count = max_active_ticks = 0
    for part in parts:
        if part["instrument"] < FIRST_UNPITCHED_INSTRUMENT:
            pitched_count += 1
            max_active_ticks = max(max_active_ticks, part["active_ticks"])
    melody, best_score = -1, _MIN_MELODY_SCORE if pitched_count > 1 else -math.inf
    max_overlap = _MAX_MELODY_OVERLAP if pitched_count > 1 else _MAX_SOLO_MELODY_OVERLAP
    for index in range(len(parts)):
        part, is_named = parts[index], stated_roles[index] == MELODY
        is_single_voice = part["overlap_count"] <= max_overlap * part["note_count"]
        is_plausible = is_single_voice and roles[index] != BASS and stated_roles[index] == _UNNAMED
        if part["instrument"] >= FIRST_UNPITCHED_INSTRUMENT:
            continue
        if is_named or is_plausible:
            score = _score_melody(part, max_active_ticks, ppq) + _NAMED_MELODY_BONUS * is_named
            if score > best_score:
                melody, best_score = index, score
        elif pitched_count == 1 and roles[index] == OTHER:
            roles[index] = CHORDS
    if melody >= 0:
        roles[melody] = MELODY


@compile_inline
def _score_melody(part: np.void, max_active_ticks: int, ppq: int) -> float:
    """Score `part` as the melody: one loud voice that plays often, by step, at a singer's pace."""
    note_count, onset_count = part["note_count"], part["onset_count"]
    octaves_above_d4 = (part["pitch_sum"] / note_count - 62) / 12
    log_rate = math.log(onset_count * ppq / part["active_ticks"])  # Onsets in a quarter note.
    return (
        2 * math.log(part["active_ticks"] / max_active_ticks)
        - 4 * math.sqrt(part["overlap_count"] / note_count)
        + 6 * min(part["step_count"] / onset_count, 0.5)
        - 4 * part["leap_count"] / onset_count
        - 2 * max(-log_rate, 0.0, log_rate - math.log(2))
        + min(3 * octaves_above_d4, octaves_above_d4, 1.0)
        + part["velocity_sum"] / note_count / 32
        + _IS_LEAD_INSTRUMENT[part["instrument"]]
    )


@compile_inline
def _assign_lowest_part(parts: NDArray[np.void], roles: NDArray[np.int64]) -> None:
    """Set the lowest part's role to `BASS`, if it is a low single voice and there is no bass."""
    lowest, lowest_pitch = -1, float(_MAX_LOWEST_PART_PITCH)
    for index in range(len(parts)):
        if roles[index] == BASS:
            return
        mean_pitch = parts[index]["pitch_sum"] / parts[index]["note_count"]
        if parts[index]["instrument"] < FIRST_UNPITCHED_INSTRUMENT and mean_pitch <= lowest_pitch:
            lowest, lowest_pitch = index, mean_pitch
    if lowest >= 0 and roles[lowest] == OTHER:
        roles[lowest] = BASS
