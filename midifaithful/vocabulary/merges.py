"""Byte-pair merges of plain ids. As in `tokenizer.json`, a token has a character for each id."""

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .bpe_encoding import MAX_MERGE_COUNT, WORD_LENGTH, apply_merges, build_rank_table
from .bpe_training import learn_merges
from .table import PLAIN_SIZE, SPECIAL_NAMES

_FIRST_CODE_POINT = 0x100
_ALPHABET = [chr(_FIRST_CODE_POINT + plain_id) for plain_id in range(PLAIN_SIZE)]


class MergeTables(NamedTuple):
    """The arguments of `apply_merges`, and each token's length in plain ids."""

    merges: NDArray[np.int32]
    rank_table: NDArray[np.int32]
    token_lengths: NDArray[np.int64]


class Merges:
    """Pairs of tokens in the order in which they are merged. Each new token takes the next id."""

    def __init__(self, pairs: Iterable[Iterable[str]] = ()) -> None:
        self.pairs = [tuple(pair) for pair in pairs]
        if len(self.pairs) > MAX_MERGE_COUNT:
            raise ValueError(f"it has {len(self.pairs):,} merges; the limit is {MAX_MERGE_COUNT:,}")
        texts = list(dict.fromkeys([*_ALPHABET, *map("".join, self.pairs)]))
        self.tokens = [*SPECIAL_NAMES, *texts[len(SPECIAL_NAMES) :]]
        # `plain_ids` is the concatenation of all tokens, and `end_offsets` has the end of each.
        self.lengths = np.array([len(text) for text in texts])
        self.end_offsets = self.lengths.cumsum()
        code_points = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
        self.plain_ids = code_points.astype(np.int32) - _FIRST_CODE_POINT
        mergeable = set(texts[len(SPECIAL_NAMES) :])
        if not all(len(pair) == 2 and mergeable.issuperset(pair) for pair in self.pairs):
            raise ValueError("a merge refers to a token that does not exist")

    @classmethod
    def learn(cls, pieces: Iterable[NDArray[np.int32]], size: int) -> "Merges":
        """Merge the most frequent pairs in the plain ids of `pieces`, up to `size` tokens."""
        texts = _ALPHABET.copy()
        pairs = []
        for left, right in learn_merges(pieces, size):
            pairs.append((texts[left], texts[right]))
            texts.append(texts[left] + texts[right])
        return cls(pairs)

    def apply(self, plain_ids: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return the merged ids for `plain_ids`, which must contain no special id."""
        if not self.pairs:
            return plain_ids
        return apply_merges(plain_ids, self.tables.merges, self.tables.rank_table)

    def expand(self, ids: NDArray[np.integer]) -> NDArray[np.int32]:
        """Return the plain ids of merged `ids`. This inverts `apply`."""
        if not self.pairs:
            return ids.astype(np.int32)
        lengths = self.lengths[ids]
        shifts = self.end_offsets[ids] - lengths.cumsum()
        return self.plain_ids[np.arange(lengths.sum()) + shifts.repeat(lengths)]

    def format_tokenizer_json(self, added_tokens: Iterable[dict[str, Any]] = ()) -> str:
        """Return the `tokenizer.json` for `tokenizers` and `transformers`, with `added_tokens`."""
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        special_tokens = [
            {"id": token_id, "content": name, "special": True} | flags
            for token_id, name in enumerate(SPECIAL_NAMES)
        ]
        tokenizer = {
            "version": "1.0",
            "added_tokens": [*special_tokens, *added_tokens],
            "model": {"type": "BPE", "vocab": self.map_tokens_to_ids(), "merges": self.pairs},
            "decoder": {"type": "Fuse"},
            "pre_tokenizer": {
                "type": "Split",
                "pattern": {"Regex": f".{{{WORD_LENGTH}}}"},
                "behavior": "Isolated",
                "invert": False,
            },
        }
        return json.dumps(tokenizer, ensure_ascii=False)

    def map_tokens_to_ids(self) -> dict[str, int]:
        """Return the id of each token's text."""
        return {token: token_id for token_id, token in enumerate(self.tokens)}

    @cached_property
    def tables(self) -> MergeTables:
        """The merges as arrays, for kernels."""
        ids = self.map_tokens_to_ids()
        rows = [(ids[left], ids[right], ids[left + right]) for left, right in self.pairs]
        merges = np.array(rows, np.int32).reshape(-1, 3)
        return MergeTables(merges, build_rank_table(merges), self.lengths)
