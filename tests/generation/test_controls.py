"""Each control changes the new notes as asked, measured on the output file."""

import json
from pathlib import Path

import numpy as np
import pytest
from songs import get_new_notes, make_tokens

import midifaithful as mf
from midifaithful.analysis.chord_symbols import get_chord_mask, parse_chord
from midifaithful.generation.chord_charts import parse_chart

LOOP = Path(__file__).with_name("cases") / "pop_loop.mid"
"""Sixteen bars of Am F C G, for the tracks Keys, Bass, Drums and Lead."""
FORMAT_2_RUN = Path(__file__).parents[1] / "training" / "run-v2" / "last.safetensors"
BAR_TICKS = 4 * mf.tokenize(LOOP).ppq
A_MINOR = {9, 11, 0, 2, 4, 5, 7}


@pytest.fixture(scope="module")
def model():
    return mf.load_model("starter", device="cpu")


@pytest.fixture(scope="module")
def tune():
    """Eight bars of a bare melody in C major, whose bars outline C F G C Am F G C."""
    outlines = [0, 5, 7, 0, 9, 5, 7, 0]
    return make_tokens(
        [
            (16 * bar + 4 * beat, 4, 72 + (root + (0, 3 if root == 9 else 4, 7, 0)[beat]) % 12, 0)
            for bar, root in enumerate(outlines)
            for beat in range(4)
        ]
    )


def get_track_notes(piece, name, first_bar=1, last_bar=16):
    notes = piece.notes()
    bars = notes.start_tick // BAR_TICKS + 1
    is_selected = notes.track == piece.track_names.index(name)
    return notes[is_selected & (bars >= first_bar) & (bars <= last_bar)]


def count_notes_per_onset(notes, ppq):
    return np.unique(np.rint(notes.start_tick * 12 / ppq), return_counts=True)[1]


def list_bar_contents(notes):
    """Return a set of (grid step, pitch) for each bar that has notes."""
    bars, steps = np.divmod(np.rint(notes.start_tick * 48 / BAR_TICKS).astype(int), 48)
    return [
        frozenset(zip(steps[bars == bar], notes.pitch[bars == bar], strict=True))
        for bar in np.unique(bars)
    ]


