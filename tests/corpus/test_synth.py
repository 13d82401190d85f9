import itertools
import json
import math
from collections import Counter

import mido
import numpy as np
import pytest

import midifaithful as mf
from midifaithful.corpus.store import open_corpus
from midifaithful.corpus.synth import KINDS, Synthesizer
from midifaithful.corpus.synth.walks import load_patterns
from midifaithful.errors import DatasetError
from midifaithful.tokens.events import NOTE_OFF, NOTE_ON
from midifaithful.tokens.views import apply_view

SCALES = load_patterns("scales", 0, held_out=False)


def list_rotations(steps):
    return frozenset(tuple(steps[i:] + steps[:i]) for i in range(len(steps)))


def list_modes(scale):
    classes = sorted({int(cents / 100 + 0.5) % 12 for cents in scale})
    return list_rotations(np.diff([*classes, 12]).tolist())


def get_pitches(piece):
    return piece.data1[piece.event == NOTE_ON].astype(int)


@pytest.mark.parametrize(
    ("name", "total", "get_family"), [("scales", 44, list_modes), ("rhythms", 31, list_rotations)]
)
@pytest.mark.parametrize("percent", [15, 30])
def test_complete_families_are_held_out_in_the_papers_proportions(name, total, get_family, percent):
    training, held_out_patterns = (
        load_patterns(name, percent, held_out=side) for side in (False, True)
    )
    assert len(training) + len(held_out_patterns) == total
    assert len(held_out_patterns) == round(total * percent / 100)
    assert not set(map(get_family, training)) & set(map(get_family, held_out_patterns))


def test_every_note_of_the_unequal_scales_sounds_within_a_cent(run_mf, tmp_path):
    assert run_mf("synth", "scales", "-o", tmp_path, "--pieces", 300, "--midi").status == 0
    microtonal_scales = set()
    for file in tmp_path.glob("*/*.mid"):
        bend, cents = 0, []
        for message in itertools.chain(*mido.MidiFile(file).tracks):
            if message.type == "pitchwheel":
                bend = message.pitch / 8192 * 200
            elif message.type == "note_on" and message.velocity:
                cents.append(100 * message.note + bend)
        above_tonic = np.array(cents) - cents[0]
        (scale,) = {
            tuple(scale)
            for scale in SCALES
            if np.allclose(above_tonic[: len(scale) + 1], [*scale, 1200], rtol=0, atol=0.02)
        }
        assert np.abs(above_tonic[:, None] % 1200 - scale).min(axis=1).max() < 0.02
        if any(degree % 100 for degree in scale):
            microtonal_scales.add(scale)
    assert len(microtonal_scales) == 5


@pytest.mark.parametrize("kind", KINDS)
def test_long_pieces_stay_on_the_piano_with_the_papers_note_and_rest(kind):
    for piece in Synthesizer(kind, notes=3000).pieces(3):
        notes = apply_view(piece, "notes")
        assert (piece.ppq, piece.tempo_map().tempos[1:].tolist()) == (220, [500_000])
        assert 21 <= notes.data1.min() <= notes.data1.max() <= 108
        assert notes.event.tolist() == [NOTE_ON, NOTE_OFF] * 3000
        assert (notes.tick[1:-1:2] * 80 == notes.tick[2::2] * 140).all()
        lengths = set(notes.tick[1::2].tolist())
        if kind == "scales-extending":
            assert lengths == {140, 280, 560, 1120}
        elif "rhythm" not in kind:
            assert lengths == {140}


