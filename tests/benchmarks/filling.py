"""Measures how well a model regenerates one bar of a part, and adds a bass.

python tests/benchmarks/filling.py RUN DATASET [SPLIT]
"""

import sys
from collections import Counter

import numpy as np

import midifaithful as mf
from midifaithful.analysis.features import GRIDS, compute_grid_alignment
from midifaithful.tokens.row_columns import ABSOLUTE_TICK

BARS_PER_SONG = 3
BASS_BAR_COUNT = 16
BASS_PROGRAMS = range(32, 40)
MAJOR_SCALE = np.array([1, 0, 1, 0, 1, 1, 0, 1, 0, 1, 0, 1])


def count_bar_notes(song, track, start, stop):
    """Count a track's notes in a bar by (twelfth of a beat, pitch)."""
    notes = song.notes()
    notes = notes[notes.track == track]
    grid_steps = np.floor((notes.start_tick - start) * 12 / song.ppq + 0.5)
    inside = (grid_steps >= 0) & (grid_steps < (stop - start) * 12 / song.ppq)
    return Counter(zip(grid_steps[inside], notes.pitch[inside], strict=True))


def compute_f1(generated, original):
    return 2 * (generated & original).total() / (generated.total() + original.total())


def list_events_outside(song, track, start, stop):
    """Return what a fill of `track` between two ticks must leave unchanged."""
    notes, rows = song.notes(), song.stack()
    rows[:, ABSOLUTE_TICK] = song.absolute_ticks()
    chosen = notes[(notes.track == track) & (notes.start_tick >= start) & (notes.start_tick < stop)]
    inside = (
        (song.track == track) & (rows[:, ABSOLUTE_TICK] >= start) & (rows[:, ABSOLUTE_TICK] < stop)
    )
    inside[chosen.end_row[chosen.released]] = True
    return np.column_stack((rows, song.track))[~inside][:-1].tolist(), song.ppq, song.track_names


def erase_bar(song, track, start, stop):
    """Return `song` without a track's notes in one bar, from which a plan would take its counts."""
    notes = song.notes()
    onsets = notes.start_tick + song.ppq / 24
    notes = notes[(notes.track == track) & (onsets >= start) & (onsets < stop)]
    is_removed = np.zeros(len(song.event), bool)
    is_removed[notes.row] = is_removed[notes.end_row[notes.released]] = True
    return song.edit(remove=is_removed)


def measure_infills(model, songs):
    """Print the note F1 of greedily regenerated bars, beside that of copying the previous bar."""
    random = np.random.default_rng(0)
    model_scores, erased_scores, baseline_scores = [], [], []
    changed_count = 0
    for song in songs:
        notes, bars = song.notes(), song.bars()
        single_channel_tracks = [
            track
            for track in np.unique(notes.track)
            if len(set(notes.channel[notes.track == track])) == 1
        ]
        cells = {
            (track, bar)
            for track, bar in zip(
                notes.track, bars.searchsorted(notes.start_tick, "right") - 1, strict=True
            )
            if 0 < bar < len(bars) - 1
            and (track in single_channel_tracks or not single_channel_tracks)
        }
        for track, bar in random.permutation(sorted(cells))[:BARS_PER_SONG].tolist():
            (piece,) = model.fill(song, bars=bar + 1, tracks=[track + 1], temperature=0)
            cell = track, *bars[bar : bar + 2]
            changed_count += list_events_outside(piece, *cell) != list_events_outside(song, *cell)
            if track in single_channel_tracks and (original := count_bar_notes(song, *cell)):
                model_scores.append(compute_f1(count_bar_notes(piece, *cell), original))
                erased = erase_bar(song, *cell)
                if (erased.notes().track == track).any():
                    (erased,) = model.fill(erased, bars=bar + 1, tracks=[track + 1], temperature=0)
                erased_scores.append(compute_f1(count_bar_notes(erased, *cell), original))
                baseline_scores.append(
                    compute_f1(count_bar_notes(song, track, *bars[bar - 1 : bar + 1]), original)
                )
    print(
        f"{len(model_scores)} bars: F1 {np.mean(model_scores):.3f}; "
        f"with the bar erased first: {np.mean(erased_scores):.3f}; "
        f"copying the previous bar: {np.mean(baseline_scores):.3f}"
    )
    print(f"{changed_count} fills of {len(songs)} songs changed a message outside their bar")


def compute_beat_chromas(notes, ppq, start):
    """Return, for each beat, a unit vector of the time that each pitch class sounds."""
    edges = start + ppq * np.arange(4 * BASS_BAR_COUNT + 1)[:, None]
    durations = (
        np.diff(edges.clip(notes.start_tick, notes.end_tick), axis=0) @ np.eye(12)[notes.pitch % 12]
    )
    return durations / np.linalg.norm(durations, axis=1, keepdims=True).clip(min=1e-9)


def measure_added_basses(model, songs):
    """Replace each song's bass, and print how the new bass compares with the original."""
    chromas, grids = [], []
    for song in songs:
        notes, bars = song.notes(), song.bars()
        is_bass = np.isin(notes.instrument, BASS_PROGRAMS)
        if not is_bass.any() or is_bass.all() or len(set(notes.channel[~is_bass]) - {9}) > 14:
            continue
        bass, other_notes = notes[is_bass], notes[~is_bass]
        first = bars.searchsorted(bass.start_tick[len(bass) // 4], "right")
        song_without_bass = song.edit(
            remove=np.isin(song.channel, bass.channel) & (song.event < mf.Event.TEMPO)
        )
        (piece,) = model.fill(song_without_bass, bars=(first, first + BASS_BAR_COUNT - 1), add=[33])
        new = piece.notes()[piece.is_new[piece.notes().row]]
        classes = np.bincount(other_notes.pitch[~other_notes.is_drum] % 12, minlength=12)
        key = np.argmax([np.roll(MAJOR_SCALE, root) @ classes for root in range(12)])
        chromas.append(
            [
                np.roll(compute_beat_chromas(part_notes, song.ppq, bars[first - 1]), -key, 1)
                for part_notes in (bass, new)
            ]
        )
        grid = compute_grid_alignment(other_notes.start_tick, song.ppq)[
            : GRIDS.index(6) + 1
        ].argmax()
        grids.append(
            [
                compute_grid_alignment(part_notes.start_tick, song.ppq)[grid]
                for part_notes in (bass, new)
            ]
        )
    original, generated = np.swapaxes(chromas, 0, 1)
    beats = original.any(2).sum()
    similarity, baseline = (
        (original * np.roll(generated, shift, 0)).sum() / beats
        for shift in (0, len(generated) // 2)
    )
    print(f"{len(generated)} basses: chroma similarity {similarity:.3f}")
    print(f"with another song's bass, transposed to this key: {baseline:.3f}")
    print("grid alignment: original {:.3f}, generated {:.3f}".format(*np.mean(grids, 0)))


def main(run, dataset, split="validation"):
    model = mf.load_model(run)
    songs = [record.tokens for record in mf.open_corpus(dataset).split(split).records()]
    measure_infills(model, songs)
    measure_added_basses(model, songs)


if __name__ == "__main__":
    main(*sys.argv[1:])
