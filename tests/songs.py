"""Synthetic songs, and altered versions of them.

A song is an (N, 4) float array with the columns below. Times are in sixteenth notes.
"""

import numpy as np

import midifaithful as mf
from midifaithful.tokens.events import DRUM_CHANNEL, DRUM_KIT, NOTE_OFF, NOTE_ON
from midifaithful.tokens.row_columns import ABSOLUTE_TICK, DELTA_TICKS

START, LENGTH, PITCH, CHANNEL = range(4)


def make_song(seed, bars=32):
    """Return a random melody on channel 0, over an arpeggio and drums that all songs share."""
    random = np.random.default_rng(seed)
    starts = np.flatnonzero(random.random(16 * bars) < 0.4)
    melody = 72 + random.integers(-5, 6, len(starts)).cumsum() % 15
    notes = [(start, 1, pitch, 0) for start, pitch in zip(starts, melody, strict=True)]
    for bar in range(bars):
        root = (36, 43, 45, 41)[bar % 4]
        notes += [
            (16 * bar + 2 * eighth, 2, root + interval, 1)
            for eighth, interval in enumerate((0, 7, 12, 16, 19, 16, 12, 7))
        ]
        notes += [(16 * bar + 4 * beat, 1, 36 + beat % 2 * 2, DRUM_CHANNEL) for beat in range(4)]
    return np.array(notes, float)


def make_version(notes, seed, key=0):
    """Return `notes` transposed by `key` semitones, with timing jitter and 5% of them dropped."""
    random = np.random.default_rng(seed)
    notes = notes[random.random(len(notes)) > 0.05]
    notes[:, START] += random.uniform(0, 0.08, len(notes))
    notes[notes[:, CHANNEL] != DRUM_CHANNEL, PITCH] += key
    return notes


def make_tokens(notes, sixteenth_ticks=120):
    """Return `notes` as tokens at 480 PPQ. Each note sounds for 90% of its length."""
    rows = []
    for start, length, pitch, channel in notes:
        instrument = DRUM_KIT if channel == DRUM_CHANNEL else 0
        for event, velocity, time in ((NOTE_ON, 80, start), (NOTE_OFF, 0, start + 0.9 * length)):
            rows.append(
                (event, pitch, velocity, channel, instrument, round(time * sixteenth_ticks))
            )
    rows = np.array(sorted(rows, key=lambda row: row[ABSOLUTE_TICK]), int)
    rows[:, DELTA_TICKS] = np.diff(rows[:, ABSOLUTE_TICK], prepend=0)
    return mf.Tokens.from_stack(rows)


def make_song_file(notes, sixteenth_ticks=120):
    """Return `notes` as the bytes of a MIDI file."""
    return mf.detokenize(make_tokens(notes, sixteenth_ticks))


def get_new_notes(piece):
    notes = piece.notes()
    return notes[piece.is_new[notes.row]]
