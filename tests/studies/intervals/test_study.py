import numpy as np
import pytest
from tunes import make_melody_file, make_tunes, save_melody

from midifaithful.errors import DatasetError
from midifaithful.studies.intervals import fusion
from midifaithful.studies.intervals.folds import (
    flatten_groups,
    group_copies,
    hold_out_fold,
    split_into_folds,
)
from midifaithful.studies.intervals.results import Result, Study
from midifaithful.studies.intervals.study import score_predictor, study_intervals


@pytest.fixture
def melody_directory(tmp_path):
    for number, tune in enumerate(make_tunes(6)):
        save_melody(tmp_path / f"{number}.mid", tune)
    return tmp_path


@pytest.fixture
def two_epochs(monkeypatch):
    monkeypatch.setattr(fusion, "EPOCHS", 2)


def test_transposed_copies_excerpts_and_repeats_share_a_group():
    tune, other = make_tunes(2)
    melodies = [tune, other, tune + 5, tune[3:20] - 2, np.tile(tune, 2), tune[:5], tune.copy()]
    assert [len(group) for group in group_copies(melodies)] == [5, 1, 1]


def test_every_melody_is_tested_once_and_never_trained_on_in_that_fold():
    melodies = make_tunes(13)
    partitions = split_into_folds(
        group_copies([*melodies, *(tune + 1 for tune in melodies)]), 5, seed=0
    )
    tested = 0
    for fold in range(5):
        training, test = (
            [tuple(np.diff(m)) for m in flatten_groups(p)] for p in hold_out_fold(partitions, fold)
        )
        assert len(training) + len(test) == 26
        assert not set(training) & set(test)
        tested += len(test)
    assert tested == 26


def test_score_counts_every_note_from_the_first():
    def predict_geometric(melody):
        return np.tile(0.5 ** np.arange(1, 129), (len(melody), 1))

    assert score_predictor(predict_geometric, [np.array([0, 2]), np.array([3])]).tolist() == [
        1 + 3 + 4,
        1,
        3,
    ]


def test_result_averages_over_notes_and_reports_deviation_over_folds():
    result = Result.from_totals("model", 2, np.array([[10.0, 5, 10], [90, 3, 30]]))
    assert (result.bits, result.accuracy, result.fold_bits) == (2.5, 0.2, [1, 3])
    assert result.bits_sd == pytest.approx(2**0.5)


def test_winning_all_eight_contexts_has_the_exact_wilcoxon_p():
    results = [
        Result(model, context, 3 - gain * context, 0, 0, 0, [])
        for model, gain in (("lstm integer", 0), ("lstm integer late D", 0.01))
        for context in range(2, 10)
    ]
    (comparison,) = Study(1, 1, 1, 2, "lstm", results, results[0]).compare_models()
    assert (comparison.model, comparison.against, comparison.wins) == (
        "lstm integer late D",
        "lstm integer",
        8,
    )
    assert (comparison.gain, comparison.p) == pytest.approx((0.055, 2 / 2**8))


def test_workers_change_no_result():
    serial, parallel = (
        study_intervals(make_tunes(4), contexts=[2], best=True, folds=2, workers=count)
        for count in (1, 2)
    )
    assert [entry.bits for entry in parallel.results] == pytest.approx(
        [entry.bits for entry in serial.results]
    )


def test_two_melodies_of_one_and_two_notes_are_enough(two_epochs, caplog):
    for best in (True, False):
        study = study_intervals([[60], [62, 64]], contexts=[3], best=best)
        assert (study.folds, study.notes) == (2, 3)
        assert all(0 < result.bits < 20 for result in study.results)
    assert "only 2 different melodies" in caplog.text


@pytest.mark.parametrize(
    ("melodies", "message"),
    [
        ([[60, 62]], "there is 1"),
        ([[60], [64]], "all 2 are copies of one"),
        ([[60, 128], [60]], "from 0 to 127"),
        ([[], [60]], "one or more pitches"),
    ],
)
def test_invalid_melodies_are_rejected(melodies, message):
    with pytest.raises(DatasetError, match=message):
        study_intervals(melodies)


def test_command_reports_the_three_tables_and_plots_them(run_mf, melody_directory, two_epochs):
    make_melody_file([(0, 500, 60), (0, 500, 64)]).save(melody_directory / "chord.mid")
    options = (
        "study",
        "intervals",
        melody_directory,
        "--context",
        "4,2",
        "--folds",
        2,
        "--cell",
        "gru",
    )
    report = run_mf(*options, "--json", "--png", melody_directory / "plot.png").json()
    assert (report["melodies"], report["notes"]) == (6, 144)
    assert len({(entry["model"], entry["context"]) for entry in report["results"]}) == 11 * 2
    assert all(entry["bits"] > 0 and 0 <= entry["accuracy"] <= 1 for entry in report["results"])
    assert len(report["wilcoxon"]) == 16
    assert [entry["path"] for entry in report["skipped"]] == ["chord.mid"]
    assert (melody_directory / "plot.png").read_bytes().startswith(b"\x89PNG")

    printed = run_mf(*options)
    assert all(f"{entry['bits']:.3f} ±" in printed.out for entry in report["results"])
    assert "gru integer late D+DR" in printed.out
    assert "chord.mid: is polyphonic" in printed.err


def test_best_flag_runs_only_the_best_model_and_baselines(run_mf, melody_directory, two_epochs):
    options = "--best", "--context", 3, "--folds", 2, "--json"
    report = run_mf("study", "intervals", melody_directory, *options).json()
    rows = [(entry["model"], entry["context"]) for entry in report["results"]]
    assert rows == [("best", None), ("lstm one-hot", 3), ("n-gram", 3)]
    assert report["best_ngram"]["bits"] <= report["results"][-1]["bits"]


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--context", "1", "2 to 32 notes"),
        ("--context", "two", "give numbers"),
        ("--cell", "cnn", "choose from lstm, gru, rnn"),
        ("--png", __file__, "already exists"),
    ],
)
def test_invalid_option_is_rejected_before_reading(run_mf, option, value, message):
    result = run_mf("study", "intervals", "missing", option, value)
    assert result.status != 0
    assert message in result.err
