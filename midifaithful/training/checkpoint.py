"""Checkpoints: self-describing safetensors files. Loading one executes no code."""

import json
import logging
import zlib
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ..analysis.chord_transitions import TRANSITIONS_SHAPE
from ..analysis.sketch import PHRASE_HASH_DTYPE, Sketch
from ..corpus.fingerprint import FINGERPRINT_DTYPE
from ..corpus.windows.primers import Primer
from ..errors import TokenError, TrainingError
from ..io.output_files import StrPath, create_output_file
from ..io.validation import matches_schema
from ..model.music import MusicModel
from .known_music import KnownMusic
from .primer_tensors import export_primers, read_primers
from .settings import Settings, validate_options, validate_settings

FORMAT_VERSION = 3
BEST_FILE = "best.safetensors"
LAST_FILE = "last.safetensors"
STARTER = "starter"
"""The name of the bundled model. A run directory of the same name takes precedence."""
VERSION_1_DIGEST_PREFIX = "version 1:"
"""Marks the `source` of a format 1 run, whose digest ignores transposition and velocity."""
VERSION_2_DIGEST_PREFIX = "version 2:"
"""Marks the `source` of a format 2 run, for which MIDI files were split by other rules."""

_METADATA_KEY = "midifaithful"
_HEADER_SIZE_BYTES = 8
"""A safetensors file starts with the size of its JSON header, as a little-endian integer."""
_PROGRESS_SCHEMA = {
    "step": int,
    "batches": int,
    "events": int,
    "best_step": int,
    "seconds": float,
    "best_bits": (float, None),
    "unlogged": [float],
    "source": str,
}
_MAX_WEIGHT_MAGNITUDE = 1e12

_log = logging.getLogger(__name__)


@dataclass
class RunProgress:
    """A run's progress. With the weights and the optimizer state, it is enough to resume."""

    step: int = 0
    batches: int = 0
    """The index of each process's next batch."""
    events: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_bits: float | None = None
    unlogged: list[float] = field(default_factory=list)
    """The loss totals (nats by field, then the event count) since the last metrics record."""
    source: str = ""
    """`TrainingData.digest` of the run's data."""


@dataclass
class Checkpoint:
    """A model with its settings, its progress, and identifiers of its training pieces."""

    model: MusicModel
    settings: Settings
    progress: RunProgress
    fingerprints: list[bytes]
    primers: list[Primer] = field(default_factory=list)
    """The starts of some training pieces. Generation without a prompt continues one of these."""
    optimizer_state: dict[str, Tensor] = field(default_factory=dict)
    song_signatures: list[Sketch] = field(default_factory=list)
    chord_transitions: NDArray[np.float32] | None = None
    """For the planner of a model with controls. See `analysis.chord_transitions`."""

    @property
    def known_music(self) -> KnownMusic:
        """The music that the model was trained on."""
        return KnownMusic(self.fingerprints, self.song_signatures)

    def save(self, path: Path, weight_dtype: torch.dtype = torch.float32) -> None:
        """Replace `path` atomically. Raise `FloatingPointError` if a weight is not finite."""
        if not torch.stack([weight.isfinite().all() for weight in self.model.parameters()]).all():
            raise FloatingPointError
        tensors = self._collect_tensors(weight_dtype)
        metadata: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "progress": asdict(self.progress),
            "labels": self.model.labels.values,
            "feature_schema": self.model.fields.feature_schema.description,
        }
        metadata["crc32"] = _compute_checksum(metadata, tensors)
        with create_output_file(path, force=True) as temporary_path:
            temporary_path.write_bytes(save(tensors, {_METADATA_KEY: json.dumps(metadata)}))

    def _collect_tensors(self, weight_dtype: torch.dtype) -> dict[str, Tensor]:
        """Return the file's tensors by stored name, contiguous and on the CPU.

        The format stores song signatures as `keepsake*`.
        """
        fingerprints = np.frombuffer(bytearray().join(self.fingerprints), np.uint8)
        signature_bytes = bytearray().join(hashes.tobytes() for hashes in self.song_signatures)
        signature_sizes = [len(hashes) for hashes in self.song_signatures]
        weights = self.model.state_dict()
        tensors = {
            "keepsakes": torch.from_numpy(np.frombuffer(signature_bytes, np.uint8)),
            "keepsake_sizes": torch.tensor(signature_sizes, dtype=torch.int32),
            "fingerprints": torch.from_numpy(fingerprints.reshape(-1, FINGERPRINT_DTYPE.itemsize)),
            **export_primers(self.primers),
            **{f"model.{name}": tensor.to(weight_dtype) for name, tensor in weights.items()},
            **{f"optimizer.{name}": tensor for name, tensor in self.optimizer_state.items()},
        }
        if self.chord_transitions is not None:
            tensors["chord_transitions"] = torch.from_numpy(self.chord_transitions)
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}


def load_checkpoint(run: StrPath) -> Checkpoint:
    """Load a checkpoint file, or a run directory's best one, on the CPU and in eval mode."""
    path = find_checkpoint_path(run)
    checkpoint = read_checkpoint(path)
    if path.name == LAST_FILE and not checkpoint.progress.step:
        raise TrainingError(
            f"{run}: was stopped before it saved any training; continue it with mf train --resume"
        )
    if path.name == LAST_FILE and Path(run).is_dir():
        _log.warning(
            f"{run}: has no {BEST_FILE}; using {LAST_FILE}, from step {checkpoint.progress.step:,}"
        )
    return checkpoint


