"""Accuracy and speed of `mf.analyze`, against the labels and track names of real corpora.

python tests/benchmarks/analysis.py CORPORA [tuning|test] [pop909|lakh|classical|speed ...]
"""

import csv
import io
import re
import sys
import time
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import midifaithful as mf
from midifaithful.analysis.chord_symbols import SCALE_MASKS, parse_chord, parse_key
from midifaithful.tokens.events import Event

POP909_PPQ = 480
MELODY_NAME = re.compile(r"\W*(melod\w*|vocals?|lead vo\w+|voice|vox|canto|gesang)\W*1?\W*", re.I)
BASS_NAME = re.compile(r"\bbass\b(?!.*(drum|lead))", re.I)
TITLE_KEY = re.compile(r"\bin ([A-G](?:[- ](?:flat|sharp))? (?:major|minor))", re.I)


def read_archive(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in sorted(archive.namelist())}


def read_table(data):
    return list(csv.DictReader(io.StringIO(data.decode())))


def iterate_tokens(files, is_selected):
    for name, data in files.items():
        if name.endswith((".mid", ".midi")) and is_selected(name):
            try:
                yield name, mf.tokenize(data)
            except mf.MidiError:
                continue


def hide_names(tokens, random):
    """Return the rows alone, with pitched channels shuffled, and the new number of each channel."""
    new_channels = np.arange(256)
    pitched_channels = np.flatnonzero(new_channels[:16] != 9)
    new_channels[pitched_channels] = random.permutation(pitched_channels)
    rows = tokens.stack()
    rows[:, 3] = np.where(rows[:, 0] < Event.TEMPO, new_channels[rows[:, 3]], 0)
    return mf.Tokens.from_stack(rows, tokens.ppq), new_channels


def add_rubato(tokens, random):
    """Return the rows at 120 BPM with uneven beats, and the function from old ticks to new."""
    beats = np.arange(0, tokens.absolute_ticks()[-1] + 2 * tokens.ppq, tokens.ppq)
    lengths = np.diff(tokens.tempo_map().seconds(beats), prepend=0) * 2 * tokens.ppq
    new_beats = np.cumsum(lengths * np.exp(random.normal(0, 0.08, len(beats))))

    def convert_ticks(ticks):
        return np.interp(ticks, beats, new_beats).astype(int)

    is_played = tokens.event < Event.TEMPO
    rows = tokens.stack()[is_played]
    rows[:, 5] = np.diff(convert_ticks(tokens.absolute_ticks()[is_played]), prepend=0)
    return mf.Tokens.from_stack(rows, tokens.ppq), convert_ticks


def list_channels(tokens, name_pattern):
    """Return the channels of pitched notes in tracks whose name matches `name_pattern`."""
    notes = tokens.notes()
    tracks = [index for index, name in enumerate(tokens.track_names) if name_pattern(name)]
    if len(np.unique(notes.track)) < 2:
        return []
    return np.unique(notes.channel[np.isin(notes.track, tracks) & ~notes.is_drum]).tolist()


def compare_chords(chords, ticks, roots, qualities):
    """Return whether the root is right at each of `ticks`, and whether the quality is too."""
    indexes = chords.find_indexes(ticks)
    has_root = (indexes >= 0) & (chords.root[indexes] == roots)
    return has_root, has_root & (chords.quality_index[indexes] == qualities)


