"""A run directory: which files belong to the run, and how a new run replaces an earlier one."""

import logging
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

from ..errors import OutputError, SettingsError
from ..io.output_directories import (
    check_replaceable,
    contains_text,
    has_contents,
    publish_directory,
)
from ..io.output_files import (
    TEMPORARY_PREFIX,
    StrPath,
    check_not_input,
    create_output_file,
    is_same_file,
)
from .checkpoint import BEST_FILE, LAST_FILE, Checkpoint
from .metrics import METRICS_FILE, PLOT_FILE, TENSORBOARD_DIRECTORY
from .settings import Settings, read_options

_SETTINGS_FILES = "settings.toml", "settings-used.toml"
"""The second is used if the first is the user's file."""
_CARD_FILE = "README.md"
_CARD_CHECKSUM_PREFIX = b"\n<!-- mf replaces this file only while it is unedited: "
_STAGING_DIRECTORY = f"{TEMPORARY_PREFIX}new-run"

_log = logging.getLogger(__name__)


class RunDirectory:
    """Manages the output directory `root`. The run writes its files in `path`.

    If `root` holds an earlier run, `path` is a hidden staging directory until the new run has a
    validated model. Otherwise it is `root`. The user's `config` file is never replaced.
    """

    def __init__(self, root: Path, config: StrPath | None, *, resume: bool, force: bool) -> None:
        self.root = root
        self._config = config
        resumable = [
            path for path in (root / _STAGING_DIRECTORY, root) if (path / LAST_FILE).is_file()
        ]
        self.is_resuming = resume and bool(resumable)
        if self.is_resuming:
            self.path = resumable[0]
            return
        if has_contents(root) and not force:
            hint = "--resume to continue it, or " if resumable else ""
            raise OutputError(f"{root}: is not empty; use {hint}--force to start a new run in it")
        earlier_files = self._find_run_files()
        outputs = (root / name for name in (BEST_FILE, LAST_FILE, METRICS_FILE, PLOT_FILE))
        check_replaceable(outputs, earlier_files)
        self.path = root / _STAGING_DIRECTORY if earlier_files else root

    @property
    def is_staged(self) -> bool:
        """Whether the run writes to the staging directory, with an earlier run still in `root`."""
        return self.path != self.root

    def check_preserves(self, input_path: Path) -> None:
        """Raise `OutputError` if this run would replace `input_path`."""
        for run_file in self._find_run_files():
            check_not_input(run_file, input_path)

    def start_run(self, checkpoint: Checkpoint) -> None:
        """Write the run's first files. Call this after every check that can reject the run."""
        if not (self.is_resuming and self.is_staged):
            shutil.rmtree(self.root / _STAGING_DIRECTORY, ignore_errors=True)
        if self.is_staged:
            _log.info(f"The earlier run stays in {self.root} until this one's first validation.")
        elif not self.is_resuming:
            checkpoint.save(self.path / LAST_FILE)  # First, so that a crash leaves a resumable run.
        self._write_settings(checkpoint.settings)

    def _write_settings(self, settings: Settings) -> None:
        """Write `settings` to the first of `_SETTINGS_FILES` that is not the user's file."""
        text = settings.format_toml()
        run_files = self._find_run_files()
        for name in _SETTINGS_FILES:
            file = self.root / name
            if file in run_files or not file.exists():
                with create_output_file(self.path / name, force=True) as temporary_path:
                    temporary_path.write_text(text, "utf-8")
                return
            if file.is_file() and file.read_text("utf-8", "replace") == text:
                return
            _log.info(f"{file} is left unchanged, so it does not hold this run's settings.")

    def write_card(self, text: str) -> None:
        """Write the model card, unless the user wrote or edited the existing README.md."""
        file = self.root / _CARD_FILE
        if not file.exists() or _is_unedited_card(file):
            with create_output_file(file, force=True) as temporary_path:
                temporary_path.write_bytes(_append_checksum(text.encode()))

    def publish_staged_run(self) -> None:
        """Replace the earlier run in `root` with the staged one."""
        # `MetricsLog.set_directory` writes the events again.
        shutil.rmtree(self.path / TENSORBOARD_DIRECTORY, ignore_errors=True)
        publish_directory(self.path, self.root, self._find_run_files())
        self.path = self.root

    def remove_unsaved_run(self) -> None:
        """Remove the staging directory if it holds no checkpoint to resume from."""
        if self.is_staged and not (self.path / LAST_FILE).exists():
            shutil.rmtree(self.path, ignore_errors=True)

    def _find_run_files(self) -> list[Path]:
        """Return the files in `root` that `mf train` wrote, judged by content, except `config`."""
        root = self.root
        metrics = root / METRICS_FILE
        files = [
            file
            for file in (root / BEST_FILE, root / LAST_FILE)
            if contains_text(file, b"model.backbone.")
        ]
        if metrics.is_file() and (files or contains_text(metrics, b'"bits_per_event"')):
            files += [metrics, root / PLOT_FILE]
        event_files = (root / TENSORBOARD_DIRECTORY).glob("events.out.tfevents.*")
        files += [file for file in event_files if contains_text(file, b"train/bits_per_event")]
        files += filter(_is_generated_settings_file, (root / name for name in _SETTINGS_FILES))
        files += filter(_is_unedited_card, [root / _CARD_FILE])
        return [
            file for file in files if file.exists() and not is_same_file(file, self._config or "")
        ]


def _is_generated_settings_file(file: Path) -> bool:
    """Return whether `file` is exactly what `Settings.format_toml` writes."""
    with suppress(OSError, SettingsError, TypeError):
        return Settings(**read_options(file)).format_toml() == file.read_text("utf-8")
    return False


def _append_checksum(card: bytes) -> bytes:
    """Return `card` followed by an HTML comment with its CRC-32."""
    return card + _CARD_CHECKSUM_PREFIX + b"%08x -->\n" % zlib.crc32(card)


def _is_unedited_card(file: Path) -> bool:
    """Return whether `file` is a model card that still matches its checksum."""
    content = file.read_bytes() if file.is_file() else b""
    card, _, _ = content.rpartition(_CARD_CHECKSUM_PREFIX)
    return _append_checksum(card) == content
