import numpy as np
import pytest
from songs import CHANNEL, PITCH, START, make_song, make_tokens

import midifaithful as mf
from midifaithful.analysis.alignment import UNALIGNED, align_from_seeds


def make_piano_score(seed):
    """Return a random melody and the shared arpeggio, on one channel."""
    notes = make_song(seed)
    notes = notes[notes[:, CHANNEL] != 9]
    notes[:, CHANNEL] = 0
    return notes


def make_performance(score, seed):
    """Return `score` a tone higher, with rubato, uneven chords and 3% wrong notes."""
    random = np.random.default_rng(seed)
    notes = score.copy()
    notes[:, START] += 6 * np.sin(notes[:, START] / 20) + random.uniform(0, 0.35, len(notes))
    notes[:, PITCH] += 2 + (random.random(len(notes)) < 0.03)
    return notes


def test_loose_performance_is_found_only_in_its_score():
    scores = [make_piano_score(seed) for seed in range(6)]
    performances = [make_tokens(make_performance(scores[seed], seed)) for seed in range(3)]
    overlaps = mf.find_overlap(performances, [*map(make_tokens, scores)])
    for number, overlap in enumerate(overlaps, 1):
        assert overlap.copied > 0.9
        assert {(match.reference, match.semitones) for match in overlap.matches} == {
            (str(number), 2)
        }
        assert overlap.matches[0].reference_bars == pytest.approx((1, 32), abs=1)


def test_alignment_stops_where_only_the_accompaniment_is_shared():
    score, other = make_piano_score(0), make_piano_score(1)
    spliced = np.vstack((score[score[:, START] < 16 * 24], other[other[:, START] >= 16 * 24]))
    (overlap,) = mf.find_overlap([make_tokens(make_performance(spliced, 0))], [make_tokens(score)])
    assert overlap.copied == pytest.approx(0.75, abs=0.07)


def test_alignment_recovers_known_indexes_from_the_best_seed():
    random = np.random.default_rng(0)
    reference = np.tile(np.arange(20), (15, 1)) + 20 * random.integers(4, size=(15, 20))
    reference = reference.ravel().astype(np.int32)
    # A missing note, and two notes in the opposite order.
    indexes = np.r_[50:100, 101:150, 151, 150, 152:250]
    unrelated = np.full(30, 127, np.int32)
    query = np.concatenate((unrelated, reference[indexes], unrelated))
    spans, matches = align_from_seeds(query, reference, np.array([[40, 0], [40, 60], [40, 299]]))
    assert spans.tolist() == [[30, 30 + len(indexes)]]
    assert matches.tolist() == [UNALIGNED] * 30 + indexes.tolist() + [UNALIGNED] * 30