@pytest.mark.parametrize("view", ["notes", "full"])
def test_bits_match_brute_force_enumeration(view):
    def iter_tones(scale, tonic, moves):
        for tone_index in itertools.accumulate(moves, initial=0):
            cents = 100 * tonic + 1200 * (tone_index // len(scale)) + scale[tone_index % len(scale)]
            yield int(cents / 100 + 0.5), round(cents, 3) if view == "full" else None

    scales, rhythms = (load_patterns(name, 15, held_out=False) for name in ("scales", "rhythms"))
    choices = itertools.product(scales, range(60, 72), itertools.product((-1, 1), repeat=5))
    melodies = Counter(tuple(iter_tones(*choice)) for choice in choices)
    loops = Counter(tuple((rhythm * 2)[:6]) for rhythm in rhythms)

    synthesizer, code_lengths = Synthesizer("rhythmic-random-scales", notes=6), []
    for piece in synthesizer.pieces(1500):
        bend, melody = 0, []
        for event, data1, data2, *_ in piece.stack().tolist():
            if event == mf.Event.PITCH_BEND:
                bend = (data1 + 128 * data2 - 8192) / 40.96
            elif event == NOTE_ON:
                melody.append((data1, round(100 * data1 + bend, 1) if view == "full" else None))
        loop = tuple(piece.tick[piece.event == NOTE_OFF] / 140)
        probability = melodies[tuple(melody)] / melodies.total() * loops[loop] / loops.total()
        code_lengths.append(synthesizer.bits(piece, view))
        assert code_lengths[-1] == pytest.approx(-math.log2(probability))
    entropy = -sum(
        n / counts.total() * math.log2(n / counts.total())
        for counts in (melodies, loops)
        for n in counts.values()
    )
    assert np.mean(code_lengths) == pytest.approx(
        entropy, abs=4 * np.std(code_lengths) / math.sqrt(len(code_lengths))
    )


@pytest.mark.parametrize("kind", ["scales", "scales-extending"])
def test_octave_run_frequencies_match_their_code_lengths(kind):
    synthesizer = Synthesizer(kind, "test", notes=40)
    pieces = synthesizer.pieces(6000)
    counts = Counter(piece.stack().tobytes() for piece in pieces)
    distinct = {piece.stack().tobytes(): piece for piece in pieces}
    expected = np.array([len(pieces) * 2 ** -synthesizer.bits(distinct[rows]) for rows in counts])
    assert expected.sum() == pytest.approx(len(pieces), rel=0.005)
    chi_square = ((np.array([*counts.values()]) - expected) ** 2 / expected).sum()
    assert chi_square < len(counts) + 4 * math.sqrt(2 * len(counts))


def test_rhythm_only_costs_one_choice_of_rhythm():
    synthesizer = Synthesizer("rhythm-only")
    pieces = synthesizer.pieces(20)
    assert {*np.concatenate([get_pitches(piece) for piece in pieces])} == {60}
    assert synthesizer.entropy_floor(pieces, "notes") == pytest.approx(math.log2(22) / 240)
    with pytest.raises(DatasetError, match="cannot draw"):
        synthesizer.bits(Synthesizer("rhythm-only", "test").pieces(1)[0])


def test_a_set_is_seeded_reports_its_floor_and_decodes_to_its_midi_files(run_mf, tmp_path):
    def run_synth(name, *options):
        arguments = ("random-scales", "-o", tmp_path / name, "--pieces", 20, "--json", *options)
        return run_mf("synth", *arguments).json()

    def read_files(name):
        return {f.name: f.read_bytes() for f in (tmp_path / name).glob("*/*.mid")}

    summary = run_synth("set")
    assert summary["pieces"] == {"train": 12, "validation": 2, "test": 6}
    assert json.loads((tmp_path / "set/manifest.json").read_text())["synthetic"] == summary
    validation = open_corpus(tmp_path / "set").split("validation")
    floor = Synthesizer("random-scales").entropy_floor(validation, "notes")
    assert summary["entropy_floor"]["notes"] == pytest.approx(floor)

    run_synth("same", "--midi")
    run_synth("other", "--midi", "--seed", 1)
    assert run_mf("detokenize", tmp_path / "set", "-o", tmp_path / "back").status == 0
    assert read_files("back") == read_files("same")
    assert len({*read_files("same").values(), *read_files("other").values()}) == 40


def test_invalid_arguments_report_an_error_and_write_nothing(run_mf, tmp_path):
    result = run_mf("synth", "arpeggios", "-o", tmp_path / "set")
    assert (result.status, "random-scales" in result.err) == (1, True)
    (tmp_path / "existing.txt").write_text("existing")
    assert "--force" in run_mf("synth", "scales", "-o", tmp_path, "--midi").err
    assert [file.name for file in tmp_path.iterdir()] == ["existing.txt"]
