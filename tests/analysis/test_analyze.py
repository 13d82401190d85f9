import random

import numpy as np
import pandas
import pytest
from midi_bytes import encode_variable_length, make_header, make_random_file, make_track

import midifaithful as mf
from midifaithful.analysis.chord_symbols import QUALITIES, parse_key

PPQ = 480
VOICINGS = {
    "C": (48, 64, 67, 72),
    "C/E": (52, 60, 67, 72),
    "Dm": (50, 62, 65, 69),
    "E": (52, 59, 64, 68),
    "F": (41, 60, 65, 69),
    "G": (43, 59, 62, 67),
    "G7": (43, 59, 62, 65),
    "Am": (45, 60, 64, 69),
}
PROGRESSION = ["C", "Am", "Dm", "G7", "C/E", "F", "G", "C"]
TWINKLE = [(pitch, 2 if index % 7 == 6 else 1) for index, pitch in enumerate([
    60, 60, 67, 67, 69, 69, 67, 65, 65, 64, 64, 62, 62, 60, 67, 67, 65, 65, 64, 64, 62,
    67, 67, 65, 65, 64, 64, 62, 60, 60, 67, 67, 69, 69, 67, 65, 65, 64, 64, 62, 62, 60,
])]  # fmt: skip


def build_tokens(notes, meta_rows=(), ppq=PPQ):
    """Build rows from (start, length, pitch, channel, instrument) notes, timed in quarters."""
    rows = [list(row) for row in meta_rows]
    for start, length, pitch, channel, instrument in notes:
        rows.append([0, pitch, 80, channel, instrument, round(start * ppq)])
        rows.append([1, pitch, 0, channel, instrument, round((start + length) * ppq)])
    rows = np.array(sorted(rows, key=lambda row: (row[5], -row[0])), np.int64).reshape(-1, 6)
    rows[:, 5] = np.diff(rows[:, 5], prepend=0)
    return mf.Tokens.from_stack(rows, ppq)


def build_chords(symbols, length=4, offset=0, semitones=0):
    return [
        (offset + index * length, length, pitch + semitones, 0, 0)
        for index, symbol in enumerate(symbols)
        for pitch in VOICINGS[symbol]
    ]


def build_melody(pitches_and_lengths, channel=0, instrument=0, semitones=0):
    starts = np.cumsum([0] + [length for _, length in pitches_and_lengths])
    return [
        (start, length, pitch + semitones, channel, instrument)
        for start, (pitch, length) in zip(starts, pitches_and_lengths, strict=False)
    ]


def build_band():
    symbols = ["C", "C", "F", "C", "F", "C", "G", "C"] * 3
    bass = [(2 * n, 2, VOICINGS[symbol][0] - 12, 5, 33) for n, symbol in enumerate(symbols)]
    drums = [(beat, 0.25, 36 + beat % 2 * 2, 9, 128) for beat in range(48)]
    return build_chords(symbols, 2) + bass + drums + build_melody(TWINKLE, 7, 0, 12)


def build_file(notes, texts, meta_type=6):
    """Build a MIDI file of `notes`, with a further track of (quarter, text) events."""
    data, events, previous = mf.detokenize(build_tokens(notes)), [], 0
    for quarter, text in texts:
        encoded = text.encode()
        events += [
            encode_variable_length((quarter - previous) * PPQ),
            bytes([255, meta_type, len(encoded)]),
        ]
        events.append(encoded)
        previous = quarter
    return (
        make_header(int.from_bytes(data[10:12]) + 1)
        + data[14:]
        + make_track(*events, "00 FF 2F 00")
    )


def list_chords(analysis):
    return [
        (row["start_tick"] / PPQ, row["end_tick"] / PPQ, row["symbol"]) for row in analysis.chords
    ]


@pytest.mark.parametrize("quarters", [2, 4])
def test_block_chords_of_every_quality_are_exact(quarters):
    intervals = [
        "047", "037", "047a", "047b", "037a", "036a", "0369", "037b", "036", "048", "027", "057",
    ]  # fmt: skip
    roots = [5 * index % 12 for index in range(12)]
    notes = [
        (index * quarters, quarters, 48 + root + int(interval, 16), 0, 0)
        for index, root in enumerate(roots)
        for interval in intervals[index]
    ]
    chords = mf.analyze(build_tokens(notes)).chords
    assert chords.root.tolist() == chords.bass.tolist() == roots
    assert chords.quality.tolist() == list(QUALITIES)
    assert chords.quality_index.tolist() == list(range(12))


