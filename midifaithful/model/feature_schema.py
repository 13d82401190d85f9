"""`FeatureSchema`: the names, sizes and memory layout of a model's input features."""

from typing import NamedTuple

import numpy as np


class VectorFeature(NamedTuple):
    """A feature with `length` entries, such as a class for each pitch."""

    length: int
    class_count: int = 0
    is_byte: bool = False
    """Whether each entry is a uint8 instead of an int16. A group takes an even byte count."""


class ByteFeature(NamedTuple):
    """A scalar feature that is stored as a uint8."""

    class_count: int


class FeatureSchema:
    """Named groups of integer features. A scalar feature is given by its number of classes.

    A position's features are one row of an int16 array. Kernels write them by name, as the fields
    of `dtype`. Networks read a feature or a group with `select`, from the int16 array, or from its
    uint8 view in the case of byte features.
    """

    def __init__(self, **groups: dict[str, int | ByteFeature | VectorFeature]) -> None:
        self._columns: dict[str, int | slice] = {}
        self._class_counts: dict[str, list[int]] = {}
        self.description: list[list] = []
        """The schema as JSON types: the name, length and class count of each feature, in order."""
        layout: list[tuple] = []
        byte_count = 0
        for group, features in groups.items():
            group_start, self._class_counts[group] = byte_count, []
            for name, feature in features.items():
                is_vector = isinstance(feature, VectorFeature)
                vector = _convert_to_vector(feature)
                entry_size = 1 if vector.is_byte else 2
                first = byte_count // entry_size
                byte_count += vector.length * entry_size
                self._columns[name] = slice(first, first + vector.length) if is_vector else first
                self._class_counts[name] = [vector.class_count] * vector.length
                self._class_counts[group] += self._class_counts[name]
                self.description.append([name, vector.length, int(vector.class_count)])
                entry_type = "u1" if vector.is_byte else "i2"
                layout.append((name, entry_type, (vector.length,) if is_vector else ()))
            self._columns[group] = slice(group_start // entry_size, byte_count // entry_size)
        assert len(self._columns) == len(groups) + len(layout), "a name is used twice"
        self.dtype = np.dtype(layout)
        self.width = byte_count // 2
        """The number of int16 columns."""

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def get_columns(self, first: str, last: str | None = None) -> slice:
        """Return the columns of a feature or group, or of all from `first` through `last`."""
        start, stop = self._columns[first], self._columns[last or first]
        return slice(
            start.start if isinstance(start, slice) else start,
            stop.stop if isinstance(stop, slice) else stop + 1,
        )

    def get_class_counts(self, *names: str) -> list[int]:
        """Return the number of classes of each column of the features or groups in `names`."""
        return [count for name in names for count in self._class_counts[name]]

    def select[Array](self, features: Array, first: str, last: str | None = None) -> Array:
        """Return `get_columns(first, last)` of `features`. A scalar feature loses the last axis."""
        columns = self.get_columns(first, last) if last else self._columns[first]
        return features[..., columns]  # type: ignore[index]


def _convert_to_vector(feature: int | ByteFeature | VectorFeature) -> VectorFeature:
    if isinstance(feature, ByteFeature):
        return VectorFeature(1, feature.class_count, is_byte=True)
    return feature if isinstance(feature, VectorFeature) else VectorFeature(1, feature)
