"""The score of the demo music. `python -m midifaithful.data.compose` rewrites `demo/`.

`song.mid` shows what tokenizers tend to lose: tracks, pedal, quarter tones, tempo, lyrics. The
waltzes share one plain style, so that a tiny model learns it in seconds.
"""

import io
import math
import random
import re
from itertools import pairwise
from pathlib import Path

import mido
from pretty_midi import note_name_to_number

PPQ = 480
EIGHTH = PPQ // 2
BAR = 8 * EIGHTH
VOLUME, PAN, SUSTAIN, REVERB = 7, 10, 64, 91  # Controller numbers.

# The song is in maqam Bayati on D, whose E lies a quarter tone flat, so its chords avoid E.
# Each has a bass note, and five notes for the piano.
CHORDS = {
    "Dm": "D2 D3 A3 D4 F4 A4",
    "Bb": "Bb1 Bb2 F3 Bb3 D4 F4",
    "Gm": "G1 G2 D3 Bb3 D4 G4",
    "F": "F2 F3 A3 C4 F4 A4",
    "Csus": "C2 C3 G3 C4 F4 G4",
}
HARMONY = "Dm Bb  Dm Gm Csus Dm  F Bb Gm Csus  Bb F Gm Csus  Dm"
BPM_BY_BAR = {0: 80, 1: 86, 1.5: 92, 2: 100, 10: 106, 12.5: 100, 13: 92, 13.5: 82, 14: 72}

# A note is PITCH:EIGHTHS, then any syllable. "~" lowers it a quarter tone; "/" slides up to it.
NEY = """
    rest:4 A4:1 C5:1 D5:2 | F5:3 E5~:1 D5:4
    D5:2 F5:1 G5:1 /A5:3 G5:1 | Bb5:1 A5:1 G5:3 F5:1 E5~:1 F5:1
    G5:3 F5:1 E5~:2 F5:0.5 E5~:0.5 C5:1 | /D5:6 rest:2
    rest:8 | rest:4 F5:1 G5:1 A5:1 Bb5:1 | /G5:4 rest:4 | rest:4 G5:1 A5:1 Bb5:1 C6:1
    /D6:4 C6:1 Bb5:1 A5:1 Bb5:1 | C6:3 Bb5:1 A5:2 G5:1 F5:1
    G5:2 Bb5:1 A5:1 G5:1 F5:1 E5~:2 | F5:1 E5~:1 /G5:2 F5:1 E5~:1 D5:1 E5~:1 | D5:8
"""
VOICE = """
    rest:48
    A4:2Ev- C5:2ery C5:3note A4:1I | Bb4:2gave C5:2a- D5:4way
    D5:2comes Bb4:2back G4:3home A4:1the | Bb4:2way C5:2it C5:4came,
    D5:3breath C5:1for Bb4:4breath | rest:2 A4:2and C5:3bend A4:1for
    Bb4:6bend, rest:2 | C5:4all Bb4:4the | A4:8same.
"""
# Sixteenths of the maqsum rhythm by drum key, as ninths of the maximum velocity.
GROOVE = {36: "8.......7.....4.", 63: "..6...6.....7...", 62: "....3.....3....3"}
SHAKER = {70: "5.3.4.3.5.3.4.33"}
TAMBOURINE = {54: "....6.......6..."}
FILL = {36: "8.......7.......", 63: "..6...6.4455....", 64: "............6778"}
CRASH = {36: "8", 49: "6"}
DRUMS_BY_BAR = [
    {}, {64: "............3456"}, *[GROOVE] * 3, FILL, *[GROOVE | SHAKER] * 3, FILL | SHAKER,
    CRASH | GROOVE | SHAKER | TAMBOURINE, *[GROOVE | SHAKER | TAMBOURINE] * 2, FILL, CRASH,
]  # fmt: skip

WHITE_KEYS = [pitch for pitch in range(36, 96) if pitch % 12 in (0, 2, 4, 5, 7, 9, 11)]
# Scale degrees from C, one a bar. Antecedents end on the dominant, consequents on the tonic.
ANTECEDENTS = ((0, 3, 0, 4), (0, 5, 1, 4), (0, 0, 3, 4), (0, 2, 3, 4), (5, 2, 3, 4), (3, 0, 1, 4))
CONSEQUENTS = ((0, 3, 4, 0), (5, 1, 4, 0), (3, 1, 4, 0), (0, 5, 4, 0))
WALTZ_RHYTHMS = ((2, 2, 2), (4, 2), (2, 1, 1, 2), (3, 1, 2), (4, 1, 1), (2, 2, 1, 1))
WALTZ_COUNT = 12


