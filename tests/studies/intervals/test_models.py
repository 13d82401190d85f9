from functools import cache

import numpy as np
import pytest
import torch
from tunes import make_tunes

from midifaithful.model.relations import ABSENT, UNITS
from midifaithful.studies.intervals import best
from midifaithful.studies.intervals.best import BestModel, find_tonic
from midifaithful.studies.intervals.fusion import (
    CELLS,
    FusionModel,
    Variant,
    fit_fusion,
    make_windows,
)
from midifaithful.studies.intervals.ngram import NGram
from midifaithful.studies.intervals.repeats import CONTEXTS, ContinuationCounts
from midifaithful.studies.intervals.results import list_paper_tables
from midifaithful.studies.intervals.study import score_predictor

TRAINING = [[tune] for tune in make_tunes(40)]
TEST_MELODIES = make_tunes(20, seed=1)
VARIANTS = {
    str(variant): variant
    for cell in CELLS
    for columns in list_paper_tables(cell).values()
    for variant in columns
    if cell == "lstm" or variant.fusion == "mid"
}


def make_untrained_model(variant, context=5):
    torch.manual_seed(0)
    return FusionModel(variant, context, torch.arange(55, 80))


@cache
def get_predictor(name):
    if name in VARIANTS:
        return make_untrained_model(VARIANTS[name]).predict
    return BestModel(TRAINING) if name == "best" else NGram(TRAINING, 3)


def compute_bits_per_note(predict, melodies):
    total, _, notes = score_predictor(predict, melodies)
    return total / notes


@pytest.mark.parametrize("name", ["best", "n-gram", *VARIANTS])
def test_no_prediction_depends_on_its_note_or_a_later_one(name):
    predict, melody, rng = get_predictor(name), TEST_MELODIES[0], np.random.default_rng(0)
    rows = predict(melody)
    for target in range(len(melody)):
        changed = melody.copy()
        changed[target:] = (melody[target:] + rng.integers(1, 6, len(melody) - target)) % 128
        other = predict(changed)
        np.testing.assert_array_equal(other[: target + 1], rows[: target + 1])
        assert target > 0 or (other[1:] != rows[1:]).any()
        np.testing.assert_allclose(predict(melody[: target + 1]), rows[: target + 1], atol=1e-5)


@pytest.mark.parametrize("name", ["best", "n-gram", *VARIANTS])
@pytest.mark.parametrize("melody", [TEST_MELODIES[0], [60], [0, 127, 0, 1, 126], [127, 127, 3]])
def test_pitch_probabilities_are_positive_and_sum_to_one(name, melody):
    rows = get_predictor(name)(np.array(melody))
    assert rows.shape == (len(melody), 128)
    assert (rows > 0).all()
    np.testing.assert_allclose(rows.sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize("units", UNITS)
def test_interval_distributions_of_integer_pitches_ignore_transposition(units):
    model = make_untrained_model(Variant("integer", "late", units))
    original = model.interval_distributions(make_windows(TEST_MELODIES, 5)[:, :-1])
    for shift in (-40, -1, 7, 30):
        contexts = make_windows([melody + shift for melody in TEST_MELODIES], 5)[:, :-1]
        assert torch.equal(model.interval_distributions(contexts), original)
    assert not torch.equal(original[10], original[11])


def test_late_fusion_is_the_papers_formula():
    model, context = (
        make_untrained_model(Variant("integer", "late"), 3),
        torch.tensor([[ABSENT, 120, 110]]),
    )
    intervals = model.interval_distributions(context)[0]
    related = torch.zeros(128)
    for note, anchor in ((1, 120), (2, 110)):
        for pitch in range(anchor - 24, min(anchor + 25, 128)):
            related[pitch] += intervals[note, pitch - anchor + 24]
    fused = model(context)[0]
    model.fusion = None
    torch.testing.assert_close(fused, (related / related.sum() + model(context)[0]) / 2)


def test_late_fusion_generalizes_an_interval_pattern_to_unseen_keys():
    def make_zigzag(start):
        return start + np.tile([3, -2], 10).cumsum()

    training = [[make_zigzag(start)] for start in range(40, 50)]
    plain, late = (fit_fusion(training, Variant("integer", fusion), 3) for fusion in (None, "late"))
    assert (
        compute_bits_per_note(late.predict, [make_zigzag(90)])
        < 2
        < 6
        < compute_bits_per_note(plain.predict, [make_zigzag(90)])
    )


def test_ngram_matches_a_worked_kneser_ney_example():
    # Bigrams: start-60, 60-62 twice, 62-60. With a count added to each of n1 to n4 they give
    # n = 3, 2, 1, 1, so D1 = 3/7 and D2 = 2 - 3 (3/7) (1/2) = 19/14.
    # 60 follows two kinds of context and 62 one: n = 2, 2, 1, 1, so D1 = 1/3 and D2 = 3/2.
    unigram = (1 - 1 / 3) / 3 + (1 / 3 + 3 / 2) / 3 / 128
    rows = NGram([[np.array([60, 62, 60, 62])]], 1)(np.array([60, 62]))
    assert rows[1, 62] == pytest.approx((2 - 19 / 14) / 2 + 19 / 14 / 2 * unigram)


def test_models_come_near_the_entropy_of_random_pitches_and_never_under_it():
    melodies = list(np.random.default_rng(0).integers(60, 64, (100, 40)))
    training, test = [[melody] for melody in melodies[:60]], melodies[60:]
    lstm = fit_fusion(training, Variant("one-hot"), 2).predict
    for predict in (NGram(training, 2), lstm, BestModel(training)):
        assert 1.99 < compute_bits_per_note(predict, test) < 2.1


def test_best_model_beats_the_ngram_on_tunes_that_repeat_in_any_key():
    ngram = min(
        compute_bits_per_note(NGram(TRAINING, context), TEST_MELODIES) for context in range(1, 6)
    )
    assert compute_bits_per_note(get_predictor("best"), TEST_MELODIES) < ngram - 1
    assert (
        compute_bits_per_note(get_predictor("best"), [melody + 25 for melody in TEST_MELODIES])
        < ngram
    )


def test_best_model_splits_a_long_melody_into_chunks():
    melody = np.concatenate(TEST_MELODIES)
    rows, start = get_predictor("best")(melody), best.CHUNK_NOTE_COUNT
    assert len(rows) == len(melody) > start
    np.testing.assert_array_equal(rows[start:], get_predictor("best")(melody[start:]))


def test_tonic_moves_with_the_melody():
    twinkle = np.array([60, 60, 67, 67, 69, 69, 67, 65, 65, 64, 64, 62, 62, 60])
    assert [find_tonic(twinkle + shift) for shift in (0, 5, -13)] == [60, 65, 47]


def test_continuation_counts_match_brute_force():
    melodies = list(np.random.default_rng(0).integers(0, 2, (30, 20)))
    query = melodies.pop()
    counts = (
        ContinuationCounts(melodies, 2)
        .get_counts(query)
        .toarray()
        .reshape(len(query), len(CONTEXTS), 2)
    )

    def get_context(melody, note_index, length):
        return melody[max(0, note_index - length) : note_index].tolist()

    for note_index in range(len(query)):
        for index, length in enumerate(CONTEXTS):
            following = [
                melody[position]
                for melody in melodies
                for position in range(len(melody))
                if get_context(melody, position, length) == get_context(query, note_index, length)
            ]
            assert counts[note_index, index].tolist() == [following.count(0), following.count(1)]
