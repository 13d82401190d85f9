"""The baseline: a pitch n-gram with interpolated, modified Kneser-Ney smoothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from .folds import PITCH_COUNT, Melody, MelodyGroup, flatten_groups

Context = tuple[int, ...]
_START = -1


class NGram:
    """A `Predictor` from the last `context` pitches, which backs off to a uniform distribution."""

    def __init__(self, training: Sequence[MelodyGroup], context: int) -> None:
        self.context = context
        # One table for each length of context: how often each pitch followed.
        self.tables: list[dict[Context, Counter[int]]] = [
            defaultdict(Counter) for _ in range(context + 1)
        ]
        for melody in flatten_groups(training):
            for history, pitch in self._iter_ngrams(melody):
                self.tables[len(history)][history][pitch] += 1
        # Kneser and Ney: a shorter context counts distinct longer contexts, not occurrences.
        for length in range(context, 0, -1):
            for history, counts in self.tables[length].items():
                self.tables[length - 1][history[1:]].update(counts.keys())
        self.discounts = [_estimate_discounts(table) for table in self.tables]

    def __call__(self, melody: Melody) -> NDArray[np.floating]:
        rows = np.full((len(melody), PITCH_COUNT), 1 / PITCH_COUNT)
        for row, (history, _) in zip(rows, self._iter_ngrams(melody), strict=True):
            for length in range(len(history) + 1):
                counts = self.tables[length].get(history[len(history) - length :])
                if counts is None:
                    break
                discounts, total = self.discounts[length], counts.total()
                row *= sum(discounts[min(count, 3)] for count in counts.values()) / total
                for pitch, count in counts.items():
                    row[pitch] += (count - discounts[min(count, 3)]) / total
        return rows

    def _iter_ngrams(self, melody: Melody) -> Iterator[tuple[Context, int]]:
        """Yield each note's preceding pitches, up to `context` of them, and its pitch."""
        pitches = (_START, *melody.tolist())
        for index in range(1, len(pitches)):
            yield pitches[max(0, index - self.context) : index], pitches[index]


def _estimate_discounts(table: dict[Context, Counter[int]]) -> dict[int, float]:
    """Return Chen and Goodman's discounts for counts of 1, 2, and 3 or more.

    Add-one smoothing and a lower bound keep them valid on little data.
    """
    count_of_counts = Counter(count for counts in table.values() for count in counts.values())
    count_of_counts.update(range(1, 5))
    base = count_of_counts[1] / (count_of_counts[1] + 2 * count_of_counts[2])
    return {
        count: max(
            base, count - (count + 1) * base * count_of_counts[count + 1] / count_of_counts[count]
        )
        for count in (1, 2, 3)
    }
