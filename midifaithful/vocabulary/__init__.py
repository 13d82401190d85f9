"""`Vocabulary`: a lossless encoding of rows as flat ids, for any language model."""

import json
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..codec.token_files import load_piece
from ..errors import DatasetError, SettingsError, TokenError
from ..io.output_directories import check_replaceable, contains_text, create_output_directory
from ..io.output_files import StrPath
from ..io.validation import format_value, matches_schema, validate_integer
from ..tokens.columns import validate_columns
from ..tokens.events import END
from ..tokens.piece import Tokens, validate_ppq
from ..tokens.repairs import make_playable
from ..tokens.timed import convert_from_timed_rows, convert_to_timed_rows
from .bpe_training import MAX_SIZE
from .merges import Merges
from .plain import create_context, decode_ids, encode_rows, should_use_grid
from .table import PAD, PLAIN_SIZE, SPECIAL_NAMES, START, STOP, get_plain_id_name

FORMAT_VERSION = 1
IGNORED_LABEL = -100
"""The value of `labels` for which transformers computes no loss."""
TOKENIZER_FILENAME = "tokenizer.json"
CONFIG_FILENAME = "tokenizer_config.json"
FILENAMES = TOKENIZER_FILENAME, CONFIG_FILENAME
_VERSION_KEY = "midifaithful_vocabulary"

# The sample that merges are learned from. A larger one is slower, and gives no shorter sequences.
_TARGET_SAMPLE_ROWS = 3_000_000
_MAX_SAMPLE_IDS = 12_000_000
_MIN_EXCERPT_ROWS = 1000
_MAX_EXCERPT_ROWS = 20_000


class Vocabulary:
    """The plain ids, which are the same for every corpus, and any BPE merges of them."""

    pad_id = PAD
    start_id = START
    end_id = STOP
    added_tokens: tuple[dict[str, Any], ...] = ()
    """The `tokenizer.json` entries from `add_tokens` in transformers. They have the highest ids."""

    def __init__(self) -> None:
        self.merges = Merges()

    @classmethod
    def train(cls, pieces: Any, *, size: int = 16_000) -> "Vocabulary":
        """Learn merges up to `size` ids from a split, a list of `Tokens`, or a corpus.

        Of a corpus, only the training split is used.
        """
        size = validate_integer("size", size, PLAIN_SIZE, MAX_SIZE)
        is_list = isinstance(pieces, Sequence) and all(isinstance(p, Tokens) for p in pieces[:1])
        is_split = hasattr(pieces, "lengths")
        if not is_list and not is_split:
            from ..corpus.store import open_corpus

            pieces = open_corpus(pieces).training_split()
        vocabulary = cls()
        vocabulary.merges = Merges.learn(_sample_excerpts(pieces), size)
        return vocabulary

    def encode(self, tokens: Tokens | StrPath | bytes) -> NDArray[np.int64]:
        """Return the ids of a piece, including `start_id` and `end_id`."""
        plain_ids, _ = encode_plain_ids(load_piece(tokens))
        return np.concatenate(([START], self.merges.apply(plain_ids), [STOP]), dtype=np.int64)

    def decode(self, ids: ArrayLike, *, repair: bool = False) -> Tokens:
        """Return the rows of any `ids`.

        Added tokens, `IGNORED_LABEL` and ids that are invalid in their context are skipped.
        `repair` ends every note and lifts every pedal, as generated ids and windows require.
        """
        id_array = self._validate_ids(ids)
        plain_ids = self.merges.expand(id_array[id_array < len(self.merges.tokens)])
        messages, delta_ticks, ppq = decode_ids(plain_ids, create_context())
        event, data1, data2, channel, instrument = messages.copy()
        tokens = Tokens(event, data1, data2, channel, instrument, delta_ticks.copy(), ppq)
        if repair:
            rows = convert_from_timed_rows(convert_to_timed_rows(tokens)[event != END], ppq).stack()
            return Tokens.from_stack(make_playable(rows, ppq, len(rows)), ppq)
        return tokens

    def name(self, token_id: int) -> str:
        """Return a description of `token_id`, such as "note on C4"."""
        id_array = self._validate_ids([token_id])
        if token_id == IGNORED_LABEL:
            return "ignored label"
        first_added_id = len(self.merges.tokens)
        if token_id >= first_added_id:
            return self.added_tokens[token_id - first_added_id]["content"]
        return ", ".join(map(get_plain_id_name, self.merges.expand(id_array).tolist()))

    def logits_processor(self) -> Any:
        """Return a logits processor for `model.generate` that allows only well-formed rows."""
        from ..generation.id_constraints import WellFormedRowsLogitsProcessor

        return WellFormedRowsLogitsProcessor(self)

    def format_files(self) -> dict[str, str]:
        """Return the text of each file that `save` writes, by filename."""
        config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            _VERSION_KEY: FORMAT_VERSION,
            "pad_token": SPECIAL_NAMES[PAD],
            "bos_token": SPECIAL_NAMES[START],
            "eos_token": SPECIAL_NAMES[STOP],
            "model_input_names": ["input_ids", "attention_mask"],
        }
        return {
            TOKENIZER_FILENAME: self.merges.format_tokenizer_json(self.added_tokens),
            CONFIG_FILENAME: json.dumps(config, indent=1),
        }

    def save(self, folder: StrPath, *, force: bool = False) -> None:
        """Write two files to the directory `folder`, for `load` and `transformers.AutoTokenizer`.

        Other files there are kept. Replacing a different vocabulary requires `force`.
        """
        contents = {name: text.encode() for name, text in self.format_files().items()}
        paths = [Path(folder, name) for name in FILENAMES]
        if all(path.is_file() and path.read_bytes() == contents[path.name] for path in paths):
            return
        replaces_nothing = not any(path.exists() for path in paths)
        with create_output_directory(folder, force=force or replaces_nothing) as staging:
            check_replaceable(paths, find_saved_files(folder))
            for name, content in contents.items():
                (staging / name).write_bytes(content)

    @classmethod
    def load(cls, folder: StrPath) -> "Vocabulary":
        """Load the vocabulary in the directory `folder`, which may be a dataset of ids."""
        vocabulary = cls()
        try:
            config = json.loads(Path(folder, CONFIG_FILENAME).read_bytes())
            tokenizer = json.loads(Path(folder, TOKENIZER_FILENAME).read_bytes())
            if not matches_schema(config, {_VERSION_KEY: int}):
                raise ValueError(f"{CONFIG_FILENAME} has no {_VERSION_KEY} version")
            if (version := config[_VERSION_KEY]) > FORMAT_VERSION:
                raise ValueError(f"its format version is {version}; upgrade midifaithful")
            vocabulary.merges = Merges(tokenizer["model"]["merges"])
            token_ids = vocabulary.merges.map_tokens_to_ids()
            if tokenizer["model"]["vocab"] != token_ids or vocabulary.merges.plain_ids.min() < 0:
                raise ValueError("its ids do not match its merges")
            vocabulary.added_tokens = _read_added_tokens(tokenizer["added_tokens"], len(token_ids))
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DatasetError(f"{folder}: contains no valid vocabulary: {cause}") from error
        return vocabulary

    def _validate_ids(self, ids: Any) -> NDArray[np.integer]:
        """Return `ids` of shape (N,) or (1, N) as a vector without `IGNORED_LABEL`, or raise."""
        try:
            array = np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids)
        except ValueError:  # A ragged list.
            array = None
        if array is not None and array.ndim == 2 and len(array) == 1:
            array = array[0]
        if array is None or array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
            raise SettingsError(f"ids is {format_value(ids)}; it must be one sequence of integers")
        array = array[array != IGNORED_LABEL]
        if len(array) and not 0 <= array.min() <= array.max() < len(self):
            invalid_id = array[(array < 0) | (array >= len(self))][0]
            raise TokenError(f"id {invalid_id} is outside the range 0 to {len(self) - 1}")
        return array.astype(np.int64, copy=False)

    def __len__(self) -> int:
        return len(self.merges.tokens) + len(self.added_tokens)

    def __repr__(self) -> str:
        merged_count = len(self.merges.tokens) - PLAIN_SIZE
        return f"<Vocabulary: {len(self):,} ids, {merged_count:,} of them merged>"