def measure_chord_tone_share(notes, chart, first_bar=0):
    notes = notes[~notes.is_drum]
    masks = np.array([get_chord_mask(*parse_chord(symbol)[:2]) for symbol in chart.split()])
    bars = (notes.start_tick + BAR_TICKS // 96) // BAR_TICKS - first_bar
    return (masks[bars % len(masks)] >> notes.pitch % 12 & 1).mean()


def test_charts_take_one_chord_a_bar_or_bar_lines():
    a_minor, f_major = parse_chord("Am"), parse_chord("F")
    assert parse_chart("Am F") == parse_chart("Am, F") == [[a_minor], [f_major]]
    assert parse_chart("| Am F | N.C. |") == [[a_minor, f_major], [None]]
    assert parse_chart("Am(add9,11)") == [[a_minor]]


def test_typed_chords_replace_the_prompts(model):
    (piece,) = model.generate(prompt=LOOP, bars=4, chords="Dm Bb E A")
    assert piece.chords == "Dm Bb E A"
    assert measure_chord_tone_share(get_new_notes(piece), "Dm Bb E A", 16) > 0.75


def test_chosen_chords_can_be_passed_back(model):
    (first,) = model.generate(bars=8, seed=3)
    (second,) = model.generate(bars=8, seed=4, chords=first.chords)
    assert parse_chart(second.chords) == parse_chart(first.chords)
    assert len(parse_chart(first.chords)) == 8


def test_key_and_pitch_bounds_hold_exactly_even_for_copied_bars(model):
    (piece,) = model.generate(prompt=LOOP, bars=4, key="E major", pitches=(50, 80), variation=0)
    notes = get_new_notes(piece)
    pitches = notes.pitch[~notes.is_drum]
    assert set(pitches % 12) <= {4, 6, 8, 9, 11, 1, 3}
    assert 50 <= pitches.min() <= pitches.max() <= 80


@pytest.mark.parametrize("density", [0.5, 2])
def test_density_scales_only_the_named_part(model, density):
    (piece,) = model.fill(LOOP, bars="5-8", density={"Bass": density})
    original = mf.tokenize(LOOP)
    for name, factor in (("Bass", density), ("Drums", 1)):
        counts = [len(get_track_notes(song, name, 5, 8)) for song in (piece, original)]
        assert counts[0] == pytest.approx(factor * counts[1], rel=0.25)


def test_register_velocity_and_polyphony(model):
    options = {"register": 12, "velocity": 50, "polyphony": 2}
    (piece,) = model.fill(LOOP, bars="5-8", tracks="Keys", **options)
    notes, original = get_new_notes(piece), get_track_notes(mf.tokenize(LOOP), "Keys", 5, 8)
    assert notes.pitch.mean() - original.pitch.mean() == pytest.approx(12, abs=4)
    assert notes.velocity.mean() == pytest.approx(50, abs=8)
    assert set(count_notes_per_onset(notes, piece.ppq)) == {2}


def test_a_pitch_bound_moves_a_part_without_changing_its_density(model, tune):
    (piece,) = model.fill(tune, tracks=[2], pitches=(88, 127))
    assert len(get_new_notes(piece)) == pytest.approx(32, abs=4)


def test_variation_goes_from_copies_to_new_bars(model):
    known = set(list_bar_contents(get_track_notes(mf.tokenize(LOOP), "Bass")))
    for variation, expected_new_count in ((0, 0), (1, 8)):
        (piece,) = model.generate(prompt=LOOP, bars=8, variation=variation)
        contents = list_bar_contents(get_track_notes(piece, "Bass", 17, 24))
        assert len(set(contents) - known) == expected_new_count


@pytest.mark.parametrize(
    ("keep", "kept", "changed"),
    [
        ("rhythm", ("start_tick", "end_tick", "velocity"), ()),
        ("pitches", ("pitch",), ()),
        ("notes", ("pitch",), ("start_tick", "velocity")),
    ],
)
def test_keep_holds_exactly(model, keep, kept, changed):
    (piece,) = model.fill(LOOP, tracks="Bass", keep=keep, temperature=1.2)
    notes, original = get_new_notes(piece), get_track_notes(mf.tokenize(LOOP), "Bass")
    for column in kept:
        assert getattr(notes, column).tolist() == getattr(original, column).tolist()
    for column in changed:
        assert (getattr(notes, column) != getattr(original, column)).mean() > 0.4
    if keep == "notes":
        assert np.abs(notes.start_tick - original.start_tick).max() <= piece.ppq / 24


def test_added_chords_fit_a_bare_tune_and_stay_under_it(model, tune):
    (piece,) = model.fill(tune, add=["piano:chords", "flute:melody"])
    notes = get_new_notes(piece)
    piano, flute = notes[notes.instrument == 0], notes[notes.instrument == 73]
    assert count_notes_per_onset(piano, piece.ppq).min() >= 3
    assert piano.velocity.mean() < tune.notes().velocity.mean() + 4
    assert piano.pitch.mean() < tune.notes().pitch.mean()
    roots = [chords[0].root for chords in parse_chart(piece.chords)]
    assert np.mean(np.equal(roots, [0, 5, 7, 0, 9, 5, 7, 0])) >= 0.75
    assert flute.pitch.min() >= 60
    assert (flute.start_tick[1:] >= flute.end_tick[:-1]).all()


def test_an_ending_holds_the_tonic_chord(model):
    (piece,) = model.generate(prompt=LOOP, bars=4, ending=True, key="A minor")
    notes = get_new_notes(piece)
    last = notes[notes.start_tick >= 19 * BAR_TICKS - piece.ppq // 8]
    assert set(last.pitch[~last.is_drum] % 12) == {9, 0, 4}
    assert last.start_tick.max() < 19 * BAR_TICKS + piece.ppq // 8


def test_a_loop_ends_on_its_bar_line_with_another_chord_than_its_first(model):
    takes = model.generate(prompt=LOOP, seconds=7, loop=True, samples=3)
    for piece in takes:
        assert piece.absolute_ticks()[-1] % BAR_TICKS == 0
    assert sum(piece.chords.split()[-1] != "Am" for piece in takes) >= 2


def test_an_introduction_is_in_the_songs_key(model):
    for piece in model.fill(LOOP, bars="1-4", insert=True, samples=3):
        notes = get_new_notes(piece)
        assert np.isin(notes.pitch[~notes.is_drum] % 12, list(A_MINOR)).mean() > 0.9


def test_drums_keep_their_velocity_at_temperature_0(model):
    (piece,) = model.fill(LOOP, tracks="Drums", temperature=0)
    notes = get_new_notes(piece)
    assert notes.velocity.mean() == pytest.approx(80, abs=8)
    assert 35 <= notes.pitch.min() <= notes.pitch.max() <= 81


def test_takes_differ_and_each_can_be_repeated(model):
    takes = model.fill(LOOP, bars=8, tracks="Drums", samples=8)
    assert len({mf.detokenize(take) for take in takes}) == 8
    for take in takes[::3]:
        (again,) = model.fill(LOOP, seed=take.seed, **take.options)
        assert mf.detokenize(again) == mf.detokenize(take)


def test_equal_takes_are_reported(model, caplog):
    model.fill(LOOP, bars=5, tracks="Bass", keep="rhythm", temperature=0, samples=2)
    assert "only 1 of the 2 takes differ" in caplog.text


def test_a_logits_processor_sees_every_new_pitch(model):
    def allow_only_d(field, position, logits):
        is_other = (field == "number") & (np.arange(len(logits)) % 12 != 2)
        return np.where(is_other, -np.inf, logits)

    (piece,) = model.fill(LOOP, tracks="Bass,Keys", logits_processors=[allow_only_d])
    assert set(get_new_notes(piece).pitch % 12) == {2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chords": "Am H"}, "'H' is not a chord symbol"),
        ({"chords": " | "}, "has no chord"),
        ({"density": "Tuba=2"}, "no part that is being written is called 'Tuba'.*Bass"),
        ({"density": "lots"}, "give a number"),
        ({"polyphony": 1.5}, "polyphony is 1.5"),
        ({"keep": "notes", "key": "C"}, "key would change the notes"),
        ({"ending": True, "loop": True}, "not both"),
        ({"add": "piano:drums"}, "cannot have the role drums"),
        ({"key": "C", "pitches": (61, 61)}, "no pitch .* is in C major"),
    ],
)
def test_invalid_controls_name_the_cause(model, options, message):
    with pytest.raises(mf.SettingsError, match=message):
        model.fill(LOOP, bars="5-6", **options)


def test_json_output_records_each_take(run_mf, tmp_path):
    arguments = "--bars", "5-6", "--density", "Bass=2,Keys=1", "--chords", "Dm G", "--samples", 2
    report = run_mf("fill", "starter", LOOP, "-o", tmp_path / "a.mid", *arguments, "--json").json()
    assert [take["chords"] for take in report["takes"]] == ["Dm G"] * 2
    take = report["takes"][1]
    (again,) = mf.load_model("starter").fill(LOOP, seed=take["seed"], **take["options"])
    assert mf.detokenize(again) == Path(take["path"]).read_bytes()
    assert json.dumps(take["options"]["density"]) == '"Bass=2,Keys=1"'


def test_an_earlier_model_scores_the_same_and_learns_controls_by_fine_tuning(tmp_path):
    demo = Path(__file__).parents[2] / "data" / "demo"
    earlier = mf.load_model(FORMAT_2_RUN)
    assert earlier.score(demo / "song.mid").bits == pytest.approx(12226.0366, abs=0.05)
    assert len(get_new_notes(earlier.generate(bars=2)[0])) > 0
    assert len(get_new_notes(earlier.fill(LOOP, bars=5, tracks="Bass", key="Am")[0])) > 0
    with pytest.raises(mf.SettingsError, match=r"never learned to follow chords.*--init"):
        earlier.generate(bars=2, chords="C")
    mf.train(demo, tmp_path, init=FORMAT_2_RUN, steps=1, batch=1, learning_rate=1e-9)
    tuned = mf.load_model(tmp_path)
    assert tuned.score(demo / "song.mid").bits == pytest.approx(12226.0366, abs=0.05)
    assert tuned.generate(bars=2, chords="C")[0].chords == "C C"


def test_a_range_that_crosses_the_songs_end_appends_bars(model):
    (piece,) = model.fill(LOOP, bars="15-18", tracks="Bass")
    assert len(list_bar_contents(get_track_notes(piece, "Bass", 15, 18))) == 4
    assert not len(get_track_notes(piece, "Keys", 17, 18))


@pytest.mark.parametrize("keep", [None, "rhythm"])
def test_a_rewritten_bass_starts_each_typed_chord_on_its_bass_note(model, keep):
    (piece,) = model.fill(LOOP, bars="5-6", tracks="Bass", chords="Gm7 A7/C#", keep=keep)
    first_pitches = [get_track_notes(piece, "Bass", bar, bar).pitch[0] % 12 for bar in (5, 6)]
    assert first_pitches == [7, 1]


def test_a_part_that_rests_in_the_last_bar_joins_the_closing_chord(model):
    song = make_tokens(
        [(16 * bar, 16, pitch, 0) for bar in range(4) for pitch in (60, 64, 67)]
        + [(16 * bar, 16, 36, 1) for bar in range(3)]
    )
    (piece,) = model.fill(song, bars="3-4", ending=True, key="C major")
    notes = piece.notes()
    last = notes[notes.start_tick >= piece.bars()[3] - piece.ppq // 8]
    assert set(last.channel) == {0, 1}
    assert set(last.pitch % 12) == {0, 4, 7}
