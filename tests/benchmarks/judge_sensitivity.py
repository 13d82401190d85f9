"""Measures the AUC of `mf judge` on real music against itself, and against corrupted copies.

python tests/benchmarks/judge_sensitivity.py DATASET [--split train] [--songs 100] [--draws 5]

Each draw takes different songs. Both sides are rebuilt from their notes in the same way.
"""

import argparse

import numpy as np

import midifaithful as mf
from midifaithful.tokens.events import END, NOTE_OFF, NOTE_ON, TEMPO
from midifaithful.tokens.row_columns import ABSOLUTE_TICK, EVENT
from midifaithful.tokens.timed import convert_from_timed_rows, convert_to_timed_rows

BAR_COUNT = 40


def keep_notes(notes, bars, bar_ticks, random):
    return notes


def shuffle_pitches(notes, bars, bar_ticks, random):
    """Permute the pitches within each bar of each part."""
    part_bars = bars * 256 + notes.channel
    for part_bar in np.unique(part_bars[~notes.is_drum]):
        in_part_bar = part_bars == part_bar
        notes.pitch[in_part_bar] = random.permutation(notes.pitch[in_part_bar])
    return notes


def loop_bar(notes, bars, bar_ticks, random):
    """Repeat one random bar throughout."""
    bar = random.choice(bars)
    indexes = np.flatnonzero(bars == bar)
    looped = notes[np.tile(indexes, BAR_COUNT)]
    offsets = (bar_ticks[:BAR_COUNT] - bar_ticks[bar]).repeat(len(indexes))
    looped.start_tick += offsets
    looped.end_tick += offsets
    return looped


def transpose_part(notes, bars, bar_ticks, random):
    """Transpose one random part by one random interval."""
    return transpose_part_by_bar(notes, np.zeros_like(bars), bar_ticks, random)


def transpose_part_by_bar(notes, bars, bar_ticks, random):
    """Transpose one random part by a new random interval in each bar."""
    in_part = notes.channel == random.choice(np.unique(notes.channel[~notes.is_drum]))
    shifts = random.choice([*range(-5, 0), *range(1, 7)], BAR_COUNT)
    notes.pitch[in_part] = (notes.pitch + shifts[bars])[in_part].clip(0, 127)
    return notes


def rebuild_song(song, corrupt, random):
    """Return the first `BAR_COUNT` bars of `song`, with `corrupt` applied to their notes."""
    notes = song.notes()
    bar_ticks = song.bars(until=int(notes.start_tick[-1]))
    notes = notes[notes.start_tick < bar_ticks[BAR_COUNT]]
    notes = corrupt(notes, bar_ticks.searchsorted(notes.start_tick, "right") - 1, bar_ticks, random)
    rows = convert_to_timed_rows(song)
    blocks = [rows[(rows[:, EVENT] >= TEMPO) & (rows[:, EVENT] < END)]]
    end_ticks = np.maximum(notes.end_tick, notes.start_tick + 1)
    for event, ticks in ((NOTE_OFF, end_ticks), (NOTE_ON, notes.start_tick)):
        fields = notes.pitch, notes.velocity, notes.channel, notes.instrument, ticks
        blocks.append(np.column_stack((np.full(len(notes), event), *fields)))
    rows = np.vstack(blocks)
    return convert_from_timed_rows(rows[rows[:, ABSOLUTE_TICK].argsort(kind="stable")], song.ppq)


def is_usable(song):
    """Return whether `song` has `BAR_COUNT` bars, and a second pitched part to clash with."""
    notes = song.notes()
    if not len(notes) or notes.start[-1] > 3600:
        return False
    bar_ticks = song.bars(until=int(notes.start_tick[-1]))
    if len(bar_ticks) <= BAR_COUNT:
        return False
    pitched = notes[~notes.is_drum & (notes.start_tick < bar_ticks[BAR_COUNT])]
    return len(np.unique(pitched.channel)) >= 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--split", default="train")
    parser.add_argument("--songs", type=int, default=100)
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    corpus = mf.open_corpus(arguments.dataset)
    first_versions = np.unique(corpus.songs[arguments.split], return_index=True)[1]
    split = corpus.split(arguments.split)
    songs = list(filter(is_usable, (split[index] for index in first_versions)))
    corruptions = keep_notes, shuffle_pitches, loop_bar, transpose_part_by_bar, transpose_part
    for corrupt in corruptions:
        random = np.random.default_rng(0)
        aucs = []
        for _ in range(arguments.draws):
            drawn = [songs[index] for index in random.permutation(len(songs))]
            real = drawn[: arguments.songs]
            sources = drawn[-arguments.songs :] if corrupt is keep_notes else real
            judged = [rebuild_song(song, corrupt, random) for song in sources]
            aucs.append(
                mf.judge(judged, [rebuild_song(song, keep_notes, random) for song in real]).auc
            )
        print(f"{corrupt.__name__:22} {np.mean(aucs):.3f} ({min(aucs):.2f} to {max(aucs):.2f})")


if __name__ == "__main__":
    main()