def score_pop909(corpora, is_test, results):
    files, random = read_archive(corpora / "pop909-chords-half.zip"), np.random.default_rng(0)
    keys = {row["file"]: row["key"] for row in read_table(files["pop909-chords-half/keys.csv"])}
    for name, tokens in iterate_tokens(files, lambda name: int(name[-7:-4]) % 2 != is_test):
        labels = [
            (tick + POP909_PPQ // 2, *parse_chord(row["root"] + row["quality"])[:2])
            for row in read_table(files[name.replace(".mid", ".csv")])
            for tick in range(int(row["start_tick"]), int(row["end_tick"]), POP909_PPQ)
        ]
        ticks, roots, qualities = np.array(labels).T
        hidden, new_channels = hide_names(tokens, random)
        melody_channel = new_channels[list_channels(tokens, MELODY_NAME.fullmatch)[0]]
        performed, convert_ticks = add_rubato(hidden, random)
        notes = hidden.notes()
        variants = {
            "POP909": (mf.analyze(hidden), ticks),
            "POP909 with rubato": (mf.analyze(performed), convert_ticks(ticks)),
            "POP909, melody alone": (
                mf.analyze(hidden, notes[notes.channel == melody_channel]),
                ticks,
            ),
        }
        for variant, (analysis, beat_ticks) in variants.items():
            has_root, has_quality = compare_chords(analysis.chords, beat_ticks, roots, qualities)
            # A melody alone has no chords where it rests, so only its own beats are scored.
            is_scored = (analysis.chords.find_indexes(beat_ticks) >= 0) | ("alone" not in variant)
            results[f"{variant}: root"].extend(has_root[is_scored])
            results[f"{variant}: root and quality"].extend(has_quality[is_scored])
            melodies = analysis.parts.channel[analysis.parts.role == "melody"].tolist()
            results[f"{variant}: melody"].append(melodies == [melody_channel])
            if key := keys.get(Path(name).name):
                results[f"{variant}: key"].append(analysis.key_index == parse_key(key))


def score_lakh(corpora, is_test, results):
    files, random = read_archive(corpora / "lakh-songs.zip"), np.random.default_rng(0)
    for _, tokens in iterate_tokens(files, lambda name: len(name.split("/")[1]) % 2 != is_test):
        hidden, new_channels = hide_names(tokens, random)
        parts = mf.analyze(hidden).parts
        for role, pattern in (("melody", MELODY_NAME.fullmatch), ("bass", BASS_NAME.search)):
            if channels := list_channels(tokens, pattern):
                is_found = np.isin(parts.channel[parts.role == role], new_channels[channels]).any()
                results[f"Lakh: {role}"].append(is_found)


def score_classical(corpora, is_test, results):
    files = read_archive(corpora / "maestro-v3.0.0-midi.zip")
    for row in read_table(files["maestro-v3.0.0/maestro-v3.0.0.csv"]):
        keys = TITLE_KEY.findall(row["canonical_title"])
        if len(keys) == 1 and (row["split"] == "train") == is_test:
            analysis = mf.analyze(files[f"maestro-v3.0.0/{row['midi_filename']}"])
            results["MAESTRO: key in the title"].append(analysis.key_index == parse_key(keys[0]))
    files = read_archive(corpora / "open-music.zip")
    names = [name for name in files if "openscore-lieder" in name and name.endswith(".mid")]
    selected_names = set(names) - set(names[::6]) if is_test else set(names[::6])
    for _, tokens in iterate_tokens(files, selected_names.__contains__):
        is_signature = tokens.event == Event.KEY_SIGNATURE
        if len(signatures := set(tokens.data1[is_signature].tolist())) == 1:
            expected_mask = SCALE_MASKS[7 * (signatures.pop() - 7) % 12]
            key = mf.analyze(tokens.edit(remove=is_signature)).key_index
            results["Lieder: hidden signature"].append(SCALE_MASKS[key] == expected_mask)


def measure_seconds(function, inputs):
    start = time.process_time()
    for each in inputs:
        function(each)
    return (time.process_time() - start) / len(inputs)


def measure_speed(corpora, is_test, results):
    import music21

    def analyze_with_music21(score):
        chords = score.chordify().recurse().getElementsByClass("Chord")
        return score.analyze("key"), [(chord.root(), chord.quality) for chord in chords]

    for archive in ("pop909-chords-half", "lakh-songs", "maestro-v3.0.0-midi"):
        files = read_archive(corpora / f"{archive}.zip")
        selected_names = set(list(files)[:: len(files) // 200])
        pieces = dict(iterate_tokens(files, selected_names.__contains__))
        data, tokens = [files[name] for name in pieces], list(pieces.values())
        jobs = [
            (lambda each: mf.tokenize(each).notes(), data),
            (mf.analyze, tokens),
            (mf.analyze, data),
        ]
        base, from_tokens, from_bytes = np.min(
            [[measure_seconds(*job) for job in jobs] for _ in range(9)], axis=0
        )
        print(
            f"{archive}: tokenize and notes {base * 1e6:.0f} us; analyze {from_tokens / base:.2f} "
            f"times that from tokens, and {from_bytes / base:.2f} from bytes"
        )
        if archive.startswith("pop909"):
            scores = [music21.converter.parseData(each, format="midi") for each in data[:5]]
            ratio = measure_seconds(analyze_with_music21, scores) / measure_seconds(
                mf.analyze, tokens[:5]
            )
            print(
                f"{archive}: music21 takes {ratio:,.0f} times as long on 5 songs, without parsing"
            )


def main(corpora, split="test", *sections):
    jobs = {
        "pop909": score_pop909,
        "lakh": score_lakh,
        "classical": score_classical,
        "speed": measure_speed,
    }
    for section in sections or jobs:
        results = defaultdict(list)
        jobs[section](Path(corpora), split == "test", results)
        for name, outcomes in results.items():
            print(f"{name}: {np.mean(outcomes):.1%} of {len(outcomes):,}")


if __name__ == "__main__":
    main(*sys.argv[1:])
