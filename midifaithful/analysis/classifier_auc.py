"""A classifier two-sample test (Lopez-Paz and Oquab, 2017): can two sets of pieces be separated?"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FOLD_COUNT = 5
MAX_PIECES_PER_SIDE = 1000
_REPEAT_COUNT = 4
_TREE_COUNT = 25
"""For each fold of each repeat, so a piece's score is the mean over 100 trees."""
_DECIMALS = 2
"""Features are rounded, so that a file's tick resolution cannot identify its side."""
_CONFIDENCE = 0.95
_CROSS_VALIDATION_VARIANCE_FACTOR = 2
"""Each piece is both scored and trained on, which can double the variance of a held-out AUC."""


class AucEstimate(NamedTuple):
    """An area under the ROC curve, with its 95% confidence interval."""

    auc: float
    interval: tuple[float, float]


def estimate_classifier_auc(
    features: NDArray[np.float64], is_judged: NDArray[np.bool_], song_ids: NDArray[np.int64]
) -> AucEstimate | None:
    """Return the cross-validated AUC of a random forest that predicts `is_judged` from `features`.

    `features` is (piece, feature), and may have NaN. Pieces with equal `song_ids` share a fold.
    Returns None if either side has fewer than `FOLD_COUNT` songs.
    """
    sides = np.flatnonzero(is_judged), np.flatnonzero(~is_judged)
    random = np.random.default_rng(0)
    sampled_sides = [np.sort(random.permutation(side)[:MAX_PIECES_PER_SIDE]) for side in sides]
    judged_count, real_count = (len(np.unique(song_ids[side])) for side in sampled_sides)
    if min(judged_count, real_count) < FOLD_COUNT:
        return None

    # scikit-learn takes a second to import, which a comparison of a few pieces does not need.
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

    pieces = np.concatenate(sampled_sides)
    features, labels = features[pieces].round(_DECIMALS), is_judged[pieces]
    scores = np.zeros(len(pieces))
    for seed in range(_REPEAT_COUNT):
        scores += cross_val_predict(
            RandomForestClassifier(_TREE_COUNT, random_state=seed),
            features,
            labels,
            groups=song_ids[pieces],
            cv=StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=seed),
            method="predict_proba",
        )[:, 1]
    auc = float(roc_auc_score(labels, scores))
    return AucEstimate(auc, _compute_interval(auc, judged_count, real_count))


def _compute_interval(auc: float, judged_count: int, real_count: int) -> tuple[float, float]:
    """Return the score interval of `auc` (Newcombe, 2006), widened for cross-validation.

    It holds every true AUC whose Hanley-McNeil standard error is consistent with `auc`. Unlike a
    bootstrap interval, it does not collapse when `auc` is 1. The counts are of distinct songs.
    """
    candidates = np.linspace(0, 1, 1001)
    covariance_terms = (1 - candidates) / (2 - candidates) + candidates / (1 + candidates)
    mean_count = (judged_count + real_count) / 2
    variances = candidates * (1 - candidates) * (1 + (mean_count - 1) * covariance_terms)
    variances *= _CROSS_VALIDATION_VARIANCE_FACTOR / (judged_count * real_count)
    z_score = NormalDist().inv_cdf((1 + _CONFIDENCE) / 2)
    consistent = np.append(candidates[abs(candidates - auc) <= z_score * np.sqrt(variances)], auc)
    return float(consistent.min()), float(consistent.max())
