"""A run's training and validation data, from a corpus or an endless synthetic source."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..analysis.sketch import Sketch
from ..corpus.packing import PackedSplit
from ..corpus.slicing import resolve_corpus_view
from ..corpus.store import Corpus, open_corpus
from ..corpus.store.split import Split
from ..corpus.synth import Synthesizer
from ..errors import DatasetError
from .known_music import KnownMusic, compute_training_signatures
from .metadata_columns import read_piece_weights
from .settings import choose_default_view

SYNTHETIC_PIECE_COUNT = 200
"""The number of pieces in a held-out split of `synth:KIND`."""
_SYNTHETIC_VIEW = "full"
"""The default view for synthetic sets, whose entropy floors are defined on rows."""

_log = logging.getLogger(__name__)


def parse_synthetic_kind(src: Any) -> str | None:
    """Return KIND if `src` is `synth:KIND` or a list of only that, else None."""
    if isinstance(src, list) and len(src) == 1:
        (src,) = src
    if isinstance(src, str) and src.startswith("synth:"):
        return src.removeprefix("synth:")
    return None


class TrainingData(NamedTuple):
    """The training and validation splits of a run, packed in `view`."""

    name: str
    """The source, for messages."""
    view: str
    train: PackedSplit | Synthesizer
    validation: PackedSplit | None
    is_synthetic: bool
    fingerprints: list[bytes]
    """The distinct fingerprints of the training pieces."""
    song_signatures: Sequence[Sketch] = ()
    """One per training piece, to recognize other versions of its song."""

    @property
    def digest(self) -> str:
        """A hash that changes with any training or validation row."""
        if isinstance(self.train, Synthesizer):
            return self.train.kind
        return "-".join(
            split.compute_digest()[:32] for split in (self.train, self.validation) if split
        )

    @property
    def recorded_fingerprints(self) -> list[bytes]:
        """The fingerprints for a checkpoint. Synthetic pieces repeat by design, so have none."""
        return [] if self.is_synthetic else self.fingerprints

    @property
    def event_count(self) -> float:
        """The number of training events, which is infinite for `synth:KIND`."""
        return self.train.events if isinstance(self.train, PackedSplit) else math.inf

    @property
    def events_per_position(self) -> float:
        """The mean number of rows that one position of the view represents."""
        packed = self.train if isinstance(self.train, PackedSplit) else self.validation
        return packed.events / packed.positions if packed else 1.0


def open_training_data(
    src: Any,
    view: str | None = None,
    *,
    default_view: str | None = None,
    known_music: KnownMusic | None = None,
    label_columns: Sequence[str] = (),
    weight_column: str | None = None,
    optional_columns: Sequence[str] = (),
    has_controls: bool = True,
) -> TrainingData:
    """Open `src`, a corpus or `synth:KIND`, for training.

    Without `view`, a sliced dataset keeps its view, and other corpora get `default_view`.
    Validation excludes the songs of `known_music` and of the training split. The corpus must have
    `label_columns` and `weight_column`, except for those in `optional_columns`. With
    `has_controls`, training windows come with controls if the view has them.
    """
    columns = [*label_columns, *filter(None, [weight_column])]
    required_columns = set(columns) - set(optional_columns)
    if (kind := parse_synthetic_kind(src)) is not None:
        if required_columns:
            raise DatasetError(f"synth:{kind}: has no metadata columns")
        return _open_synthetic_data(kind, view or _SYNTHETIC_VIEW)
    corpus = open_corpus(src)
    split = corpus.training_split()
    if corpus.is_synthetic:
        default_view = _SYNTHETIC_VIEW
    view = resolve_corpus_view(corpus, view, default_view or choose_default_view({}))
    first_row = next(split.records()).columns if columns else {}
    # A list, such as `instruments`, is neither a label nor a weight.
    present_columns = [name for name, cell in first_row.items() if not isinstance(cell, np.ndarray)]
    if missing_columns := required_columns - set(present_columns):
        raise DatasetError(
            f"{corpus.name}: has no column {min(missing_columns)!r} of single values; "
            f"it has {', '.join(present_columns) or 'none'}, "
            "and mf tokenize --metadata adds those of a table"
        )
    train = PackedSplit(split, view, columns, has_controls)
    if weight_column:
        train.set_piece_weights(read_piece_weights(train, weight_column))
    return TrainingData(
        name=corpus.name,
        view=view,
        train=train,
        is_synthetic=corpus.is_synthetic,
        fingerprints=list(dict.fromkeys(split.fingerprints)),
        song_signatures=[] if corpus.is_synthetic else compute_training_signatures(corpus, split),
        validation=_pack_validation(
            corpus, split, view, known_music or KnownMusic(), label_columns
        ),
    )


def _open_synthetic_data(kind: str, view: str) -> TrainingData:
    """Return an endless generator of `kind`, with a fixed validation sample."""
    validation_pieces = Synthesizer(kind, "validation").pieces(SYNTHETIC_PIECE_COUNT)
    return TrainingData(
        name=f"synth:{kind}",
        view=view,
        train=Synthesizer(kind),
        validation=PackedSplit(validation_pieces, view),
        is_synthetic=True,
        fingerprints=[],
    )


def _pack_validation(
    corpus: Corpus, train: Split, view: str, known_music: KnownMusic, label_columns: Sequence[str]
) -> PackedSplit | None:
    """Pack the validation pieces whose songs are in neither `known_music` nor `train`, if any."""
    if "validation" not in corpus.splits:
        return None
    is_seen = known_music.match_split(corpus, "validation")
    if not corpus.is_synthetic:
        is_seen |= np.isin(corpus.songs["validation"], train.select_kept(corpus.songs["train"]))
    if is_seen.all():
        return None
    try:
        return PackedSplit(corpus.splits["validation"].drop_records(is_seen), view, label_columns)
    except DatasetError as error:
        _log.warning(f"{corpus.name}: {error}")
        return None
