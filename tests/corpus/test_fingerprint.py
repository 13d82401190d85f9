import io

import numpy as np
import pretty_midi
import pytest
from corpus_pieces import (
    COPY_OPTIONS,
    encode_tracks,
    make_band,
    make_groove,
    make_loop,
    make_rhythm,
    make_tune,
)

import midifaithful as mf
from midifaithful.corpus.fingerprint import (
    FINGERPRINT_DTYPE,
    are_copies,
    cluster_copies,
    fingerprint,
    parse_fingerprints,
)
from midifaithful.corpus.sources.files import open_source
from midifaithful.errors import DatasetError
from midifaithful.tokens.row_columns import DELTA_TICKS

PIECE_FACTORIES = [make_band, make_groove, make_tune, make_loop, make_rhythm]


def fingerprint_tracks(tracks, **options):
    return fingerprint(mf.tokenize(encode_tracks(tracks, **options)))


def retime_piece(tokens, times):
    rows = tokens.stack()[np.argsort(times, kind="stable")]
    rows[:, DELTA_TICKS] = np.diff(np.sort(times).round(), prepend=0)
    return mf.Tokens.from_stack(rows)


@pytest.mark.parametrize("make_piece", PIECE_FACTORIES)
def test_each_transformed_copy_matches_only_its_original(make_piece):
    originals = [fingerprint_tracks(make_piece(seed)) for seed in range(4)]
    for seed, original in enumerate(originals):
        copies = [
            fingerprint_tracks(make_piece(seed), **options) for options in COPY_OPTIONS.values()
        ]
        assert all(are_copies([copy], [original])[0] for copy in copies)
        assert not are_copies(copies, originals[:seed] + originals[seed + 1 :]).any()


@pytest.mark.parametrize("make_piece", PIECE_FACTORIES)
def test_pieces_with_equal_pitch_histograms_are_distinct(make_piece):
    fingerprints = parse_fingerprints(fingerprint_tracks(make_piece(seed)) for seed in range(100))
    assert len(set(cluster_copies(fingerprints))) >= 98
    assert len(set(fingerprints["split_hash"] % 10)) >= 7


def test_distinctive_piece_matches_after_rubato_and_jitter_but_not_reversal():
    piece = mf.tokenize(encode_tracks(make_band(0)))
    times = piece.absolute_ticks()
    jitter = np.random.default_rng(0).integers(0, 12, len(times))
    versions = [times**1.2, times + jitter, times[-1] - times]
    is_copy = are_copies(
        [fingerprint(retime_piece(piece, t)) for t in versions], [fingerprint(piece)]
    )
    assert is_copy.tolist() == [True, True, False]


@pytest.mark.parametrize("seed", range(12))
def test_copy_matches_without_the_notes_that_pretty_midi_drops(seed):
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(60):  # Some notes have zero length, and some no note-off.
        pitch, length = random.choice([36, 38, 42]), random.choice([0, 40, 80, 80])
        rows += (0, pitch, 80, 9, 128, random.choice([0, 60, 120])), (1, pitch, 0, 9, 128, length)
    rows += [(0, 36, 80, 9, 128, 10)] * 2
    data = mf.detokenize(mf.Tokens.from_stack(rows))
    piece, copy = mf.tokenize(data), mf.from_pretty_midi(pretty_midi.PrettyMIDI(io.BytesIO(data)))
    assert (copy.event == 0).sum() < (piece.event == 0).sum()
    # The last is a copy that kept every note. Only the original links it to the first.
    fingerprints = [fingerprint(copy), fingerprint_tracks(make_groove(seed)), fingerprint(piece)]
    fingerprints.append(fingerprint(piece)[: FINGERPRINT_DTYPE.itemsize])
    groups = cluster_copies(parse_fingerprints(fingerprints)).tolist()
    assert groups[0] == groups[2] == groups[3] != groups[1]


def test_pieces_without_notes_are_distinguished_by_their_messages():
    pedal, volume, nothing = (
        fingerprint(mf.Tokens.from_stack(rows))
        for rows in ([[5, 64, 127, 0, 0, 0]], [[5, 7, 100, 0, 0, 0]], [])
    )
    assert are_copies([pedal, volume, nothing], [pedal]).tolist() == [True, False, False]


@pytest.mark.parametrize("spread", [3, 20, 40, 90])
def test_clusters_match_brute_force_comparison(spread):
    random = np.random.default_rng(spread)
    fingerprints = np.zeros(300, FINGERPRINT_DTYPE)
    fingerprints["split_hash"] = 1
    fingerprints["key"] = random.choice([1, 1, 1, 2, 3], 300)
    fingerprints["low"][:, :2] = random.integers(0, spread, (300, 2)) * 500
    fingerprints["high"] = fingerprints["low"] + random.integers(0, 2500, (300, 1))
    low, high = fingerprints["low"], fingerprints["high"]
    linked = ((low[:, None] <= high) & (low <= high[:, None])).all(axis=2)
    linked &= fingerprints["key"][:, None] == fingerprints["key"]
    for _ in range(9):
        linked = linked.astype(np.float32) @ linked > 0
    groups = cluster_copies(fingerprints)
    assert np.array_equal(groups[:, None] == groups, linked)


def test_empty_lists_have_no_copies_and_damaged_ones_are_rejected():
    assert are_copies([fingerprint_tracks(make_tune(0))], []).tolist() == [False]
    assert are_copies([], []).tolist() == []
    with pytest.raises(DatasetError, match="damaged"):
        are_copies([b"short"], [])


@pytest.mark.parametrize("name", ["groove", "symbtr", "freedoom"])
def test_real_pieces_match_at_a_fifth_of_their_resolution(corpora, name):
    with open_source(corpora / name) as source:
        pieces = [mf.tokenize(source.read(name)) for name in source.names]
    originals = [fingerprint(piece) for piece in pieces]
    copies = [fingerprint(retime_piece(piece, piece.absolute_ticks() / 5)) for piece in pieces]
    assert all(are_copies([a], [b])[0] for a, b in zip(originals, copies, strict=True))
    assert len(set(cluster_copies(parse_fingerprints(originals)))) > 0.9 * len(pieces)