@pytest.mark.parametrize(
    ("numerator", "denominator"), [(4, 4), (3, 4), (2, 2), (6, 8), (5, 4), (7, 8), (12, 8), (3, 8)]
)
@pytest.mark.parametrize("pickup", [0, 0.5])
def test_chords_follow_bars_of_any_meter(numerator, denominator, pickup):
    length = 4 * numerator / denominator
    meter = [9, numerator, denominator.bit_length() - 1, 0, 0, round(pickup * PPQ)]
    analysis = mf.analyze(build_tokens(build_chords(PROGRESSION, length, pickup), [meter]))
    assert analysis.key == "C major"
    assert list_chords(analysis) == [
        (pickup + index * length, pickup + (index + 1) * length, symbol)
        for index, symbol in enumerate(PROGRESSION)
    ]


@pytest.mark.parametrize("offset", [0, 1, 3])
def test_arpeggios_are_segmented_when_downbeats_are_shifted(offset):
    notes = [
        (offset + 4 * bar + step / 2, 0.5, VOICINGS[symbol][voice], 0, 0)
        for bar, symbol in enumerate(PROGRESSION)
        for step, voice in enumerate([0, 1, 2, 3, 2, 1, 2, 3])
    ]
    chords = mf.analyze(build_tokens(notes)).chords
    roots = chords.root[chords.find_indexes((offset + np.arange(32)) * PPQ)]
    assert roots.tolist() == np.repeat([0, 9, 2, 7, 0, 5, 7, 0], 4).tolist()


def test_chords_of_a_performance_start_at_their_onsets():
    starts = np.cumsum([1.13, 2.71, 3.07, 2.42, 2.96, 2.53, 3.48, 2.44, 4])
    notes = [
        (starts[index] + voice / 60, starts[index + 1] - starts[index] - 0.1, pitch, 0, 0)
        for index, symbol in enumerate(PROGRESSION)
        for voice, pitch in enumerate(VOICINGS[symbol])
    ]
    chords = mf.analyze(build_tokens(notes)).chords
    assert chords.symbol.tolist() == PROGRESSION
    assert chords.start_tick.tolist() == np.rint(starts[:-1] * PPQ).tolist()


def test_silence_has_no_chord():
    analysis = mf.analyze(build_tokens(build_chords(["C"], 4, 8) + build_chords(["C"], 4, 20)))
    assert list_chords(analysis) == [(8, 12, "C"), (20, 24, "C")]
    ticks = np.array([0, 8, 11.9, 12, 20, 24]) * PPQ
    assert analysis.chords.find_indexes(ticks).tolist() == [-1, 0, 0, -1, 1, -1]


@pytest.mark.parametrize("tonic", range(12))
def test_key_follows_transposition(tonic):
    major = build_chords(["C", "G", "Am", "F"] * 2, semitones=tonic)
    minor = build_chords(["Am", "Dm", "E", "Am"], semitones=tonic - 9)
    melody = build_melody(TWINKLE, semitones=tonic)
    keys = [mf.analyze(build_tokens(notes)).key_index for notes in (major, minor, melody)]
    assert keys == [tonic, tonic + 12, tonic]


@pytest.mark.parametrize(("sharp_count", "is_minor"), [(0, 0), (0, 1), (-3, 0)])
def test_notes_overrule_wrong_key_signature(sharp_count, is_minor):
    signature = [10, sharp_count + 7, is_minor, 0, 0, 0]
    tokens = build_tokens(build_chords(PROGRESSION, semitones=2), [signature])
    assert mf.analyze(tokens).key == "D major"


def test_key_signature_decides_ambiguous_notes():
    notes = build_chords(["C", "G", "Am", "F"] * 2, semitones=2)
    signatures = [[10, 9, is_minor, 0, 0, 0] for is_minor in (0, 1)]
    keys = [mf.analyze(build_tokens(notes, [row])).key for row in signatures]
    assert keys == ["D major", "B minor"]


def test_bare_melody_gets_triads_of_its_key():
    chords = mf.analyze(build_tokens(build_melody(TWINKLE))).chords
    assert set(chords.symbol) <= {"C", "Dm", "Em", "F", "G", "Am"}
    assert chords.symbol[[0, -1]].tolist() == ["C", "C"]


