"""The study's results, arranged as Kopparti and Weyde's tables, and tests of their claims."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import wilcoxon

from ...model.relations import UNITS
from .fusion import ENCODINGS, FUSIONS, Variant

BEST = "best"
NGRAM = "n-gram"


@dataclass(frozen=True)
class Result:
    """One model at one context, per note, over the test notes of all folds."""

    model: str
    context: int | None
    bits: float
    accuracy: float
    bits_sd: float
    """The standard deviation over folds."""
    accuracy_sd: float
    fold_bits: list[float]

    @classmethod
    def from_totals(cls, model: str, context: int | None, totals: NDArray[np.float64]) -> "Result":
        """Aggregate `totals`, (folds, 3): each fold's bits, correct predictions and notes."""
        bits, correct_counts, note_counts = totals.T
        fold_bits = bits / note_counts
        return cls(
            model=model,
            context=context,
            bits=float(bits.sum() / note_counts.sum()),
            accuracy=float(correct_counts.sum() / note_counts.sum()),
            bits_sd=float(fold_bits.std(ddof=1)),
            accuracy_sd=float((correct_counts / note_counts).std(ddof=1)),
            fold_bits=fold_bits.tolist(),
        )


@dataclass(frozen=True)
class Comparison:
    """A published claim, that `model` beats `against`, tested over the contexts as in the paper."""

    model: str
    against: str
    gain: float
    """The mean saving in bits per note. It is negative if `model` is the worse."""
    wins: int
    contexts: int
    p: float
    """The p-value of Wilcoxon's two-sided signed-rank test. Below 0.05 needs 6 or more contexts."""


@dataclass(frozen=True)
class Study:
    """The results, and what they were measured on. `distinct` counts copies once."""

    melodies: int
    distinct: int
    notes: int
    folds: int
    cell: str
    results: list[Result]
    best_ngram: Result
    """The n-gram at its best context, whether or not that one was requested."""

    def get_results(self, model: Variant | str) -> list[Result]:
        """Return the results of `model`, ordered by context."""
        return [result for result in self.results if result.model == str(model)]

    def list_tables(self) -> dict[str, list[str]]:
        """Return the models by table title: the published tables, or the best model's baselines."""
        if self.get_results(BEST):
            return {"Baselines": [NGRAM, str(Variant("one-hot", cell=self.cell))]}
        tables = list_paper_tables(self.cell).items()
        return {title: [NGRAM, *map(str, variants)] for title, variants in tables}

    def compare_models(self) -> list[Comparison]:
        """Test each of Kopparti and Weyde's claims for which both models were run."""
        comparisons = []
        for model, against in _list_claims(self.cell):
            if self.get_results(model) and self.get_results(against):
                pairs = zip(self.get_results(model), self.get_results(against), strict=True)
                gains = np.array([baseline.bits - result.bits for result, baseline in pairs])
                p = float(wilcoxon(gains).pvalue) if gains.any() else 1.0
                gain, wins = float(gains.mean()), int((gains > 0).sum())
                comparisons.append(Comparison(str(model), str(against), gain, wins, len(gains), p))
        return comparisons

    def to_dict(self) -> dict[str, Any]:
        """Return the study and its significance tests as JSON types."""
        return {
            **asdict(self),
            "wilcoxon": [asdict(comparison) for comparison in self.compare_models()],
        }


def list_paper_tables(cell: str = "lstm") -> dict[str, list[Variant]]:
    """Return the variants in each of Kopparti and Weyde's three tables, by title."""
    tables = {
        f"{encoding.capitalize()} pitches": [
            Variant(encoding, fusion, cell=cell) for fusion in (None, *FUSIONS)
        ]
        for encoding in ENCODINGS
    }
    units = [Variant("integer", "late", unit_type, cell) for unit_type in UNITS]
    return {**tables, "Units in late fusion": units}


def _list_claims(cell: str) -> list[tuple[Variant, Variant]]:
    """Return the (better, worse) pairs of variants that Kopparti and Weyde report."""
    one_hot, integer, (signed, unsigned, both) = list_paper_tables(cell).values()
    claims = []
    for plain, early, mid, late in (one_hot, integer):
        claims += [(early, plain), (mid, plain), (late, plain), (late, early), (late, mid)]
    return [*claims, *zip(integer, one_hot, strict=True), (both, signed), (both, unsigned)]
