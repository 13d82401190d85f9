"""A small wavetable synthesizer with drums, for machines without FluidSynth."""

from collections.abc import Generator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import OutputError
from ..tokens.events import DRUM_KIT
from ..tokens.notes import Notes
from .performance import Controls, Performance

SAMPLE_RATE = 44_100
MAX_VOICE_HOURS = 50
"""The limit on the summed lengths of all rendered notes."""

_TABLE_SIZE = 8192
_CONTROL_PERIOD = 105
"""The samples between evaluations of the envelope and the controllers."""
_RELEASE_SECONDS = 0.12
_DRUM_SECONDS = 1.0

AudioBlocks = Generator[NDArray[np.float32], None, None]
"""Unnormalized stereo audio in blocks of shape (frames, 2), each up to one second long."""


class _Timbre(NamedTuple):
    harmonics: tuple[float, ...]
    attack_seconds: float
    decay_seconds: float


_PIANO = _Timbre((1, 0.45, 0.22, 0.14, 0.07, 0.04, 0.02), 0.003, 1.3)
_BELL = _Timbre((1, 0.05, 0.02, 0.3, 0, 0, 0.06), 0.002, 0.6)
_ORGAN = _Timbre((0.8, 0.55, 0.4, 0.3, 0, 0.15, 0, 0.1), 0.01, np.inf)
_PLUCKED = _Timbre((1, 0.6, 0.4, 0.22, 0.15, 0.1, 0.06, 0.04), 0.003, 0.8)
_BASS = _Timbre((1.2, 0.6, 0.3, 0.12, 0.05), 0.005, 1.5)
_BOWED = _Timbre(tuple(0.6 / n**1.2 for n in range(1, 13)), 0.05, np.inf)
_BRASS = _Timbre((0.6, 0.5, 0.42, 0.3, 0.2, 0.12, 0.07), 0.025, np.inf)
_REED = _Timbre((0.8, 0.1, 0.42, 0.08, 0.22, 0.04, 0.1), 0.02, np.inf)
_PIPE = _Timbre((0.9, 0.25, 0.1, 0.03), 0.03, np.inf)
# One for each of General MIDI's families of eight programs.
_FAMILY_TIMBRES = (
    _PIANO, _BELL, _ORGAN, _PLUCKED, _BASS, _BOWED, _BOWED, _BRASS,
    _REED, _PIPE, _REED, _BOWED, _PIPE, _PLUCKED, _BELL, _BELL,
)  # fmt: skip


def synthesize_blocks(performance: Performance, start_frame: int, stop_frame: int) -> AudioBlocks:
    """Yield the frames [`start_frame`, `stop_frame`) of `performance`."""
    notes = performance.notes
    starts = np.round(notes.start * SAMPLE_RATE).astype(np.int64)
    held_seconds = np.where(notes.is_drum, _DRUM_SECONDS, notes.sounding_end - notes.start)
    ends = starts + ((held_seconds + _RELEASE_SECONDS) * SAMPLE_RATE).astype(np.int64)
    frame_counts = ends.clip(start_frame, stop_frame) - starts.clip(start_frame, stop_frame)
    voice_hours = frame_counts.sum() / SAMPLE_RATE / 3600
    if voice_hours > MAX_VOICE_HOURS:
        raise OutputError(
            f"the note lengths add up to {voice_hours:.0f} hours, above the built-in synthesizer's "
            f"limit of {MAX_VOICE_HOURS}; install FluidSynth, or choose a shorter time range"
        )
    pending_notes = iter(np.flatnonzero(ends > start_frame).tolist())
    next_note = next(pending_notes, None)
    phases: dict[int, int] = {}  # The oscillator phase of each sounding note, by note index.
    for block_start in range(start_frame, stop_frame, SAMPLE_RATE):
        block_end = min(block_start + SAMPLE_RATE, stop_frame)
        block = np.zeros((2, block_end - block_start), np.float32)
        while next_note is not None and starts[next_note] < block_end:
            phases[next_note] = 0
            next_note = next(pending_notes, None)
        for note, phase in list(phases.items()):
            controls = performance.controls[notes.channel[note]]
            start, end = max(starts[note], block_start), min(ends[note], block_end)
            samples, phases[note] = _render_note(
                notes, note, controls, start - starts[note], end - start, phase
            )
            pan_angle = float(controls.pan.get_values(start / SAMPLE_RATE)) * np.pi / 2
            stereo_gains = np.array([[np.cos(pan_angle)], [np.sin(pan_angle)]], np.float32)
            block[:, start - block_start : end - block_start] += stereo_gains * samples
            if ends[note] <= block_end:
                del phases[note]
        yield block.T