def test_upper_part_with_most_notes_shapes_chords():
    """The first two bars of Bach's Prelude in C major, BWV 846."""
    notes = []
    for half_bar in range(4):
        pitches = [60, 64, 67, 72, 76] if half_bar < 2 else [60, 62, 69, 74, 77]
        notes += [(2 * half_bar + n / 4, 2 - n / 4, pitches[n], 0, 0) for n in range(2)]
        notes += [(2 * half_bar + (2 + n) / 4, 0.25, pitches[2 + n % 3], 1, 0) for n in range(6)]
    assert list_chords(mf.analyze(build_tokens(notes))) == [(0, 4, "C"), (4, 8, "Dm7/C")]


def test_band_roles_and_tables():
    analysis = mf.analyze(build_tokens(build_band()))
    assert pandas.DataFrame(analysis.parts).to_dict("list") == {
        "track": [1, 2, 3, 4],
        "channel": [0, 5, 7, 9],
        "instrument": [0, 33, 0, 128],
        "role": ["chords", "bass", "melody", "drums"],
    }
    assert analysis.parts.find_indexes([3, 3, 9], [7, 0, 0]).tolist() == [2, -1, -1]
    frame = pandas.DataFrame(analysis.chords[:3])
    assert list(frame) == ["start_tick", "end_tick", "root", "quality", "bass", "symbol"]
    assert frame["symbol"].tolist() == ["C", "F", "C"]


@pytest.mark.parametrize(
    ("channels", "expected"),
    [([0], ["chords"]), ([5], ["bass"]), ([7], ["melody"]), ([0, 5], ["chords", "bass"])],
)
def test_roles_of_a_subset(channels, expected):
    tokens = build_tokens(build_band())
    notes = tokens.notes()
    assert (
        mf.analyze(tokens, notes[np.isin(notes.channel, channels)]).parts.role.tolist() == expected
    )


def test_track_name_selects_melody():
    data = mf.detokenize(build_tokens(build_melody(TWINKLE, 0, 73, 12)))
    added = [[0, 67, 60, 3, 0, 0], [1, 67, 0, 3, 0, 960]]
    for name, expected in [("Lead Vocal", [3]), ("Backing Vocal", [0]), ("Countermelody", [0])]:
        parts = mf.analyze(mf.tokenize(data).edit(add=added, track=2, names=[name])).parts
        assert parts.channel[parts.role == "melody"].tolist() == expected


def test_subset_has_its_own_key_and_chords():
    tokens = build_tokens(build_chords(PROGRESSION) + build_chords(["C", "F", "G", "C"], 4, 32, 3))
    notes = tokens.notes()
    analysis = mf.analyze(tokens, notes[notes.start_tick >= 32 * PPQ][::-1])
    assert analysis.key_index == parse_key("Eb")
    assert list_chords(analysis) == [(32, 36, "Eb"), (36, 40, "Ab"), (40, 44, "Bb"), (44, 48, "Eb")]


def test_invalid_notes_are_rejected():
    tokens = build_tokens(build_chords(["C"]))
    notes = tokens.notes()
    notes.pitch[0] = 200
    with pytest.raises(mf.SettingsError, match=r"notes\.pitch has a value outside"):
        mf.analyze(tokens, notes)
    with pytest.raises(mf.SettingsError, match="notes must be Notes"):
        mf.analyze(tokens, notes.pitch > 60)


@pytest.mark.parametrize(("notes", "roles"), [([], []), ([(0, 1, 36, 9, 128)], ["drums"])])
def test_no_pitched_notes_give_no_key(notes, roles):
    analysis = mf.analyze(build_tokens(notes))
    assert (analysis.key, list(analysis.chords)) == (None, [])
    assert analysis.parts.role.tolist() == roles


@pytest.mark.parametrize("meta_type", [1, 6])
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Dm7", "G/B", "N.C.", "F#m7b5"], [(0, 4, "Dm7"), (4, 8, "G/B"), (12, 16, "F#m7b5")]),
        (["D", "G", "A", "D"], [(0, 4, "D"), (4, 8, "G"), (8, 12, "A"), (12, 16, "D")]),
        (["Verse", "[B♭]", "F  min_7th "], [(4, 8, "Bb"), (8, 16, "Fm7")]),
    ],
)
def test_chord_markers_replace_estimates(meta_type, texts, expected):
    events = [(4 * index, text) for index, text in enumerate(texts)]
    data = build_file(build_chords(["C"] * 4), events, meta_type)
    analysis = mf.analyze(data)
    assert analysis.has_chord_markers
    assert list_chords(analysis) == expected
    assert list_chords(mf.analyze(data, use_markers=False)) == [(0, 16, "C")]


