"""Measures how closely a model follows each control, on songs that it was not trained on.

python tests/benchmarks/controls.py RUN DATASET [SPLIT] [SONG_COUNT] [MEASURE ...]

Each result is measured on the output file, with `mf.analyze` for chords and keys.
"""

import sys
from itertools import islice

import numpy as np

import midifaithful as mf
from midifaithful.analysis.chord_symbols import QUALITY_MASKS, format_chord, get_chord_mask

PROMPT_BARS = 24
NEW_BARS = 8
FILLED_BARS = 4
TRIAD_BITS = 0b000111011101
"""The intervals above a root that are no sixth or seventh."""


def get_new_notes(piece):
    notes = piece.notes()
    return notes[piece.is_new[notes.row]]


def quantize_onsets(notes, ppq):
    """Return each note's start tick, rounded to a twelfth of a beat."""
    return np.rint(notes.start_tick * 12 / ppq) * ppq / 12


def find_triads(chords, ticks):
    """Return the (root, triad mask) that sounds at each of `ticks`, or None."""
    return [
        (chords.root[index], QUALITY_MASKS[chords.quality_index[index]] & TRIAD_BITS)
        if index >= 0
        else None
        for index in chords.find_indexes(ticks)
    ]


def get_half_bar_centers(song, first_bar, bar_count):
    lines = song.bars()[first_bar : first_bar + bar_count + 1]
    return (lines[:-1, None] + np.diff(lines)[:, None] * [0.25, 0.75]).ravel().astype(int)


def get_relative_major(key_index):
    return (key_index + 3 * (key_index >= 12)) % 12


