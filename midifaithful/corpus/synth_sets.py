"""Synthetic sets on disk: as a dataset, or as MIDI files in a directory per split."""

from collections.abc import Iterator
from itertools import cycle, islice

from ..codec.decode import detokenize
from ..io.output_directories import create_output_directory
from ..io.output_files import StrPath
from ..io.progress import ProgressCallback
from ..io.validation import validate_integer
from .split_names import SPLITS
from .store.manifest import Manifest
from .store.shards import Record
from .store.writer import write_dataset
from .synth import Synthesizer

# The splits get 60%, 10% and 30% of the pieces, ordered so that even three pieces cover them all.
_SPLIT_CYCLE = (
    "train",
    "validation",
    "test",
    "train",
    "train",
    "test",
    "train",
    "train",
    "test",
    "train",
)


def write_synthetic(
    kind: str,
    out: StrPath,
    *,
    pieces: int = 10_000,
    seed: int = 0,
    midi: bool = False,
    force: bool = False,
    report: ProgressCallback | None = None,
) -> Manifest:
    """Write a set of `kind`, and return its `pieces` by split and `entropy_floor` by view.

    The floor is in bits per event on the validation pieces, and is empty if there are none.
    """
    pieces, seed = validate_integer("pieces", pieces, 1), validate_integer("seed", seed)
    synthesizers = {split: Synthesizer(kind, split) for split in SPLITS}
    summary: Manifest = {"kind": kind, "seed": seed, "pieces": {}, "entropy_floor": {}}

    def iter_records() -> Iterator[Record]:
        """Yield each piece's record, and fill in `summary` along the way."""
        streams = {split: synthesizer.stream(seed) for split, synthesizer in synthesizers.items()}
        counts = summary["pieces"]
        validation = []
        for index, split in enumerate(islice(cycle(_SPLIT_CYCLE), pieces)):
            piece = next(streams[split])
            yield Record(piece, f"{split}/{index:06d}.mid", split)
            counts[split] = counts.get(split, 0) + 1
            if split == "validation":
                validation.append(piece)
            if report:
                report(index + 1, pieces)
        if validation:
            full_floor = synthesizers["validation"].entropy_floor(validation, "full")
            notes_floor = synthesizers["validation"].entropy_floor(validation, "notes")
            summary["entropy_floor"] = {
                "full": full_floor,
                "pedal": notes_floor,
                "notes": notes_floor,
            }

    if midi:
        with create_output_directory(out, force=force) as staging_directory:
            for record in iter_records():
                (staging_directory / record.split).mkdir(exist_ok=True)
                (staging_directory / record.path).write_bytes(detokenize(record.tokens))
    else:
        write_dataset(iter_records(), out, {"synthetic": summary}, force=force)
    return summary
