"""Runs every tokenizer on the same sample of files, and aggregates their metrics."""

import logging
import os
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from ...codec.decode import detokenize
from ...codec.encode import tokenize
from ...corpus.sources.files import open_source
from ...errors import DatasetError, MidiError, SettingsError
from ...io.output_files import StrPath
from ...io.progress import ProgressCallback
from ...io.validation import validate_integer
from ...tokens.piece import Tokens
from .adapters import PEERS, TOKENIZER_NAME, TOKENIZER_SETTINGS, Grid
from .worker import Job, Outcome, iter_outcomes

_MAX_PROCESS_COUNT = 4

PEERS_MISSING = (
    "the peers need MidiTok and symusic, and symusic has no build for Python 3.15. "
    'On Python 3.14, run pip install ".[compare]" in the project\'s directory'
)


@dataclass(frozen=True)
class Result:
    """One tokenizer under one setting, on the files that it accepted.

    Fractions range from 0 to 1. A metric is None where the files have nothing to count.
    """

    tokenizer: str
    setting: str
    refused: int
    identical: int
    notes_returned: float | None
    notes_exact: float | None
    onset_error_ms: float | None
    controllers_kept: float | None
    bends_kept: float | None
    tempos_kept: float | None
    text_kept: float | None
    positions_per_note: float | None
    restoring_bits_per_note: float | None
    encode_mb_per_second: float | None
    decode_mb_per_second: float | None
    refusals: list[dict[str, str]]
    """Each refused file's `path` and `cause`."""


@dataclass(frozen=True)
class Comparison:
    """The results on a sample of `files` files out of `files_in_source`."""

    files: int
    files_in_source: int
    tuned_grid: dict[str, int]
    results: list[Result]


def compare(
    src: StrPath,
    *,
    files: int = 100,
    peers: Sequence[str] = PEERS,
    seed: int = 0,
    report: ProgressCallback | None = None,
) -> Comparison:
    """Round-trip a seeded sample of a file, directory, zip or dataset through every tokenizer."""
    settings = _select_settings(peers)
    files, seed = validate_integer("files", files, 1), validate_integer("seed", seed)
    with TemporaryDirectory(prefix="midifaithful-") as directory:
        names, source_file_count = _copy_sample(src, Path(directory), files, random.Random(seed))
        grid = Grid.from_pieces(_iter_readable_pieces(src, Path(directory), names))
        jobs = [Job(*pair, grid, directory, len(names)) for pair in settings]
        results = [
            _aggregate_outcomes(job, names, outcomes)
            for job, outcomes in zip(jobs, _run_jobs(jobs, report), strict=True)
        ]
    return Comparison(len(names), source_file_count, grid._asdict(), results)


def _select_settings(peers: Sequence[str]) -> list[tuple[str, str]]:
    """Return the (tokenizer, setting) pairs to run: those of mf and of the installed `peers`."""
    selected = {peer.strip().lower() for peer in peers} - {""}
    if unknown := selected - {peer.lower() for peer in PEERS}:
        raise SettingsError(f"there is no peer {min(unknown)!r}; choose from {', '.join(PEERS)}")
    if selected and find_spec("miditok") is None:
        logging.getLogger(__name__).warning(f"Only MIDI Faithful is measured: {PEERS_MISSING}")
        selected = set()
    return [
        (tokenizer, setting)
        for tokenizer, setting in TOKENIZER_SETTINGS
        if tokenizer == TOKENIZER_NAME or tokenizer.lower() in selected
    ]


def _copy_sample(
    src: StrPath, directory: Path, files: int, rng: random.Random
) -> tuple[list[str], int]:
    """Copy a random sample of `src` into `directory`, laid out as `Job` describes.

    Return the original names of the sampled files, and the file count of `src`.
    """
    names: list[str] = []

    def sample_indexes(available: list[str]) -> set[int]:
        by_name = sorted(range(len(available)), key=available.__getitem__)
        return set(rng.sample(by_name, min(files, len(available))))

    def save_file(name: str, data: bytes) -> None:
        (directory / str(len(names))).write_bytes(data)
        names.append(name)

    with open_source(src) as source:
        available = source.names
        selected = sample_indexes(available)
        for name in (available[index] for index in sorted(selected)):
            try:
                save_file(name, source.read(name))
            except MidiError as error:
                logging.getLogger(__name__).warning("skipped %s", error)
        # Merges are learned on other files, if there are any.
        others = [
            name for index, name in enumerate(available) if index not in selected
        ] or available
        for number, name in enumerate(rng.sample(others, min(files, len(others)))):
            with suppress(MidiError):
                (directory / f"{number}.mid").write_bytes(
                    detokenize(tokenize(source.read(name))[:])
                )
    return names, len(available)


def _iter_readable_pieces(src: StrPath, directory: Path, names: list[str]) -> Iterator[Tokens]:
    """Yield the tokens of each readable sampled file, or raise `DatasetError` if none is."""
    causes = []
    for index, name in enumerate(names):
        try:
            yield tokenize(directory / str(index), name=name)
        except MidiError as error:
            causes.append(str(error))
    if len(causes) == len(names):
        raise DatasetError("; ".join([f"{src}: has nothing to compare", *causes[:1]]))


def _run_jobs(jobs: list[Job], report: ProgressCallback | None) -> list[list[Outcome]]:
    """Return each job's outcomes, running up to `_MAX_PROCESS_COUNT` workers at once."""
    outcomes_by_job: list[list[Outcome]] = [[] for _ in jobs]
    stopped = Event()

    def collect_outcomes(job: Job, collected: list[Outcome]) -> None:
        with closing(iter_outcomes(job)) as stream:
            for outcome in stream:
                if stopped.is_set():
                    return
                collected.append(outcome)
                if report:
                    report(
                        sum(map(len, outcomes_by_job)), len(jobs) * job.file_count, job.tokenizer
                    )

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_PROCESS_COUNT)) as pool:
        try:
            list(pool.map(collect_outcomes, jobs, outcomes_by_job))
        finally:
            stopped.set()
    return outcomes_by_job


def _aggregate_outcomes(job: Job, names: list[str], by_file: list[Outcome]) -> Result:
    """Aggregate the per-file outcomes of `job` into one result."""
    totals: Counter[str] = Counter()
    failures = []
    for name, outcome in zip(names, by_file, strict=True):
        if "cause" in outcome:
            failures.append({"path": name, "cause": outcome["cause"]})
        else:
            totals.update(outcome)

    def compute_ratio(numerator: str, denominator: str, scale: float = 1) -> float | None:
        return scale * totals[numerator] / totals[denominator] if totals[denominator] else None

    return Result(
        tokenizer=job.tokenizer,
        setting=job.setting,
        refused=len(failures),
        identical=int(totals["identical"]),
        notes_returned=compute_ratio("notes_returned", "notes"),
        notes_exact=compute_ratio("notes_exact", "notes"),
        onset_error_ms=compute_ratio("onset_error_seconds", "notes_returned", 1000),
        controllers_kept=compute_ratio("controllers_kept", "controllers"),
        bends_kept=compute_ratio("bends_kept", "bends"),
        tempos_kept=compute_ratio("tempos_kept", "tempos"),
        text_kept=compute_ratio("texts_kept", "texts"),
        positions_per_note=compute_ratio("positions", "notes_decoded"),
        restoring_bits_per_note=compute_ratio("restoring_bits", "notes"),
        encode_mb_per_second=compute_ratio("bytes", "encode_seconds", 1e-6),
        decode_mb_per_second=compute_ratio("bytes", "decode_seconds", 1e-6),
        refusals=failures,
    )