def _render_note(
    notes: Notes, note: int, controls: Controls, offset: int, sample_count: int, phase: int
) -> tuple[NDArray[np.float32], int]:
    """Return `sample_count` samples of `note`, from `offset` after its onset, and the end phase."""
    control_offsets = np.arange(0, sample_count + _CONTROL_PERIOD, _CONTROL_PERIOD)
    age_seconds = (offset + control_offsets) / SAMPLE_RATE
    onset = notes.start[note]
    level = (notes.velocity[note] / 127) ** 2 * controls.gain.get_values(onset + age_seconds)
    if notes.instrument[note] >= DRUM_KIT:
        samples = _render_drum(int(notes.pitch[note]))[offset : offset + sample_count]
        return samples * np.float32(level[0]), phase

    timbre = _FAMILY_TIMBRES[notes.instrument[note] // 8]
    held_seconds = notes.sounding_end[note] - onset
    attack = np.minimum(age_seconds / timbre.attack_seconds, 1)
    level *= attack * np.exp(-age_seconds / timbre.decay_seconds)
    level *= np.clip(1 - (age_seconds - held_seconds) / _RELEASE_SECONDS, 0, 1) ** 2
    # A bend at or after the note-off is meant for the next note.
    bend_seconds = onset + np.minimum(age_seconds, max(held_seconds - 1e-6, 0))
    pitch_above_a4 = notes.pitch[note] - 69 + controls.bend_semitones.get_values(bend_seconds)
    cycles_per_sample = 440 * 2 ** (pitch_above_a4 / 12) / SAMPLE_RATE
    harmonics_below_nyquist = timbre.harmonics[: int(0.5 / cycles_per_sample.max())]
    table = _build_wavetable(harmonics_below_nyquist)

    # A phase is a 32-bit fraction of a cycle, so integer overflow wraps it.
    increments = (cycles_per_sample % 1 * 2**32).astype(np.uint32).repeat(_CONTROL_PERIOD)
    phases = np.cumsum(increments[:sample_count], dtype=np.uint32) + np.uint32(phase)
    level = level.astype(np.float32)
    ramp = np.linspace(0, 1, _CONTROL_PERIOD, endpoint=False, dtype=np.float32)
    envelope = (level[:-1, None] + np.diff(level)[:, None] * ramp).ravel()[:sample_count]
    return table.take(phases // (2**32 // _TABLE_SIZE)) * envelope, int(phases[-1])


@cache
def _build_wavetable(harmonics: tuple[float, ...]) -> NDArray[np.float32]:
    """Return one cycle of a sum of sines with the amplitudes `harmonics`."""
    spectrum = np.array([0, *harmonics]) * (-0.5j * _TABLE_SIZE)
    return np.fft.irfft(spectrum, _TABLE_SIZE).astype(np.float32)


@cache
def _render_drum(pitch: int) -> NDArray[np.float32]:
    """Return one drum hit: a falling sine tone plus high-passed noise."""
    hertz, tone_seconds, noise_level, noise_seconds = _get_drum_parameters(pitch)
    time = np.arange(int((_DRUM_SECONDS + _RELEASE_SECONDS) * SAMPLE_RATE) + 1) / SAMPLE_RATE
    cycles = hertz * (time + 0.02 * (1 - np.exp(-time / 0.02)))
    tone = 2 * np.sin(2 * np.pi * cycles) * np.exp(-time / tone_seconds)
    noise = np.diff(np.random.default_rng(pitch).uniform(-1, 1, len(time) + 1))
    return (tone + noise_level * noise * np.exp(-time / noise_seconds)).astype(np.float32)


def _get_drum_parameters(pitch: int) -> tuple[float, float, float, float]:
    """Return the tone's frequency and decay seconds, and the noise's level and decay seconds."""
    if pitch in (35, 36):  # bass drums
        return 55, 0.11, 0.2, 0.004
    if pitch in (38, 39, 40):  # snares and the clap
        return 185, 0.035, 0.8, 0.06
    if pitch in (41, 43, 45, 47, 48, 50):  # toms
        return 80 * 2 ** ((pitch - 41) / 8), 0.15, 0.2, 0.01
    if pitch in (22, 42, 44, 54, 69, 70, 82):  # closed hi-hats and shakers
        return 0, 1, 0.5, 0.025
    if pitch in (26, 46, 49, 51, 52, 53, 55, 57, 59):  # open hi-hats and cymbals
        return 0, 1, 0.35, 0.2
    if 60 <= pitch <= 66:  # bongos, congas and timbales
        return 400 - 35 * (pitch - 60), 0.06, 0.2, 0.008
    return 400 + 8 * pitch, 0.02, 0.3, 0.008
