"""Recognizing a model's training songs in a corpus, so that they are not taken as held out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..analysis.sketch import Sketch
from ..analysis.song_signatures import match_song_signatures, select_song_signatures
from ..corpus.fingerprint import are_copies
from ..corpus.store import Corpus
from ..corpus.store.split import Split


class KnownMusic(NamedTuple):
    """Identifiers of the music that a model was trained on."""

    fingerprints: Sequence[bytes] = ()
    """These match copies of a piece."""
    song_signatures: Sequence[Sketch] = ()
    """These match other versions of a song."""

    def match_split(self, corpus: Corpus, split: str) -> NDArray[np.bool_]:
        """Return, for each record of `split`, whether it is a copy or version of this music."""
        is_known = are_copies(corpus.split(split).fingerprints, self.fingerprints)
        if self.song_signatures and not corpus.is_synthetic:
            sketches = [summary.sketch for summary in corpus.summaries[split]]
            is_known |= match_song_signatures(sketches, self.song_signatures)
        return is_known


def compute_training_signatures(corpus: Corpus, train: Split) -> list[Sketch]:
    """Return a song signature for each piece of `train`, the training split of `corpus`."""
    # The windows of a sliced piece share one summary object, so its identity names the piece.
    training_ids = {id(summary) for summary in train.select_kept(corpus.summaries["train"])}
    pieces = {
        id(summary): (summary.sketch, song_id)
        for name, summaries in corpus.summaries.items()
        for summary, song_id in zip(summaries, corpus.songs[name], strict=True)
    }
    sketches, song_ids = zip(*pieces.values(), strict=True)
    is_training_piece = np.array([piece_id in training_ids for piece_id in pieces])
    return select_song_signatures(sketches, np.array(song_ids), is_training_piece)