def read_checkpoint(path: Path) -> Checkpoint:
    """Read the checkpoint file `path`. Raise `TrainingError` if any part of it is damaged."""
    try:
        # safetensors opens only UTF-8 paths, and maps the file, which Windows then cannot replace.
        data = path.read_bytes()
        tensors = load(data)
        header_end = _HEADER_SIZE_BYTES + int.from_bytes(data[:_HEADER_SIZE_BYTES], "little")
        header = json.loads(data[_HEADER_SIZE_BYTES:header_end])
        metadata = json.loads(header["__metadata__"][_METADATA_KEY])
        if metadata["format_version"] > FORMAT_VERSION:
            raise TrainingError(
                f"{path}: has format version {metadata['format_version']}, and this mf reads "
                f"up to version {FORMAT_VERSION}; upgrade midifaithful"
            )
        _check_integrity(metadata, tensors)
        return _build_checkpoint(metadata, tensors)
    except (
        SafetensorError,
        TokenError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise TrainingError(
            f"{path}: is damaged, or is not a checkpoint of mf train ({error})"
        ) from error
    except RuntimeError as error:
        raise TrainingError(f"{path}: its weights do not match its settings") from error


def find_checkpoint_path(run: StrPath) -> Path:
    """Return the file that `load_checkpoint` reads for a file, a run directory or `starter`."""
    run = Path(run)
    if run.is_file():
        return run
    for name in (BEST_FILE, LAST_FILE):
        if (run / name).is_file():
            return run / name
    if run == Path(STARTER):
        return Path(str(files("midifaithful.data") / STARTER / BEST_FILE))
    cause = f"contains no {BEST_FILE}" if run.is_dir() else "no such run"
    raise TrainingError(f"{run}: {cause}; name a directory that mf train wrote, or {STARTER}")


def _compute_checksum(metadata: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    """Return the CRC-32 of `metadata` and of every tensor's name, dtype, shape and bytes."""
    shapes = {name: (str(tensor.dtype), tensor.shape) for name, tensor in tensors.items()}
    crc = zlib.crc32(json.dumps([metadata, shapes], sort_keys=True).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, crc)
    return crc


def _check_integrity(metadata: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Raise `ValueError` if the metadata is malformed or the contents are corrupted."""
    if not matches_schema(metadata, {"format_version": int, "progress": _PROGRESS_SCHEMA}):
        raise ValueError("its progress metadata is malformed")
    if metadata["format_version"] > 1:
        checksummed = {key: value for key, value in metadata.items() if key != "crc32"}
        if metadata["crc32"] != _compute_checksum(checksummed, tensors):
            raise ValueError("its checksum does not match")
        return
    # Format 1 has no checksum, but random bytes decode to floats of every magnitude.
    for name, tensor in tensors.items():
        max_magnitude = _MAX_WEIGHT_MAGNITUDE if name.startswith("model.") else torch.inf
        if tensor.is_floating_point() and not (tensor.abs() < max_magnitude).all():
            raise ValueError(f"{name} contains values that are out of range")


def _build_checkpoint(metadata: dict[str, Any], tensors: dict[str, Tensor]) -> Checkpoint:
    """Build a checkpoint from a file's contents. A size mismatch raises `RuntimeError`."""
    settings = validate_settings(Settings(**validate_options(metadata["settings"])))
    # A block has 12 * width**2 weights. Check first: a small file could request all memory.
    if 12 * settings.layers * settings.width**2 > sum(map(torch.numel, tensors.values())):
        raise RuntimeError
    with torch.random.fork_rng(devices=[]):
        model = MusicModel(settings, labels=metadata.get("labels"))
    # Formats 1 and 2 store no schema. Their features are those of format 3, less the controls.
    schema = model.fields.feature_schema.description
    if metadata["format_version"] >= 3 and metadata["feature_schema"] != schema:
        raise ValueError("its model was trained on other input features than this mf computes")
    model.load_state_dict(_select_tensors(tensors, "model."))
    progress = RunProgress(**metadata["progress"])
    if metadata["format_version"] <= 1:
        progress.source = VERSION_1_DIGEST_PREFIX + progress.source
    elif metadata["format_version"] == 2:
        progress.source = VERSION_2_DIGEST_PREFIX + progress.source
    return Checkpoint(
        model=model.eval(),
        settings=settings,
        progress=progress,
        fingerprints=[row.tobytes() for row in tensors["fingerprints"].numpy()],
        primers=read_primers(tensors),
        optimizer_state=_select_tensors(tensors, "optimizer."),
        song_signatures=_read_song_signatures(tensors),
        chord_transitions=_read_chord_transitions(tensors) if settings.controls else None,
    )


def _select_tensors(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def _read_chord_transitions(tensors: dict[str, Tensor]) -> NDArray[np.float32]:
    counts = tensors["chord_transitions"].float().numpy()
    if counts.shape != TRANSITIONS_SHAPE or not (np.isfinite(counts) & (counts >= 0)).all():
        raise ValueError("its chord transitions are not a table of counts")
    return counts


def _read_song_signatures(tensors: dict[str, Tensor]) -> list[Sketch]:
    """Return the stored song signatures, one per training piece. Format 1 has none."""
    if "keepsakes" not in tensors:
        return []
    hashes = np.frombuffer(tensors["keepsakes"].numpy().tobytes(), PHRASE_HASH_DTYPE)
    return np.split(hashes, tensors["keepsake_sizes"].numpy().cumsum())[:-1]
