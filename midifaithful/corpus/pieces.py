"""Mapping a function over the pieces of any source, without building a dataset."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from ..codec.encode import tokenize
from ..errors import DatasetError, MidiError
from ..io.progress import ProgressCallback
from ..tokens.piece import Tokens
from .parallel import map_parallel
from .paths import Sources
from .sources.batches import get_batch_lock, make_batches
from .sources.files import open_source
from .store import is_stored, open_pieces
from .store.shards import read_records

_log = logging.getLogger(__name__)


def map_pieces[Result](
    function: Callable[[str, Tokens], Result],
    src: Any,
    split: str | None = None,
    report: ProgressCallback | None = None,
) -> Iterator[Result]:
    """Yield `function(path, tokens)` for each piece of `src`, or of its `split`, in order.

    `src` is anything that `open_corpus` accepts, or a list of `Tokens`, whose paths are "1", "2"
    and so on. Except for such a list, `function` is called from several threads.
    """

    def map_shard(shard: Path) -> list[Result]:
        return [function(record.path, record.tokens) for record in read_records(shard)]

    if isinstance(src, list) and src and all(isinstance(piece, Tokens) for piece in src):
        yield from (function(str(number), piece) for number, piece in enumerate(src, 1))
    elif split or is_stored(src):
        corpus = open_pieces(src)
        shards = corpus.split(split).shards if split else corpus.list_shards()
        yield from chain.from_iterable(map_parallel(map_shard, shards, report))
    else:
        yield from _map_files(function, src, report)


def _map_files[Result](
    function: Callable[[str, Tokens], Result], src: Sources, report: ProgressCallback | None
) -> Iterator[Result]:
    """Map `function` over MIDI files. Unreadable files are logged; it is an error if all are."""

    def map_batch(names: list[str]) -> list[Result]:
        results = []
        with get_batch_lock(source, names):
            for name in names:
                try:
                    results.append(function(name, tokenize(source.read(name), name=name)))
                except MidiError as error:
                    source.skip_file(name, error)
        return results

    with open_source(src) as source:
        result_count = 0
        for results in map_parallel(map_batch, make_batches(source, source.names), report):
            result_count += len(results)
            yield from results
        if source.skipped:
            example = "{}: {}".format(*min(source.skipped))
            if not result_count:
                raise DatasetError(f"{source.path}: no file can be read as MIDI; {example}")
            _log.warning(f"{source.path}: {len(source.skipped):,} skipped, such as {example}")
