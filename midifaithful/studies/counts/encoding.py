"""Encodes one column as network inputs. Encodings are fitted only to the row indexes `train`."""

from collections import Counter
from collections.abc import Hashable, Sequence
from datetime import datetime

import numpy as np

MAX_LEVEL_COUNT = 100
# A column of few distinct integers, such as an hour, is often categorical: it also gets a one-hot.
_MAX_INTEGER_LEVELS = 32
_MIN_ROWS_PER_LEVEL = 20


def encode_one_hot(labels: Sequence[Hashable], train: np.ndarray) -> np.ndarray:
    """Return a one-hot of the most frequent `labels`. Rare and unseen labels are all zeros."""
    counts = Counter(labels[row] for row in train)
    levels = [label for label, count in counts.most_common(MAX_LEVEL_COUNT) if count < len(train)]
    index = {label: position for position, label in enumerate(levels)}
    codes = np.array([index.get(label, -1) for label in labels])
    return codes[:, None] == np.arange(len(levels))


def encode_numbers(values: np.ndarray, train: np.ndarray) -> list[np.ndarray]:
    """Return (rows, k) blocks: a missing flag, standardized values and a one-hot, as they apply."""
    is_missing = np.isnan(values)
    observed = values[train][~is_missing[train]]
    levels = np.unique(observed)
    blocks = [is_missing[:, None]] if 0 < len(observed) < len(train) else []
    if len(levels) < 2:
        return blocks
    # Clipped to the training range, so that an exponential link never extrapolates.
    values = np.where(is_missing, np.median(observed), values).clip(levels[0], levels[-1])
    log_scaled = np.arcsinh(values / np.quantile(np.abs(observed[observed != 0]), 0.1))
    if _compute_kurtosis(values[train]) > max(8, 2 * _compute_kurtosis(log_scaled[train])):
        values = log_scaled
    blocks.append(((values - values[train].mean()) / values[train].std())[:, None])
    has_few_levels = 2 < len(levels) <= min(_MAX_INTEGER_LEVELS, len(train) / _MIN_ROWS_PER_LEVEL)
    if has_few_levels and np.all(levels == levels.round()):
        blocks.append(encode_one_hot(values.tolist(), train))
    return blocks


def encode_dates(dates: list[datetime | None], train: np.ndarray) -> list[np.ndarray]:
    """Return feature blocks for the day number, the month, the weekday and the hour."""
    parts = np.array(
        [
            (date.toordinal(), date.month, date.weekday(), date.hour) if date else (np.nan,) * 4
            for date in dates
        ],
        dtype=np.float64,
    )
    return [block for part in parts.T for block in encode_numbers(part, train)]


def _compute_kurtosis(values: np.ndarray) -> float:
    squares = (values - values.mean()) ** 2
    return float((squares**2).mean() / squares.mean() ** 2)
