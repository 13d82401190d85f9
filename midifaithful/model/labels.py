"""Labels, such as a composer or a style, on which a model is conditioned."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ..errors import SettingsError
from ..io.validation import validate_choice

MAX_LABEL_VALUES = 10_000
"""For one column. Rarer values count as unknown."""


class LabelEmbedding(nn.Module):
    """An embedding for each of the `values` of each column. Class 0 means no label."""

    def __init__(self, values: Mapping[str, Sequence[str]], width: int) -> None:
        super().__init__()
        self.values = {column: list(known) for column, known in values.items()}
        self._class_indexes = {
            column: {value: index for index, value in enumerate(known, 1)}
            for column, known in values.items()
        }
        self.tables = nn.ParameterList(
            torch.zeros(1 + len(known), width) for known in values.values()
        )

    def forward(self, hidden: Tensor, features: Tensor) -> Tensor:
        """Add the embeddings of the label classes in the last columns of `features` to `hidden`."""
        for column, table in enumerate(self.tables, -len(self.tables)):
            hidden = hidden + functional.embedding(features[..., column].long(), table)
        return hidden

    def encode_metadata(self, metadata: Sequence[Mapping[str, object]]) -> NDArray[np.int16]:
        """Return (pieces, columns) classes for each piece's cells. An unknown value gives 0."""
        classes = [
            [
                indexes.get(format_label(cells.get(column)), 0)
                for column, indexes in self._class_indexes.items()
            ]
            for cells in metadata
        ]
        return np.array(classes, np.int16).reshape(len(metadata), len(self.values))

    def encode_requested(self, labels: Mapping[str, object] | None) -> NDArray[np.int16]:
        """Return the classes of a user's `labels`, or raise `SettingsError` with the choices."""
        if labels and not self.values:
            raise SettingsError("this model was trained without labels; see mf train --labels")
        if not isinstance(labels, Mapping | None):
            raise SettingsError("give labels as {column: value}")
        requested = {
            validate_choice("label", column, self.values): value
            for column, value in (labels or {}).items()
        }
        for column, value in requested.items():
            validate_choice(column, format_label(value), self.values[column])
        return self.encode_metadata([requested])[0]


def format_label(cell: object) -> str:
    """Return a table cell as a label value. None and NaN give "", and 3.0 gives "3"."""
    if cell is None or cell != cell:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def append_labels(features: NDArray[np.int16], classes: NDArray[np.int16]) -> NDArray[np.int16]:
    """Return (B, L, F) `features` with each piece's (B, columns) `classes` as last columns."""
    if not classes.shape[1]:
        return features
    return np.concatenate((features, classes[:, None].repeat(features.shape[1], 1)), -1)
