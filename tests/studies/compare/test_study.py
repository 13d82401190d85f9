import shutil
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import midifaithful as mf
from midifaithful.studies.compare import study
from midifaithful.studies.compare.adapters import (
    TOKENIZER_NAME,
    TOKENIZER_SETTINGS,
    Grid,
    create_adapter,
)
from midifaithful.studies.compare.music import Music, extract_music
from midifaithful.studies.compare.scoring import score_music
from midifaithful.studies.compare.worker import Job, iter_outcomes, measure_round_trip

DEMO = files("midifaithful.data") / "demo"
SONG = (DEMO / "song.mid").read_bytes()
needs_miditok = pytest.mark.skipif(not find_spec("miditok"), reason=study.PEERS_MISSING)

# A mock of MidiTok. The length of a file selects how its round trip fails.
FAILING_PEER = """
import os, sys, time
sys.modules["__main__"].TIMEOUT_SECONDS = 0.2
class TokenizerConfig: pass
class Score:
    ticks_per_quarter, tracks = 480, []
    class tempos:
        numpy = lambda: {"time": __import__("numpy").zeros(1), "mspq": 500000}
    dumps_midi = staticmethod(bytes)
    def from_midi(data):
        print("chatter")
        if len(data) == 1: os._exit(139)
        if len(data) == 2: time.sleep(999)
        if len(data) == 3: raise KeyError("Bar_60")
        return Score
class TSD:
    one_token_stream = True
    def __init__(self, config): pass
    preprocess_score = lambda self, score: score
    encode = lambda self, score, **options: type("Sequence", (list,), {"ids": []})()
    decode = lambda self, tokens, programs: Score
"""


def test_scores_match_a_worked_example():
    rows = [(0, 60, 90, 0, 0, 0), (5, 64, 127, 0, 0, 0), (1, 60, 0, 0, 0, 480), (5, 64, 0, 0, 0, 0)]
    rows += [(0, 62, 90, 0, 0, 0), (1, 62, 0, 0, 0, 480), (0, 64, 90, 0, 0, 0), (1, 64, 0, 0, 0, 9)]
    original = mf.Tokens.from_stack(rows, ppq=480)
    decoded = Music(
        notes=np.array([(0, 480.4, 60, 90, 0), (528, 960, 62, 90, 0)]),
        controllers=np.array([(0.0, 64, 127), (480, 64, 1)]),
        bends=np.empty((0, 2)),
        tempos=np.empty((0, 2)),
        texts=[],
    )
    counts = score_music(
        extract_music(original, original.absolute_ticks()), decoded, original.tempo_map()
    )
    assert [counts[key] for key in ("notes", "notes_returned", "notes_exact")] == [3, 2, 1]
    assert (counts["controllers"], counts["controllers_kept"]) == (2, 1)
    assert counts["onset_error_seconds"] == pytest.approx(0.05)


def test_tempo_map_converts_between_ticks_and_seconds():
    song = mf.tokenize(SONG)
    assert song.tempo_map().seconds(song.absolute_ticks()) == pytest.approx(song.seconds())
    assert song.tempo_map().ticks(song.seconds()) == pytest.approx(song.absolute_ticks())


@needs_miditok
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("tokenizer", "setting"),
    [(name, setting) for name, setting in TOKENIZER_SETTINGS if name != TOKENIZER_NAME],
)
def test_a_tuned_peer_keeps_every_note_and_a_default_one_does_not(tokenizer, setting):
    grid = Grid.from_pieces([mf.tokenize(SONG)])
    outcome = measure_round_trip(
        create_adapter(tokenizer, setting, grid, [DEMO / "song.mid"]), SONG
    )
    setting = setting.removesuffix(" + BPE")
    assert outcome["notes_returned"] == outcome["notes"]
    assert (outcome["notes_exact"] == outcome["notes"]) == (setting == "tuned")
    assert (outcome["restoring_bits"] == 0) == (setting == "tuned")
    if setting == "tuned" and tokenizer not in ("Octuple", "CPWord"):
        for kind in ("controllers", "bends", "tempos"):
            assert outcome[f"{kind}_kept"] == outcome[kind] > 0
    if tokenizer == "Octuple":
        assert outcome["positions"] == outcome["notes"]


def test_peer_crash_timeout_or_error_fails_only_one_file(tmp_path, monkeypatch):
    (tmp_path / "miditok.py").write_text(FAILING_PEER)
    (tmp_path / "symusic.py").write_text("from miditok import Score")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for index, data in enumerate([b"1", b"22", b"333", SONG]):
        (tmp_path / str(index)).write_bytes(data)
    outcomes = list(iter_outcomes(Job("TSD", "default", Grid(8, 8, 8), str(tmp_path), 4)))
    causes = [outcome.get("cause") for outcome in outcomes]
    assert causes == [*["it crashed or ran out of time"] * 2, "KeyError: 'Bar_60'", None]
    assert outcomes[-1]["notes_returned"] == 0 < outcomes[-1]["notes"]


def test_missing_miditok_warns_and_measures_only_this_tokenizer(run_mf, tmp_path, monkeypatch):
    monkeypatch.setattr(
        study, "find_spec", lambda name: None if name == "miditok" else find_spec(name)
    )
    shutil.copy(DEMO / "song.mid", tmp_path)
    (tmp_path / "page.mid").write_text("<html>")
    result = run_mf("compare", tmp_path, "--json", "--png", tmp_path / "chart.png")
    assert 'pip install ".[compare]"' in result.err
    lossless, bars, full, _, notes, ids, merged = results = result.json()["results"]
    assert [(row["tokenizer"], row["refused"]) for row in results] == [(TOKENIZER_NAME, 1)] * 7
    assert lossless["refusals"][0]["path"] == "page.mid"
    assert (lossless["identical"], lossless["text_kept"], lossless["bends_kept"]) == (1, 1, 1)
    assert (full["identical"], full["text_kept"], full["restoring_bits_per_note"]) == (0, 0, 0)
    assert (notes["positions_per_note"], notes["controllers_kept"]) == (2, 0)
    assert {row["restoring_bits_per_note"] for row in (bars, ids, merged)} == {0}
    assert merged["positions_per_note"] < ids["positions_per_note"]
    assert 0 < notes["onset_error_ms"] < 1000 / 880
    assert (tmp_path / "chart.png").read_bytes()[1:4] == b"PNG"


def test_dataset_gives_the_same_sample_as_its_source_directory(run_mf, tmp_path, monkeypatch):
    def report_file_sizes(job):
        return (
            {"cause": (Path(job.directory) / str(i)).stat().st_size} for i in range(job.file_count)
        )

    def sample_files(src, seed):
        failures = study.compare(src, files=4, peers=[], seed=seed).results[0].refusals
        return {failure["path"]: failure["cause"] for failure in failures}

    monkeypatch.setattr(study, "iter_outcomes", report_file_sizes)
    run_mf("tokenize", DEMO, "-o", tmp_path / "dataset")
    chosen = sample_files(DEMO, seed=1)
    assert chosen == {name: (DEMO / name).stat().st_size for name in chosen}
    assert len(chosen) == 4
    assert chosen == sample_files(tmp_path / "dataset", seed=1) != sample_files(DEMO, seed=2)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("plain_format1.mid", ("--peers", "REMI,Octopus"), "no peer 'octopus'"),
        ("html_error_page.mid", (), "nothing to compare; html_error_page.mid: not MIDI"),
    ],
)
def test_invalid_input_reports_the_cause(run_mf, cases, name, options, cause):
    result = run_mf("compare", cases / name, *options)
    assert (result.status, result.out) == (1, "")
    assert cause in result.err