def measure_typed_chords(model, song, other_song):
    """Type `other_song`'s chords, one a bar and moved to this key, and score each half bar."""
    analysis, other = mf.analyze(song), mf.analyze(other_song)
    shift = get_relative_major(analysis.key_index) - get_relative_major(other.key_index)
    ticks = get_half_bar_centers(other_song, PROMPT_BARS, NEW_BARS)[::2]
    indexes = other.chords.find_indexes(ticks)
    if (indexes < 0).any():
        return
    roots = (other.chords.root[indexes] + shift) % 12
    typed = list(zip(roots, other.chords.quality_index[indexes], strict=True))
    chart = " ".join(format_chord((root, quality, root)) for root, quality in typed)
    (piece,) = model.generate(prompt=song, prompt_bars=PROMPT_BARS, bars=NEW_BARS, chords=chart)
    chords = mf.analyze(piece, get_new_notes(piece), use_markers=False).chords
    found = find_triads(chords, get_half_bar_centers(song, PROMPT_BARS, NEW_BARS))
    for index, triad in enumerate(found):
        root, quality = typed[index // 2]
        yield "half bars with the typed triad", triad == (root, QUALITY_MASKS[quality] & TRIAD_BITS)


def measure_part_controls(model, song, _other_song):
    """Rewrite four bars of a random pitched track, with one control at a time."""
    notes, lines = song.notes(), song.bars()
    onsets = quantize_onsets(notes, song.ppq)
    notes = notes[(onsets >= lines[PROMPT_BARS]) & (onsets < lines[PROMPT_BARS + FILLED_BARS])]
    tracks, counts = np.unique(notes.track[~notes.is_drum], return_counts=True)
    all_notes = song.notes()
    tracks = [
        track
        for track in tracks[counts >= 2 * FILLED_BARS]
        if len(set(all_notes.channel[all_notes.track == track])) == 1
    ]
    if not tracks:
        return
    track = int(np.random.default_rng(len(notes)).choice(tracks))
    original = notes[notes.track == track]

    def rewrite_part(**controls):
        bars = PROMPT_BARS + 1, PROMPT_BARS + FILLED_BARS
        return get_new_notes(model.fill(song, bars=bars, tracks=[track + 1], **controls)[0])

    for density in (0.5, 2):
        ratio = len(rewrite_part(density=density)) / (density * len(original))
        yield f"density {density}: note count within a quarter", abs(ratio - 1) <= 0.25
    shift = rewrite_part(register=12).pitch.mean() - original.pitch.mean()
    yield "register 12: within 4 semitones", abs(shift - 12) <= 4
    for velocity in (50, 110):
        error = rewrite_part(velocity=velocity).velocity.mean() - velocity
        yield "velocity 50 and 110: within 8", abs(error) <= 8
    for polyphony in (1, 3):
        new_onsets = quantize_onsets(rewrite_part(polyphony=polyphony), song.ppq)
        new_onsets, sizes = np.unique(new_onsets, return_counts=True)
        bars = lines.searchsorted(new_onsets, "right")
        for bar in np.unique(bars):
            yield "polyphony 1 and 3: exact bars", (sizes[bars == bar] == polyphony).all()


def measure_accompaniment(model, song, _other_song):
    """Add `piano:chords` to the song's melody alone, in 16 bars."""
    parts, notes = mf.analyze(song).parts, song.notes()
    is_melody = parts.role[parts.find_indexes(notes.track, notes.channel)] == "melody"
    if not is_melody.any():
        return
    is_removed = np.zeros(len(song.event), bool)
    others = notes[~is_melody]
    is_removed[others.row] = is_removed[others.end_row[others.released]] = True
    tune = song.edit(remove=is_removed)
    first_bar = int(song.bars().searchsorted(notes.start_tick[is_melody][0], "right"))
    last_bar = min(first_bar + 15, len(tune.bars()) - 1)
    (piece,) = model.fill(tune, bars=(first_bar, last_bar), add="piano:chords")
    new_notes = get_new_notes(piece)
    for size in np.unique(quantize_onsets(new_notes, song.ppq), return_counts=True)[1]:
        yield "piano:chords: attacks of three or more notes", size >= 3
    melody = notes[is_melody & (notes.start_tick < song.bars()[last_bar])]
    for name, chords in (
        ("the added chords", mf.analyze(piece, new_notes, use_markers=False).chords),
        ("the removed parts' chords", mf.analyze(song, others, use_markers=False).chords),
    ):
        indexes = chords.find_indexes((melody.start_tick + melody.end_tick) // 2)
        for pitch, index in zip(melody.pitch[indexes >= 0], indexes[indexes >= 0], strict=True):
            mask = get_chord_mask(chords.root[index], chords.quality_index[index])
            yield f"melody notes in {name}", mask >> pitch % 12 & 1


def measure_ending(model, song, _other_song):
    """End the song four bars after the prompt. The key is that of the prompt."""
    (piece,) = model.generate(prompt=song, prompt_bars=PROMPT_BARS, bars=FILLED_BARS, ending=True)
    notes, new_notes = piece.notes(), get_new_notes(piece)
    key = mf.analyze(piece, notes[~piece.is_new[notes.row]]).key_index
    last_bar = PROMPT_BARS + FILLED_BARS - 1
    chords = mf.analyze(piece, new_notes, use_markers=False).chords
    tonic = key % 12, 0b10001001 if key >= 12 else 0b10010001
    is_tonic = find_triads(chords, get_half_bar_centers(song, last_bar, 1)) == [tonic, tonic]
    last_beat = song.bars()[last_bar + 1] - song.ppq
    is_held = quantize_onsets(new_notes, song.ppq).max() < last_beat
    yield "ending: a held tonic chord in the last bar", is_tonic and is_held


MEASURES = {
    "chords": measure_typed_chords,
    "parts": measure_part_controls,
    "accompaniment": measure_accompaniment,
    "ending": measure_ending,
}


def has_pitched_bars(song):
    """Return whether each bar that is rewritten, and the one before, has pitched notes."""
    notes = song.notes()
    bars = song.bars().searchsorted(notes.start_tick[~notes.is_drum], "right") - 1
    return np.isin(np.arange(PROMPT_BARS - 1, PROMPT_BARS + NEW_BARS + 1), bars).all()


def main(run, dataset, split="validation", song_count=60, *names):
    model = mf.load_model(run)
    records = mf.open_corpus(dataset).split(split).records()
    songs = list(islice(filter(has_pitched_bars, (r.tokens for r in records)), int(song_count)))
    for name in names or MEASURES:
        results = {}
        for song, other_song in zip(songs, songs[::-1], strict=True):
            for label, result in MEASURES[name](model, song, other_song):
                results.setdefault(label, []).append(result)
        for label, values in results.items():
            print(f"{label}: {np.mean(values):.1%} of {len(values):,}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
