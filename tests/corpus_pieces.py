"""Seeded pieces for the corpus tests, encoded with mido."""

import io
from pathlib import Path

import mido
import numpy as np

DRUM_CHANNEL = 9


def make_band(seed):
    """Return two unquantized parts over a groove, as tracks of (channel, [(onset, pitch), ...])."""
    random = np.random.default_rng(seed)

    def make_part(lowest_pitch):
        onsets = np.cumsum(random.choice([0, 2, 7, 120, 240, 481], 60))
        return list(
            zip(
                onsets.tolist(),
                random.integers(lowest_pitch, lowest_pitch + 20, 60).tolist(),
                strict=True,
            )
        )

    return [(0, make_part(60)), (1, make_part(40)), *make_groove(seed)]


def make_groove(seed):
    """Return two bars of drums. Every seed gives the same pitch histogram."""
    random = np.random.default_rng(seed)
    hits = [(step * 240, 42) for step in range(16)]
    for drum in (36, 38):
        hits += [(int(step) * 120, drum) for step in random.choice(32, 5, replace=False)]
    return [(DRUM_CHANNEL, hits)]


def make_tune(seed):
    """Return a permutation of the C major scale."""
    pitches = np.random.default_rng(seed).permutation([60, 62, 64, 65, 67, 69, 71, 72])
    return [(0, [(step * 240, int(pitch)) for step, pitch in enumerate(pitches)])]


def make_loop(seed):
    """Return `make_tune(seed)` repeated twenty times."""
    [(channel, notes)] = make_tune(seed)
    return [(channel, [(bar * 1920 + onset, pitch) for bar in range(20) for onset, pitch in notes])]


def make_rhythm(seed):
    """Return sixteen notes of one pitch in a random rhythm."""
    onsets = np.cumsum(np.random.default_rng(seed).choice([120, 240, 480], 16))
    return [(0, [(int(onset), 60) for onset in onsets])]


def encode_tracks(
    tracks, semitones=0, drum_semitones=0, tempo=500_000, ppq=480, stretch=1.0,
    silence_ticks=0, velocity=80, channel_shift=0, reverse_tracks=False,
):  # fmt: skip
    """Return `tracks` as MIDI bytes. Each option gives a different copy of the same piece."""
    file = mido.MidiFile(ticks_per_beat=ppq)
    file.add_track().append(mido.MetaMessage("set_tempo", tempo=tempo))
    for channel, notes in reversed(tracks) if reverse_tracks else tracks:
        shift, channel = (
            (drum_semitones, channel)
            if channel == DRUM_CHANNEL
            else (semitones, channel + channel_shift)
        )
        events = [(onset, pitch, velocity) for onset, pitch in notes]
        events += [(onset + 100, pitch, 0) for onset, pitch in notes]
        track, previous_tick = file.add_track(), 0
        for time, pitch, event_velocity in sorted(events):
            tick = round((time * stretch + silence_ticks) * ppq / 480)
            fields = {"channel": channel, "note": pitch + shift, "velocity": event_velocity}
            track.append(
                mido.Message("note_on", time=tick - previous_tick, skip_checks=True, **fields)
            )
            previous_tick = tick
    file.save(file=(buffer := io.BytesIO()))
    return buffer.getvalue()


def encode_cadence(tonic, is_minor, bpm=None, meter=None, program=0, channel=0):
    """Return a MIDI file of the chords I IV V I in the key on the pitch `tonic`."""
    track = mido.MidiTrack([mido.Message("program_change", channel=channel, program=program)])
    if bpm:
        track.append(mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(bpm)))
    if meter:
        numerator, denominator = meter
        track.append(
            mido.MetaMessage("time_signature", numerator=numerator, denominator=denominator)
        )
    third = 3 if is_minor else 4
    for chord in ((0, third, 7), (5, 5 + third, 12), (7, 11, 14), (0, third, 7)):
        for kind, delay in (("note_on", 0), ("note_off", 1440)):
            for interval in chord:
                time = delay if interval == chord[0] else 0
                track.append(mido.Message(kind, channel=channel, note=tonic + interval, time=time))
    mido.MidiFile(tracks=[track]).save(file=(buffer := io.BytesIO()))
    return buffer.getvalue()


CADENCE_FILES = {
    "train/waltz.mid": encode_cadence(57, True, bpm=140, meter=(3, 4), program=40),
    "train/plain.mid": encode_cadence(63, False),
    "train/drums.mid": encode_tracks(make_groove(0), tempo=600_000),
    "validation/empty.mid": encode_tracks([]),
    "test/jig.mid": encode_cadence(62, True, bpm=92.5, meter=(6, 8), program=73),
}
"""The source files of `corpus/dataset-v2`."""

COPY_OPTIONS = {
    "renamed": {},
    "key": {"semitones": 5},
    "key and drums": {"semitones": -3, "drum_semitones": -3},
    "tempo": {"tempo": 431_111},
    "coarse": {"ppq": 24},
    "fine": {"ppq": 1000},
    "stretched": {"stretch": 1.137},
    "late": {"silence_ticks": 1234},
    "rearranged": {"reverse_tracks": True, "channel_shift": 3, "velocity": 33},
    "everything": {
        "semitones": 2,
        "ppq": 96,
        "stretch": 0.83,
        "silence_ticks": 77,
        "reverse_tracks": True,
    },
}


def write_tree(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def read_tree(directory):
    files = (file for file in Path(directory).rglob("*") if file.is_file())
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


def make_groove_files(names):
    """Return the bytes of a distinct small MIDI file for each of `names`."""
    return {name: encode_tracks(make_groove(seed)) for seed, name in enumerate(names)}


def get_split_paths(corpus):
    return {path: name for name, split in corpus.splits.items() for path in split.paths}
