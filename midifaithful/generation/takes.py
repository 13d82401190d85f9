"""Takes: samples that differ from each other, and that record how to repeat them."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from .request import SEED_COUNT
from .splicing import GeneratedTokens

_MAX_RETRIES = 5
_RETRY_TEMPERATURES = 1.0, 1.0, 1.2, 1.4, 1.6
_UNRECORDED_OPTIONS = "prompt", "samples", "seed", "report", "logits_processors"

_log = logging.getLogger(__name__)


def sample_takes(
    sample_batch: Callable[..., list[GeneratedTokens]], options: dict[str, Any], can_vary: bool
) -> list[GeneratedTokens]:
    """Return `sample_batch(**options)`, with each duplicate take sampled again.

    A retry has a new seed. Where `options` leave them open, it also has a higher temperature and,
    if the model `can_vary`, the highest variation.
    """
    takes = _sample_recorded(sample_batch, options)
    next_seed = takes[-1].seed + 1
    for temperature in _RETRY_TEMPERATURES[:_MAX_RETRIES]:
        if not (duplicates := _find_duplicates(takes)):
            return takes
        retry = options | {"samples": len(duplicates), "seed": next_seed % SEED_COUNT}
        if options.get("temperature") is None:
            retry["temperature"] = temperature
        if can_vary and options.get("variation") is None and options.get("keep") is None:
            retry["variation"] = 1
        for index, take in zip(duplicates, _sample_recorded(sample_batch, retry), strict=True):
            takes[index] = take
        next_seed += len(duplicates)
    if duplicates := _find_duplicates(takes):
        _log.warning(
            f"only {len(takes) - len(duplicates)} of the {len(takes)} takes differ, as the options "
            "leave few choices; raise the temperature or the variation, or select more music"
        )
    return takes


def _sample_recorded(
    sample_batch: Callable[..., list[GeneratedTokens]], options: dict[str, Any]
) -> list[GeneratedTokens]:
    takes = sample_batch(**options)
    for index, take in enumerate(takes):
        take.seed = (int(options.get("seed", 0)) + index) % SEED_COUNT
        take.options = {
            name: value
            for name, value in options.items()
            if name not in _UNRECORDED_OPTIONS and value is not None
        }
    return takes


def _find_duplicates(takes: list[GeneratedTokens]) -> list[int]:
    """Return the indexes of the takes whose new rows equal those of an earlier take."""
    first_indexes: dict[bytes, int] = {}
    for index, take in enumerate(takes):
        columns = *take.columns()[:-1], take.absolute_ticks()
        new_rows = np.stack([column[take.is_new] for column in columns])
        first_indexes.setdefault(new_rows.tobytes(), index)
    return sorted(set(range(len(takes))) - set(first_indexes.values()))
