import pytest
from corpus_pieces import encode_tracks, make_band, write_tree

from midifaithful.corpus.store import open_corpus
from midifaithful.studies import ticks


def test_study_reports_bits_floor_and_paper_values_and_resumes(tmp_path, run_mf, monkeypatch):
    model_size = {"layers": 1, "width": 16}
    train = ticks.train
    monkeypatch.setattr(
        ticks, "train", lambda *paths, **options: train(*paths, **options, **model_size)
    )
    monkeypatch.setattr(ticks, "_SCORED_EVENTS", 4000)
    command = ["study", "ticks", "-o", tmp_path, "--events", 1024, "--kinds", "rhythm-only"]
    command += ["--heads", "contin,bitwise", "--activations", "abs"]
    contin, bitwise = run_mf(*command, "--json").json()["results"]
    assert (contin["paper_bits"], contin["paper_bitwise_mean"]) == (2.951, None)
    assert (bitwise["paper_bits"], bitwise["paper_bitwise_mean"]) == (None, 0.096)
    for result in (contin, bitwise):
        assert result["bits"] == pytest.approx(sum(result["fields"].values()))
        assert min(result["bits"], result["test_bits"]) > result["entropy_floor"] > 0

    monkeypatch.setattr(ticks, "train", None)
    assert f"{contin['bits']:.3f}" in run_mf(*command).out


def test_unknown_head_is_rejected_before_training(tmp_path, run_mf):
    result = run_mf("study", "ticks", "-o", tmp_path, "--heads", "contin,bitwize")
    assert "choose from" in result.err
    assert not any(tmp_path.iterdir())


def test_results_are_cached_by_content_not_path(tmp_path, monkeypatch):
    def score_pitch_sum(source, run, options):
        total = sum(int(piece.data1.sum()) for piece in open_corpus(source).split("train"))
        trained.append(total)
        return {"bits": total, "fields": None, "entropy_floor": None, "test_bits": None}

    def run_study(name, key):
        files = {
            "train/a.mid": encode_tracks(make_band(0), key),
            "validation/b.mid": encode_tracks(make_band(1)),
        }
        source = write_tree(tmp_path / name, files)
        options = {"kinds": [], "heads": ["contin"], "activations": ["abs"]}
        return ticks.study_ticks(tmp_path / "work", source, **options)[0]

    trained = []
    monkeypatch.setattr(ticks, "_train_and_score", score_pitch_sum)
    first, changed, moved = (
        run_study("maestro", 0),
        run_study("maestro", 2),
        run_study("elsewhere", 0),
    )
    assert [first["bits"], changed["bits"]] == trained
    assert (moved["bits"], first["paper_bits"]) == (first["bits"], None)


def test_maestro_is_detected_by_content(corpora, tmp_path):
    (tmp_path / "piano.zip").symlink_to(corpora / "maestro-v3.0.0-midi.zip")
    assert ticks._identify_corpus(tmp_path / "piano.zip").paper_name == "maestro"
