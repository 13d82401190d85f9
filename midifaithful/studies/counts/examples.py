"""Converts a table to features and targets, with the split sizes of Maat's paper."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...errors import DatasetError, SettingsError
from ...io.tables import Table
from .cells import Cells
from .encoding import encode_dates, encode_numbers, encode_one_hot

log = logging.getLogger(__name__)

MIN_ROW_COUNT = 30
MAX_INPUT_COUNT = 2**29
_IDENTIFIER = re.compile(r"(.*[\W_])?(id|index|key|no|row)|instant|column 1|unnamed.*|#", re.I)
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.I)


class LabelledRows(NamedTuple):
    """Float32 `features` (N, inputs) and int64 `targets` (N,)."""

    features: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Examples:
    """A table's three splits, and `notes`, the warnings about its columns."""

    train: LabelledRows
    validation: LabelledRows
    test: LabelledRows
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the row counts, the feature count and the notes."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        rows = {name: len(split.targets) for name, split in splits.items()}
        return {"rows": rows, "features": self.train.features.shape[1], "notes": self.notes}


def prepare_examples(
    table: Table,
    target: str,
    *,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    seed: int = 0,
) -> Examples:
    """Split the rows 63/7/30 at random, and encode every column but `target` and `drop`."""
    target = table.require_column_name(target)
    drop = [table.require_column_name(name) for name in drop]
    categorical = [table.require_column_name(name) for name in categorical]
    if target in (*drop, *categorical):
        raise SettingsError(f"{target} is the target, so it cannot be dropped or categorical")
    cells = Cells(table)
    targets = cells.read_counts(target)
    _check_rows(cells, target, targets)
    order = np.random.default_rng(seed).permutation(len(targets))
    splits = np.split(order, [len(order) * 63 // 100, len(order) - round(0.3 * len(order))])
    train = splits[0]

    blocks: list[np.ndarray] = []
    notes, numeric = [], {}
    # In sorted order, so that the order of a table's columns changes no result.
    for column in sorted(
        set(table.columns) - {target, *drop}, key=lambda name: (name.casefold(), name)
    ):
        labels = table.get_column(column)
        distinct_count = len({labels[row] for row in train})
        if column in categorical:
            blocks.append(encode_one_hot(labels, train))
        elif distinct_count == len(train) and _IDENTIFIER.fullmatch(column):
            notes.append(f"{column} is left out: it is an identifier")
        elif (values := cells.read_numbers(column)) is not None:
            blocks += encode_numbers(values, train)
            numeric[column] = values[train]
            if missing_count := np.isnan(values).sum():
                notes.append(f"{column} has no value in {missing_count:,} of {len(values):,} rows")
        elif (dates := cells.read_dates(column)) is not None:
            blocks += encode_dates(dates, train)
        elif distinct_count > len(train) / 2:
            hint = "dates are read if written as 2024-01-31"
            notes.append(f"{column} is left out: its text hardly ever repeats ({hint})")
        else:
            blocks.append(encode_one_hot(labels, train))
        if len(targets) * sum(block.shape[1] for block in blocks) > MAX_INPUT_COUNT:
            raise DatasetError(
                f"{table.name}: over {MAX_INPUT_COUNT:,} inputs; drop rows or columns"
            )

    if leaking := _find_leaking_columns(numeric, targets[train]):
        notes.append(
            f"{target} follows exactly from {' and '.join(leaking)}, so these results predict "
            f"nothing; leave them out with --drop {','.join([*drop, *leaking])}"
        )
    if not any(block.size for block in blocks):
        notes.append("no column is left to predict from")
        blocks = [np.zeros((len(targets), 1))]
    for note in notes:
        log.warning("%s: %s", table.name, note)
    features = np.concatenate(blocks, axis=1, dtype=np.float32)
    train_rows, validation_rows, test_rows = (
        LabelledRows(torch.from_numpy(features[indexes]), torch.from_numpy(targets[indexes]))
        for indexes in splits
    )
    return Examples(train_rows, validation_rows, test_rows, notes)


def _check_rows(cells: Cells, target: str, targets: np.ndarray) -> None:
    """Raise `DatasetError` if the table has too few rows, or ends in a row of totals."""
    table = cells.table
    if len(targets) < MIN_ROW_COUNT:
        raise DatasetError(
            f"{table.name}: has {len(targets)} rows; a study needs at least {MIN_ROW_COUNT}"
        )
    is_column_total = targets[-1] == targets[:-1].sum() > targets[:-1].max()
    if is_column_total and (_TOTAL.fullmatch(table.rows[-1][0]) or np.count_nonzero(targets) > 10):
        raise cells.make_error(
            len(targets) - 1, target, "is the total of the rows above; delete the row"
        )


def _find_leaking_columns(numeric: dict[str, np.ndarray], targets: np.ndarray) -> list[str]:
    """Return the columns of which `targets` is an exact linear function, if there are any."""
    usable = {
        name: values
        for name, values in numeric.items()
        if np.isfinite(values).all() and values.std() > 0
    }
    if not usable or len(targets) < 2 * len(usable) or targets.std() == 0:
        return []
    inputs = np.stack(
        [(values - values.mean()) / values.std() for values in usable.values()], axis=1
    )
    centred = (targets - targets.mean()) / targets.std()
    weights = np.linalg.lstsq(inputs, centred)[0]
    if (inputs @ weights - centred).std() > 1e-4:
        return []
    return [name for name, weight in zip(usable, weights, strict=True) if abs(weight) > 1e-3]
