"""Byte-pair merges against a brute-force reference and against `tokenizers`."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from tokenizers import Tokenizer

from midifaithful.vocabulary.bpe_training import MAX_TOKEN_LENGTH, learn_merges
from midifaithful.vocabulary.merges import Merges
from midifaithful.vocabulary.table import PLAIN_SIZE


def make_sequences(seed):
    """Return plain ids with runs, repeated motifs and noise, and some very short sequences."""
    rng = np.random.default_rng(seed)
    alphabet = rng.choice(np.arange(3, PLAIN_SIZE, dtype=np.int32), 2 + 8 * seed)
    noise = rng.choice(alphabet, 1100)
    runs = noise[:60].repeat(rng.integers(1, 12, 60))
    return [noise, runs, np.tile(noise[:7], 80), noise[:1].repeat(99), noise[:0], noise[:1]]


def replace_pair(tokens, pair, new_token):
    result = []
    for token in tokens:
        if result and (result[-1], token) == pair:
            result[-1] = new_token
        else:
            result.append(token)
    return result


def count_mergeable_pairs(sequences, lengths):
    pairs = (pair for tokens in sequences for pair in pairwise(tokens))
    return Counter((a, b) for a, b in pairs if lengths[a] + lengths[b] <= MAX_TOKEN_LENGTH)


@pytest.mark.parametrize("seed", range(5))
def test_each_merge_is_a_most_frequent_pair_until_none_repeats(seed):
    merges = learn_merges(make_sequences(seed), PLAIN_SIZE + 2000)
    sequences = [sequence.tolist() for sequence in make_sequences(seed)]
    lengths = [1] * PLAIN_SIZE
    for new_token, pair in enumerate(merges, PLAIN_SIZE):
        counts = count_mergeable_pairs(sequences, lengths)
        assert counts[pair] == max(counts.values()) >= 2
        sequences = [replace_pair(tokens, pair, new_token) for tokens in sequences]
        lengths.append(lengths[pair[0]] + lengths[pair[1]])
    assert max(count_mergeable_pairs(sequences, lengths).values()) == 1


def test_learning_stops_at_the_requested_size_and_accepts_no_data():
    assert len(Merges.learn(make_sequences(1), PLAIN_SIZE + 30).tokens) == PLAIN_SIZE + 30
    assert Merges.learn([], PLAIN_SIZE + 30).pairs == []


@pytest.mark.parametrize("seed", range(5))
def test_merged_ids_equal_those_of_tokenizers(seed):
    sequences = make_sequences(seed)
    learned = Merges.learn(sequences, PLAIN_SIZE + 2000)
    # A file may also list merges out of order, repeat them, or give one token two merges.
    token = learned.tokens[sequences[0][0]]
    pairs = [*learned.pairs, *learned.pairs[:9], (token, token), (token * 2, token)]
    pairs.append((token, token * 2))
    shuffled = Merges(pairs[index] for index in np.random.default_rng(seed).permutation(len(pairs)))
    for merges in (learned, shuffled):
        tokenizer = Tokenizer.from_str(merges.format_tokenizer_json())
        for plain_ids in (*sequences, np.concatenate(sequences)[::-1].copy()):
            text = "".join(merges.tokens[plain_id] for plain_id in plain_ids)
            assert merges.apply(plain_ids).tolist() == tokenizer.encode(text).ids
