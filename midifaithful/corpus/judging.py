"""`judge`: compares generated music with real music, measure by measure."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..analysis.classifier_auc import FOLD_COUNT, estimate_classifier_auc
from ..analysis.measures import Measures, compute_measures
from ..analysis.sketch import Sketch, compute_sketch, get_max_sketch_size
from ..analysis.songs import cluster_songs
from ..errors import DatasetError
from ..io.progress import ProgressCallback, scale_progress
from ..tokens.piece import Tokens
from .overlap import compute_copied_fraction, find_overlap
from .pieces import map_pieces

_log = logging.getLogger(__name__)

_MIN_RELIABLE_SECONDS = 5
_RANDOM_SPLIT_COUNT = 50
_QUANTILES = (np.arange(200) + 0.5) / 200

_PieceLength = tuple[str, float | None]
"""A path, and the seconds from the piece's first onset to its last. None without notes."""


class Comparison(NamedTuple):
    """One measure's mean on each side, and the distance between the sides. None if undefined."""

    src: float | None
    reference: float | None
    distance: float | None
    """The earth mover's distance, in standard deviations of the reference."""
    between_halves: float | None
    """The noise floor of `distance`: its mean between random halves of the reference."""


@dataclass(frozen=True)
class SetComparison:
    """A comparison of a judged set of pieces with a reference set."""

    pieces: int
    reference_pieces: int
    auc: float | None
    """The cross-validated AUC of a classifier of the two sets. None if either has too few songs."""
    auc_interval: tuple[float, float] | None
    """The 95% confidence interval of `auc`."""
    features: dict[str, Comparison]
    values: dict[str, tuple[NDArray, NDArray]]
    """For each measure, its defined values in the judged pieces and in the reference pieces."""

    def describe_scope(self) -> str:
        """Return a title that says what was compared."""
        return f"{self.pieces:,} piece{'s' * (self.pieces != 1)} beside {self.reference_pieces:,}"

    def describe_auc(self) -> str:
        """Return a sentence with `auc` and its interval."""
        if self.auc_interval is None:
            return f"The classifier's AUC needs {FOLD_COUNT} different songs on each side."
        low, high = self.auc_interval
        return (
            f"Classifier AUC {self.auc:.2f} (95% interval {low:.2f} to {high:.2f}): "
            "0.5 means that the sides cannot be told apart."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return every field but `values`, as JSON types."""
        fields = {name: value for name, value in vars(self).items() if name != "values"}
        return fields | {"features": {name: row._asdict() for name, row in self.features.items()}}


@dataclass(frozen=True)
class Judgement(SetComparison):
    """The result of `judge`."""

    seconds: float
    """The longest excerpt that is measured: the median length of the judged pieces."""
    copied: float
    """The fraction of the judged notes in passages that the reference has too."""

    def describe_scope(self) -> str:
        return f"{super().describe_scope()}: the first {self.seconds:.0f} s"


class _Excerpt(NamedTuple):
    path: str
    measures: Measures
    sketch: Sketch
    """The sketch of the whole piece."""


def judge(
    src: Any,
    reference: Any,
    *,
    split: str | None = None,
    reference_split: str | None = None,
    report: ProgressCallback | None = None,
) -> Judgement:
    """Compare the pieces of `src` with those of `reference`. Either may be a list of `Tokens`."""
    judged_lengths = list(map_pieces(_measure_length, src, split))
    if not (lengths := [length for _, length in judged_lengths if length is not None]):
        raise DatasetError("the pieces to be judged have no notes")
    seconds = float(np.median(lengths))
    if seconds < _MIN_RELIABLE_SECONDS:
        _log.warning(f"The judged pieces last only {seconds:.1f} s, so the measures are noisy.")
    real_lengths = list(
        map_pieces(_measure_length, reference, reference_split, scale_progress(report, 0, 0.1))
    )
    sketch_size = get_max_sketch_size(len(judged_lengths) + len(real_lengths))

    def measure_excerpts(
        source: Any, split: str | None, limits: dict[str, float], report: ProgressCallback | None
    ) -> list[_Excerpt]:
        """Measure each piece of `source` over the seconds that `limits` has for its path."""

        def measure_excerpt(path: str, tokens: Tokens) -> _Excerpt:
            measures = compute_measures(tokens, min(limits.get(path, 0), seconds))
            return _Excerpt(path, measures, compute_sketch(tokens.notes(), sketch_size))

        return list(map_pieces(measure_excerpt, source, split, report))

    judged = measure_excerpts(src, split, _match_lengths(judged_lengths, real_lengths), None)
    real = measure_excerpts(
        reference,
        reference_split,
        _match_lengths(real_lengths, judged_lengths),
        scale_progress(report, 0.1, 0.5),
    )
    overlaps = find_overlap(
        src,
        reference,
        split=split,
        reference_split=reference_split,
        report=scale_progress(report, 0.5, 1),
    )
    comparison = compare_measures(
        [excerpt.measures._asdict() for excerpt in judged],
        [excerpt.measures._asdict() for excerpt in real],
        _assign_song_ids([*judged, *real]),
    )
    return Judgement(**vars(comparison), seconds=seconds, copied=compute_copied_fraction(overlaps))


def compare_measures(
    judged: Sequence[dict[str, float]],
    real: Sequence[dict[str, float]],
    song_ids: NDArray[np.int64],
) -> SetComparison:
    """Compare the named measures of two sets. `song_ids` labels `judged` and then `real`."""
    table = np.array([list(measures.values()) for measures in (*judged, *real)], float)
    is_judged = np.arange(len(table)) < len(judged)
    values = {
        name: (column[is_judged & ~np.isnan(column)], column[~is_judged & ~np.isnan(column)])
        for name, column in zip(judged[0], table.T, strict=True)
    }
    auc, auc_interval = estimate_classifier_auc(table, is_judged, song_ids) or (None, None)
    features = {name: _compare_values(*sides) for name, sides in values.items()}
    return SetComparison(len(judged), len(real), auc, auc_interval, features, values)


def _measure_length(path: str, tokens: Tokens) -> _PieceLength:
    """Return the length in whole seconds, so that no excerpt stops exactly at a piece's end."""
    if not len(starts := tokens.notes().start):
        return path, None
    seconds = float(starts[-1] - starts[0])
    return path, seconds // 1 or seconds


def _match_lengths(pieces: list[_PieceLength], others: list[_PieceLength]) -> dict[str, float]:
    """Return, by path, each piece's length, capped by the same quantile of the `others`.

    Applied in both directions, this gives the excerpts of both sides the same distribution of
    lengths. Otherwise a measure that grows with length, such as the pitch range, would reveal it.
    """
    ranked = sorted((length, path) for path, length in pieces if length is not None)
    other_lengths = [length for _, length in others if length is not None] or [np.inf]
    quantiles = (np.arange(len(ranked)) + 0.5) / max(len(ranked), 1)
    caps = np.quantile(other_lengths, quantiles, method="inverted_cdf")
    return {path: min(length, cap) for (length, path), cap in zip(ranked, caps, strict=True)}


def _assign_song_ids(excerpts: list[_Excerpt]) -> NDArray[np.int64]:
    """Return a label for each excerpt, equal for versions of one song and for equal paths."""
    path_ids = np.unique([excerpt.path for excerpt in excerpts], return_inverse=True)[1]
    return cluster_songs([excerpt.sketch for excerpt in excerpts], path_ids)


def _compare_values(judged: NDArray, real: NDArray) -> Comparison:
    """Compare two samples of one measure."""
    judged_mean, real_mean = (float(side.mean()) if len(side) else None for side in (judged, real))
    if not len(judged) or not len(real):
        return Comparison(judged_mean, real_mean, None, None)
    # If the real values are all but constant, 1% of their mean replaces the standard deviation.
    scale = max(real.std(), abs(real.mean()) / 100) or 1.0

    def compute_distance(first: NDArray, second: NDArray) -> float:
        first_quantiles, second_quantiles = (
            np.quantile(side, _QUANTILES, method="inverted_cdf") for side in (first, second)
        )
        return float(np.abs(first_quantiles - second_quantiles).mean() / scale)

    between_halves = None
    if half := len(real) // 2:
        # One half is cut to the size of the judged side, so that both distances have equal noise.
        random = np.random.default_rng(0)
        permutations = (random.permutation(real) for _ in range(_RANDOM_SPLIT_COUNT))
        distances = [
            compute_distance(shuffled[: min(half, len(judged))], shuffled[half:])
            for shuffled in permutations
        ]
        between_halves = float(np.mean(distances))
    return Comparison(judged_mean, real_mean, compute_distance(judged, real), between_halves)