class Part:
    """A named track on one channel, written in absolute ticks and in any order."""

    def __init__(self, name: str, channel: int = 0) -> None:
        self.channel = channel
        self.messages: list[mido.Message] = []
        self.add_meta_message(0, "track_name", name=name)

    def add_meta_message(self, tick: float, kind: str, **fields: object) -> None:
        self.messages.append(mido.MetaMessage(kind, time=round(tick), **fields))

    def add_message(self, tick: float, kind: str, **fields: int) -> None:
        self.messages.append(mido.Message(kind, channel=self.channel, time=round(tick), **fields))

    def set_instrument(self, program: int, volume: int, pan: int) -> "Part":
        """Set the program, volume, pan and reverb at tick 0, and return this part."""
        self.add_message(0, "program_change", program=program)
        for control, value in ((VOLUME, volume), (PAN, pan), (REVERB, 70)):
            self.add_message(0, "control_change", control=control, value=value)
        return self

    def add_note(self, tick: float, length: float, pitch: int, velocity: float) -> None:
        self.add_message(tick, "note_on", note=pitch, velocity=round(velocity))
        self.add_message(tick + length, "note_on", note=pitch, velocity=0)

    def add_bend(self, tick: float, cents: float) -> None:
        self.add_message(tick, "pitchwheel", pitch=round(cents / 200 * 8192))

    def build_track(self) -> mido.MidiTrack:
        """Return the messages as a track, sorted by time and with delta ticks."""
        ordered = sorted(self.messages, key=lambda message: message.time)
        steps = pairwise([0, *(message.time for message in ordered)])
        return mido.MidiTrack(
            message.copy(time=tick - previous_tick)
            for message, (previous_tick, tick) in zip(ordered, steps, strict=True)
        )


def compose_song() -> list[Part]:
    """Compose fifteen bars for ney, voice, piano, bass and drums."""
    conductor = Part("The Way It Came")
    conductor.add_meta_message(0, "time_signature", numerator=4, denominator=4)
    conductor.add_meta_message(0, "key_signature", key="Dm")
    for bar, bpm in BPM_BY_BAR.items():
        conductor.add_meta_message(bar * BAR, "set_tempo", tempo=mido.bpm2tempo(bpm))
    ney = Part("Ney", 0).set_instrument(program=73, volume=94, pan=76)
    voice = Part("Voice", 1).set_instrument(program=53, volume=108, pan=56)
    piano = Part("Piano", 2).set_instrument(program=0, volume=127, pan=46)
    bass = Part("Bass", 3).set_instrument(program=32, volume=100, pan=64)
    drums = Part("Drums", 9).set_instrument(program=0, volume=105, pan=64)
    add_melody(ney, NEY, ornaments=True)
    add_melody(voice, VOICE, ornaments=False)
    for bar, (chord, drum_patterns) in enumerate(zip(HARMONY.split(), DRUMS_BY_BAR, strict=True)):
        add_accompaniment(piano, bass, bar, chord)
        for key, pattern in drum_patterns.items():
            for step, level in enumerate(pattern):
                if level != ".":
                    drums.add_note(bar * BAR + step * PPQ / 4, PPQ / 8, key, int(level) * 14)
    return [conductor, ney, voice, piano, bass, drums]


def add_melody(part: Part, line: str, ornaments: bool) -> None:
    """Add the melody `line` to `part`. `ornaments` adds quarter tones, slides and vibrato."""
    tick = 0.0
    for slide, name, lowered, eighths, syllable in re.findall(r"(/?)(\w+)(~?):([\d.]+)(\S*)", line):
        length = float(eighths) * EIGHTH
        if syllable:
            part.add_meta_message(tick, "lyrics", text=f"{syllable} ".removesuffix("- "))
        if name != "rest":
            for age in range(0, int(length) if length >= PPQ else 1, 20) if ornaments else ():
                glide = -190 * max(1 - age / 200, 0) ** 2 if slide else 0
                vibrato = 22 * min(max(age / EIGHTH - 1, 0), 1) * math.sin(age * math.tau / 160)
                part.add_bend(tick + age, -50 * bool(lowered) + glide + vibrato)
            pitch = note_name_to_number(name)
            part.add_note(tick, length - 10, pitch, pitch + 8 + 6 * (tick % PPQ == 0))
        elif ornaments:
            part.add_bend(tick, 0)
        tick += length