def encode_plain_ids(tokens: Tokens) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Validate `tokens`, and return the ids and row offsets of `encode_rows`."""
    columns = validate_columns(tokens.columns())
    ppq = validate_ppq(tokens.ppq)
    return encode_rows(columns, ppq, 0, should_use_grid(columns, ppq, 0), create_context())


def find_saved_files(directory: StrPath) -> list[Path]:
    """Return the paths of the vocabulary files in `directory`, if mf wrote them."""
    if not contains_text(Path(directory, CONFIG_FILENAME), _VERSION_KEY.encode()):
        return []
    return [Path(directory, name) for name in FILENAMES if Path(directory, name).exists()]


def _read_added_tokens(entries: list[dict[str, Any]], first_id: int) -> tuple[dict[str, Any], ...]:
    """Return the `entries` with ids from `first_id` on. Raise `ValueError` if an id is missing."""
    added = sorted((entry for entry in entries if entry["id"] >= first_id), key=itemgetter("id"))
    for expected_id, entry in enumerate(added, first_id):
        if entry["id"] != expected_id or not isinstance(entry["content"], str):
            raise ValueError(f"its added_tokens have no valid entry for id {expected_id}")
    return tuple(added)


def _sample_excerpts(pieces: Any) -> Iterator[NDArray[np.int32]]:
    """Yield the plain ids of one random excerpt of each of `pieces`, up to `_MAX_SAMPLE_IDS`."""
    rng = np.random.default_rng(0)
    rows_per_piece = _TARGET_SAMPLE_ROWS // max(len(pieces), 1)
    excerpt_rows = min(max(rows_per_piece, _MIN_EXCERPT_ROWS), _MAX_EXCERPT_ROWS)
    id_count = 0
    for index in rng.permutation(len(pieces)).tolist():
        ids, row_offsets = encode_plain_ids(pieces[index])
        row_count = len(row_offsets) - 1
        # Clamping a wider range keeps the first and last rows from being undersampled.
        first_row = int(rng.integers(1 - excerpt_rows, row_count + 1))
        first_row = max(min(first_row, row_count - excerpt_rows), 0)
        start = row_offsets[first_row] if first_row else 0  # Offset 0 includes the PPQ ids.
        stop = row_offsets[min(first_row + excerpt_rows, row_count)]
        yield ids[start:stop]
        id_count += stop - start
        if id_count > _MAX_SAMPLE_IDS:
            return
