"""Maat's Tables 5 to 7 as code lengths: every tick head on the synthetic sets and a corpus."""

import json
import logging
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ..corpus.packing import PackedSplit
from ..corpus.store import open_corpus
from ..corpus.synth import KINDS, Synthesizer
from ..distributions import HEADS, HEADS_WITH_ACTIVATION
from ..errors import DatasetError
from ..io.output_directories import claim_directory
from ..io.output_files import StrPath, create_output_file
from ..io.progress import ProgressCallback
from ..io.validation import matches_schema
from ..training.checkpoint import BEST_FILE, LAST_FILE
from ..training.evaluation import evaluate
from ..training.launch import train
from ..training.run_loop import DivergedError
from ..training.settings import validate_options

PAPER_ACTIVATIONS = ("abs", "para", "siglin")
# The tiny study targets a laptop. With few events, small batches give more steps.
_OPTIONS_BY_PRESET: dict[str, dict[str, Any]] = {
    "tiny": {"events": 200_000, "batch": 4},
    "small": {"events": 5_000_000},
    "base": {"events": 20_000_000},
    "paper": {"events": 20_000_000},
}
_SCORED_EVENTS = 50_000

_MAESTRO_NOTES = {"train": 5_659_329, "validation": 639_425}
"""The note counts that identify MAESTRO v3 with its official split, under any file name."""
_PAPER_SETS = (*KINDS, "maestro")
# Table 5, as printed.
_PAPER_BITS = {
    ("contin", "abs"): (4.593, 8.521, 16.302, 2.951, 3.950, 33.238),
    ("contin", "para"): (3.070, 9.874, 16.184, 5.503, 5.559, 54.728),
    ("contin", "siglin"): (11.238, 14.365, 18.471, 5.801, 11.735, 14.200),
    ("dnormal", "abs"): (16.810, 21.990, 21.843, 16.382, 14.509, 24.489),
    ("dnormal", "para"): (16.810, 21.990, 21.843, 16.326, 17.329, 25.398),
    ("dnormal", "siglin"): (16.810, 21.990, 21.843, 16.327, 18.818, 24.558),
}
# Its Bitwise row takes the mean of the tick's 32 bits, so it is not a code length.
_PAPER_BITWISE_MEANS = (0.592, 6.128, 5.770, 0.096, 0.972, 8.951)

Result = dict[str, Any]
_RESULT_SCHEMA = dict.fromkeys(("bits", "entropy_floor", "test_bits"), (float, None)) | {
    "fields": ({str: float}, None)
}
_log = logging.getLogger(__name__)


def study_ticks(
    output_directory: StrPath,
    src: StrPath | None = None,
    *,
    preset: str = "tiny",
    events: int | None = None,
    kinds: Sequence[str] = tuple(KINDS),
    heads: Sequence[str] = HEADS,
    activations: Sequence[str] = PAPER_ACTIVATIONS,
    seed: int = 0,
    device: str = "auto",
    report: ProgressCallback | None = None,
) -> list[Result]:
    """Train and evaluate one model per set, head and activation, in the `notes` view.

    Results are cached in `output_directory`, and a later call resumes from them. A result's bits
    are None if its training diverged.
    """
    preset = validate_options({"preset": preset})["preset"]
    shared_options = _OPTIONS_BY_PRESET[preset] | {
        "preset": preset,
        "view": "notes",
        "seed": seed,
        "device": device,
    }
    shared_options = validate_options(
        shared_options | {"events": shared_options["events"] if events is None else events}
    )
    variants = [
        validate_options(shared_options | {"tick_head": head, "activation": activation})
        for head in heads
        for activation in (activations if head in HEADS_WITH_ACTIVATION else [None])
    ]
    data_sources = [_DataSource(f"synth:{kind}", kind, Synthesizer(kind).kind) for kind in kinds]
    data_sources += [] if src is None else [_identify_corpus(src)]
    results: list[Result] = []
    with claim_directory(output_directory, force=True):
        root = Path(
            output_directory, f"{preset}-{shared_options['events']}-seed{shared_options['seed']}"
        )
        for (source, key, paper_name), options in product(data_sources, variants):
            head, activation = options["tick_head"], options.get("activation")
            label = f"{head}-{activation}" if activation else head
            if report:
                report(len(results), len(data_sources) * len(variants), f"{source} {label}")
            cell = {"set": source.removeprefix("synth:"), "head": head, "activation": activation}
            metrics = _load_or_compute_result(source, root / key / label, options)
            results.append(cell | metrics | _get_paper_results(cell, paper_name))
    return results


class _DataSource(NamedTuple):
    """A synthetic set or a corpus to train on."""

    source: str
    key: str
    """The directory name of its results. For a corpus, it includes a hash of the content."""
    paper_name: str


def _identify_corpus(src: StrPath) -> _DataSource:
    """Hash the corpus at `src`, and detect whether it is MAESTRO v3."""
    splits = open_corpus(src).splits
    if not {"train", "validation"} <= splits.keys():
        raise DatasetError(f"{src}: needs enough pieces for a train and a validation split")
    packed = {name: PackedSplit(split, "notes") for name, split in splits.items()}
    key = zlib.crc32("".join(split.compute_digest() for split in packed.values()).encode())
    is_maestro = all(packed[name].notes == notes for name, notes in _MAESTRO_NOTES.items())
    return _DataSource(os.fspath(src), f"music-{key:08x}", "maestro" if is_maestro else "")


def _load_or_compute_result(source: str, run: Path, options: dict[str, Any]) -> Result:
    """Return the result cached in the run directory `run`, or else compute and cache it."""
    result_path = run / "result.json"
    with suppress(OSError, ValueError):
        result = json.loads(result_path.read_bytes())
        if matches_schema(result, _RESULT_SCHEMA) and result.keys() == _RESULT_SCHEMA.keys():
            return result
    result = _train_and_score(source, run, options)
    with create_output_file(result_path, force=True) as temporary_path:
        temporary_path.write_text(json.dumps(result))
    for name in (BEST_FILE, LAST_FILE):  # At Maat's model size, checkpoints would fill a disk.
        (run / name).unlink(missing_ok=True)
    return result


def _train_and_score(source: str, run: Path, options: dict[str, Any]) -> Result:
    """Train on `source`, and return the validation and test metrics, all None on divergence."""
    try:
        train(source, run, resume=True, force=True, **options)
    except DivergedError as error:
        _log.warning(f"{run}: {error}")
        return dict.fromkeys(_RESULT_SCHEMA)
    has_test = source.startswith("synth:") or "test" in open_corpus(source).splits
    evaluate_split = partial(
        evaluate, run, source, about_events=_SCORED_EVENTS, device=options["device"]
    )
    validation = evaluate_split("validation")
    return {
        "bits": validation.bits_per_event,
        "fields": validation.fields,
        "entropy_floor": validation.entropy_floor,
        "test_bits": evaluate_split("test").bits_per_event if has_test else None,
    }


def _get_paper_results(cell: Result, name: str) -> Result:
    """Return Maat's results for `cell` on the set `name`, with None where there is none."""
    printed = _PAPER_BITS.get((cell["head"], cell["activation"]), ())
    means = _PAPER_BITWISE_MEANS if cell["head"] == "bitwise" else ()
    return {
        "paper_bits": dict(zip(_PAPER_SETS, printed, strict=False)).get(name),
        "paper_bitwise_mean": dict(zip(_PAPER_SETS, means, strict=False)).get(name),
    }