def add_accompaniment(piano: Part, bass: Part, bar: int, chord: str) -> None:
    """Add one bar of pedalled arpeggio and bass. The velocity peaks at the eleventh bar."""
    root, *keys = map(note_name_to_number, CHORDS[chord].split())
    start, velocity = bar * BAR, 76 - 2 * abs(bar - 10)
    for offset, depth in ((40, 70), (70, 127), (BAR - 50, 70), (BAR - 20, 0)):
        piano.add_message(start + offset, "control_change", control=SUSTAIN, value=depth)
    if bar == len(DRUMS_BY_BAR) - 1:
        for step, key in enumerate([*keys, keys[-2] + 12, keys[-1] + 12, keys[-3] + 24]):
            piano.add_note(start + step * 70, BAR * 0.8 - step * 70, key, velocity - 2 * step)
        bass.add_note(start, BAR * 0.9, root, 88)
        return
    for step, key_index in enumerate((0, 1, 2, 3, 4, 3, 2, 1)):
        piano.add_note(
            start + step * EIGHTH, EIGHTH * 0.9, keys[key_index], velocity - 9 * (step % 2)
        )
    for step, eighths, semitones in (
        ((0, 3, 0), (3, 1, 7), (4, 3, 0), (7, 1, 7)) if bar >= 2 else ()
    ):
        bass.add_note(
            start + step * EIGHTH, eighths * EIGHTH - 30, root + semitones, 92 - 2 * semitones
        )


def compose_waltz(number: int) -> list[Part]:
    """Compose three eight-bar tunes in C major, in the form AABBACCA, over waltz chords."""
    rng = random.Random(number)
    piano = Part(f"Waltz {number}")
    piano.add_meta_message(0, "time_signature", numerator=3, denominator=4)
    piano.add_meta_message(0, "set_tempo", tempo=mido.bpm2tempo(rng.choice((144, 150, 160))))
    tunes = {letter: compose_waltz_tune(rng) for letter in "ABC"}
    for bar, (degree, melody) in enumerate(bar for letter in "AABBACCA" for bar in tunes[letter]):
        tick = bar * 3 * PPQ
        piano.add_note(tick, PPQ, WHITE_KEYS[degree], 72)
        for beat in (1, 2):
            for chord_tone in (0, 2, 4):
                key = WHITE_KEYS[10 + (degree + chord_tone - 3) % 7]
                piano.add_note(tick + beat * PPQ, EIGHTH, key, 48)
        for step, eighths in melody:
            piano.add_note(tick, eighths * EIGHTH, WHITE_KEYS[step], 88)
            tick += eighths * EIGHTH
    return [piano]


def compose_waltz_tune(rng: random.Random) -> list[tuple[int, list[tuple[int, int]]]]:
    """Return each bar's chord degree and melody, as (index in `WHITE_KEYS`, eighths) pairs.

    A bar's melody starts on a chord tone and then moves by step.
    """
    degrees = rng.choice(ANTECEDENTS) + rng.choice(CONSEQUENTS)
    motif = [rng.choice(WALTZ_RHYTHMS) for _ in range(3)]
    low, high, step = 18, 27, 23
    bars = []
    for degree, rhythm in zip(degrees, [*motif, (4, 2), *motif, (6,)], strict=True):
        tones = (0,) if len(rhythm) == 1 else (0, 2, 4)
        choices = [
            key_index for key_index in range(low, high + 1) if (key_index - degree) % 7 in tones
        ]
        step = rng.choice(
            sorted(choices, key=lambda key_index: abs(key_index - step))[: len(tones)]
        )
        direction, melody = rng.choice((-1, 1)), []
        for eighths in rhythm:
            melody.append((step, eighths))
            direction = direction if low <= step + direction <= high else -direction
            step += direction
        bars.append((degree, melody))
    return bars


def compose_demo_files(waltzes: int = WALTZ_COUNT) -> dict[str, bytes]:
    """Return the bytes of every demo file, by file name."""
    pieces = {f"waltz-{number:02}.mid": compose_waltz(number) for number in range(1, waltzes + 1)}
    files = {}
    for name, parts in {"song.mid": compose_song(), **pieces}.items():
        data = io.BytesIO()
        mido.MidiFile(ticks_per_beat=PPQ, tracks=[part.build_track() for part in parts]).save(
            file=data
        )
        files[name] = data.getvalue()
    return files


if __name__ == "__main__":
    for name, data in compose_demo_files().items():
        (Path(__file__).with_name("demo") / name).write_bytes(data)