@pytest.mark.parametrize("meta_type", [1, 5, 6])
@pytest.mark.parametrize(
    "texts", ["A B C", "Intro A1 B A2 Coda", "A Am Do", "Am I in a Dream Go E ver more", "F#m"]
)
def test_section_names_and_lyrics_are_not_chords(meta_type, texts):
    events = [(2 * index, text) for index, text in enumerate(texts.split())]
    analysis = mf.analyze(build_file(build_chords(["G"] * 5), events, meta_type))
    assert not analysis.has_chord_markers
    assert list_chords(analysis) == [(0, 20, "G")]


def test_markers_of_one_passage_keep_estimates_elsewhere():
    data = build_file(build_chords(["C"] * 50), [(80, "B"), (80, "Dm7"), (84, "G7")])
    expected = [(0, 80, "C"), (80, 84, "Dm7"), (84, 88, "G7"), (88, 200, "C")]
    assert list_chords(mf.analyze(data)) == expected


@pytest.mark.parametrize("ppq", [1, 480])
def test_huge_gaps_and_one_tick_bars(ppq):
    gap = 2**31 // ppq
    notes = [note for index in range(200) for note in build_chords(["C"], gap // 2, index * gap)]
    chords = mf.analyze(build_tokens(notes, [[9, 1, 7, 0, 0, 0]], ppq)).chords
    assert chords.symbol.tolist() == ["C"] * 200
    assert chords.start_tick.tolist() == [index * gap * ppq for index in range(200)]
    assert (chords.end_tick - chords.start_tick).tolist() == [gap // 2 * ppq] * 200


def test_many_tracks_have_a_part_each():
    tracks = [make_track(bytes([0, 0x90 | n % 16, 60, 80]), "00 FF 2F 00") for n in range(2000)]
    parts = mf.analyze(make_header(2000) + b"".join(tracks)).parts
    assert parts.track.tolist() == list(range(2000))
    assert parts.channel.tolist() == [n % 16 for n in range(2000)]


def test_random_files_give_consistent_tables():
    for seed in range(200):
        tokens = mf.tokenize(make_random_file(random.Random(seed))[0])
        notes, analysis = tokens.notes(), mf.analyze(tokens)
        chords, parts = analysis.chords, analysis.parts
        assert (chords.start_tick < chords.end_tick).all()
        assert (chords.end_tick[:-1] <= chords.start_tick[1:]).all()
        assert (analysis.key is None) == (notes.instrument >= 115).all()
        expected_parts = sorted(set(zip(notes.track, notes.channel, strict=True)))
        assert list(zip(parts.track, parts.channel, strict=True)) == expected_parts
        assert (parts.role == "melody").sum() <= 1


def test_command_prints_json_and_skips_unreadable_files(tmp_path, run_mf):
    (tmp_path / "band.mid").write_bytes(
        mf.detokenize(build_tokens(build_chords(["Am", "E", "Am"])))
    )
    (tmp_path / "broken.mid").write_bytes(b"not MIDI")
    result = run_mf("analyze", tmp_path, "--json")
    (piece,) = result.json()["pieces"]
    assert (piece["path"], piece["key"]) == ("band.mid", "A minor")
    assert piece["chords"][1] == {
        "start_tick": 1920, "end_tick": 3840, "root": 4, "quality": "", "bass": 4, "symbol": "E"
    }  # fmt: skip
    assert piece["parts"] == [{"track": 1, "channel": 0, "instrument": 0, "role": "chords"}]
    assert "broken.mid" in result.err


def test_command_prints_summary_on_terminal(tmp_path, capsys, monkeypatch):
    from midifaithful.cli.analyze import run_command

    (tmp_path / "band.mid").write_bytes(mf.detokenize(build_tokens(build_band())))
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    run_command([tmp_path / "band.mid"])
    output = capsys.readouterr().out
    assert output.startswith("band.mid: C major\nchords: C F C ")
    assert "Electric Bass (finger)  bass" in output
