"""Verification that files survive a round trip through tokens byte for byte."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..codec.decode import detokenize
from ..codec.encode import tokenize
from ..errors import MidiError, TokenError
from ..io.progress import ProgressCallback
from .parallel import map_parallel
from .paths import Sources
from .sources.batches import get_batch_lock, make_batches
from .sources.files import open_source
from .sources.source import Skipped, Source
from .store import is_stored, open_corpus
from .store.decoding import decode_record
from .store.shards import read_records


@dataclass
class Verification:
    """The results of round trips. Each file is identical, refused (unreadable) or different."""

    identical_count: int = 0
    repaired_count: int = 0
    """The number of readable files that violate the MIDI standard."""
    refused: list[Skipped] = field(default_factory=list)
    different: list[Skipped] = field(default_factory=list)

    @property
    def file_count(self) -> int:
        """The number of files that were checked."""
        return self.identical_count + len(self.refused) + len(self.different)

    def _merge_results(self, results: Iterable["Verification"]) -> "Verification":
        for result in results:
            self.identical_count += result.identical_count
            self.repaired_count += result.repaired_count
            self.refused += result.refused
            self.different += result.different
        return self

    def _check_round_trip(self, name: str, data: bytes) -> None:
        """Count `data` as identical, or raise `MidiError` or `TokenError`."""
        tokens = tokenize(data, name=name)
        self.repaired_count += bool(tokens.repairs)
        if detokenize(tokens) != data:
            raise TokenError("decodes to different bytes")
        self.identical_count += 1


def verify_round_trips(src: Sources, report: ProgressCallback | None = None) -> Verification:
    """Tokenize and decode every MIDI file of `src` in memory, and compare the bytes.

    A dataset's records are also compared with the checksums of their source files.
    """
    if is_stored(src):
        corpus = open_corpus(src)
        has_windows = "view" in corpus.manifest
        shards = corpus.list_shards()
        results = map_parallel(lambda shard: _verify_shard(shard, has_windows), shards, report)
        return Verification()._merge_results(results)
    with open_source(src) as source:
        batches = make_batches(source, source.names)
        results = map_parallel(lambda names: _verify_files(source, names), batches, report)
        return Verification(refused=source.skipped)._merge_results(results)


def _verify_files(source: Source, names: list[str]) -> Verification:
    result = Verification()
    with get_batch_lock(source, names):
        for name in names:
            try:
                result._check_round_trip(name, source.read(name))
            except MidiError as error:
                result.refused.append(Skipped.from_error(name, error))
            except TokenError as error:
                result.different.append(Skipped.from_error(name, error))
    return result


def _verify_shard(shard: Path, has_windows: bool) -> Verification:
    result = Verification()
    for record in read_records(shard):
        try:
            result._check_round_trip(record.path, decode_record(record, is_window=has_windows))
        except (MidiError, TokenError) as error:
            result.different.append(Skipped.from_error(record.path, error))
    return result
