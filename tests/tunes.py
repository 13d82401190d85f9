"""Synthetic folk tunes for the tests of the melody study."""

import mido
import numpy as np

MAJOR_SCALE = np.array([0, 2, 4, 5, 7, 9, 11, 12, 14])


def make_tunes(count, seed=0):
    """Return AABA tunes in major keys. Each phrase is a random walk of six scale degrees."""
    rng = np.random.default_rng(seed)
    tunes = []
    for _ in range(count):
        a, b = (4 + rng.integers(-2, 3, (2, 6)).cumsum(1)).clip(0, len(MAJOR_SCALE) - 1)
        tunes.append(rng.integers(55, 67) + MAJOR_SCALE[np.concatenate([a, a, b, a])])
    return tunes


def make_melody_file(notes):
    """Return a mido file of (start, end, pitch[, channel]) notes, at 1000 ticks a second.

    A note whose end is None is never released.
    """
    timed_messages = []
    for start, end, pitch, *channel in notes:
        fields = {"note": int(pitch), "channel": sum(channel)}
        timed_messages.append((start, mido.Message("note_on", **fields)))
        if end is not None:
            timed_messages.append((end, mido.Message("note_off", **fields)))
    timed_messages.sort(key=lambda timed_message: timed_message[0])
    deltas = np.diff([0, *(tick for tick, _ in timed_messages)]).tolist()
    track = [
        message.copy(time=delta) for (_, message), delta in zip(timed_messages, deltas, strict=True)
    ]
    return mido.MidiFile(ticks_per_beat=500, tracks=[mido.MidiTrack(track)])


def save_melody(path, pitches):
    """Write `pitches` to a MIDI file, at four notes a second."""
    notes = [(250 * index, 250 * index + 240, pitch) for index, pitch in enumerate(pitches)]
    make_melody_file(notes).save(path)
