"""A run's settings: read from flags or TOML, validated, and completed with defaults."""

import json
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import torch

from ..distributions import ACTIVATIONS, HEADS, HEADS_WITH_ACTIVATION
from ..errors import SettingsError
from ..io.output_files import StrPath
from ..io.validation import (
    format_value,
    unwrap_scalar,
    validate_choice,
    validate_integer,
    validate_number,
)
from ..model.config import ModelConfig
from ..tokens.views import VIEWS

Options = dict[str, Any]
"""A subset of the fields of `Settings`, by name."""

PRESETS: dict[str, Options] = tomllib.loads(
    files("midifaithful.data").joinpath("presets.toml").read_text("utf-8")
)
BUDGET_SETTINGS = ("steps", "events", "minutes")
MACHINE_SETTINGS = ("device", "precision", "compile")
MAX_FLASH_HEAD_SIZE = 256
_TARGET_HEAD_SIZE = 64
_DEFAULT_EPOCHS = 8
_FINE_TUNING_EPOCHS = 4
_MIN_DEFAULT_STEPS = 60
_MAX_BATCH_POSITIONS_WITHOUT_CUDA = 4096
_ALL_FIELDS = tuple(dict.fromkeys(name for view in VIEWS.values() for name in view.fields))
_TICK_FIELD = "tick"
"""The field that `tick_head` predicts, and that the `paper` model requires."""


@dataclass(frozen=True, kw_only=True)
class Settings(ModelConfig):
    """All settings of a run. Exactly one of `steps`, `events` and `minutes` is set."""

    preset: str
    augment: bool = True
    batch: int
    """Windows per forward pass, in each process."""
    accumulate: int = 1
    """Forward passes per optimizer step."""
    learning_rate: float
    weight_decay: float = 0.1
    loss_weights: dict = field(default_factory=dict)
    labels: list = field(default_factory=list)
    """The metadata columns on which the model is conditioned."""
    weights: str | None = None
    """The metadata column that multiplies each piece's sampling probability."""
    steps: int | None = None
    events: int | None = None
    minutes: float | None = None
    validate_every: int = 5000
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    compile: bool | None = None

    def compute_step_limit(self, events_per_step: float) -> int | None:
        """Return the budget in steps, or None if it is in minutes."""
        return self.steps if self.events is None else max(1, int(self.events / events_per_step))

    def format_toml(self) -> str:
        """Return these settings as TOML that `read_options` reads."""
        values = asdict(self)
        loss_weights = values.pop("loss_weights")
        values |= {f"loss_weights.{name}": weight for name, weight in loss_weights.items()}
        return "".join(
            f"{name} = {json.dumps(value)}\n" for name, value in values.items() if value is not None
        )


_TYPES: dict[str, Any] = {
    setting.name: (get_args(setting.type) or [setting.type])[0] for setting in fields(Settings)
}
"""Each setting's type, without the `| None`."""
_TYPE_NAMES = {
    bool: "true or false",
    str: "text",
    dict: "a table of fields",
    list: "a list of columns",
}
_CHOICES: dict[str, Collection[str]] = {
    "preset": PRESETS,
    "view": VIEWS,
    "tick_head": HEADS,
    "activation": ACTIVATIONS,
    "precision": ("auto", "bf16", "float32"),
}
_MAX_HEADS = 1024
_RANGES: dict[str, Any] = {
    "layers": (1, 96),
    "heads": (1, _MAX_HEADS),
    "width": (8, 8192),
    "context": (2, 32768),
    "dropout": (0, 0.9),
    "batch": (1, 4096),
    "accumulate": (1, 1024),
    "learning_rate": (1e-9, 1e3),
    "weight_decay": (0, 10),
    "steps": (1, 10**12),
    "events": (1, 10**15),
    "minutes": (0.001, 10**7),
    "validate_every": (1, 10**12),
    "seed": (0, 2**32 - 1),
}
_LOSS_WEIGHT_RANGE = 0, 1000


def read_options(path: StrPath) -> Options:
    """Read and validate a TOML file whose keys are the flags of `mf train`."""
    try:
        return validate_options(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: is not UTF-8 text, as TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from None


def validate_options(options: Mapping[str, Any]) -> Options:
    """Return `options` normalized and without None values, or raise `SettingsError`."""
    validated = {}
    for key, value in options.items():
        name = key.replace("-", "_")
        if name not in _TYPES:
            matches = get_close_matches(name.lower(), _TYPES, 1)
            hint = f"did you mean {matches[0]}?" if matches else f"there are {', '.join(_TYPES)}"
            raise SettingsError(f"there is no setting {key!r}; {hint}")
        if name in validated:
            raise SettingsError(f"{name} is set twice")
        if value is not None:
            validated[name] = _validate_value(name, value, _TYPES[name])
    if len(budgets := [name for name in BUDGET_SETTINGS if name in validated]) > 1:
        raise SettingsError(f"give one budget, not {' and '.join(budgets)}")
    return validated


def _validate_value(name: str, value: Any, expected_type: type) -> Any:
    """Return the setting's `value` as `expected_type`. A list may be comma-separated text."""
    if expected_type is int:
        return validate_integer(name, value, *_RANGES[name])
    if expected_type is float:
        return validate_number(name, value, *_RANGES[name])
    if expected_type is list and isinstance(value, str | tuple | list):
        items = value.split(",") if isinstance(value, str) else value
        return list(dict.fromkeys(_validate_value(name, item, str).strip() for item in items))
    value = unwrap_scalar(value)
    if type(value) is not expected_type:
        raise SettingsError(
            f"{name} is {format_value(value)}; it must be {_TYPE_NAMES[expected_type]}"
        )
    if name in _CHOICES:
        return validate_choice(name, str(value).lower(), _CHOICES[name])
    return _validate_loss_weights(value) if isinstance(value, dict) else value


def _validate_loss_weights(loss_weights: dict[str, Any]) -> dict[str, float]:
    if unknown := loss_weights.keys() - set(_ALL_FIELDS):
        raise SettingsError(f"there is no field {unknown.pop()!r}; choose from {_ALL_FIELDS}")
    return {
        name: validate_number(f"the loss weight of {name}", weight, *_LOSS_WEIGHT_RANGE)
        for name, weight in loss_weights.items()
    }


def merge_options(base: Options, overrides: Options) -> Options:
    """Return `base` updated with `overrides`, whose budget replaces one in any unit."""
    if any(name in overrides for name in BUDGET_SETTINGS):
        base = {name: value for name, value in base.items() if name not in BUDGET_SETTINGS}
    return base | overrides


def choose_default_view(options: Options) -> str:
    """Return the first of `VIEWS` that has every field that `options` refer to.

    If none has them all, return the first view; `validate_settings` then names the missing field.
    """
    required_fields = set(options.get("loss_weights", ()))
    if options.get("paper") or "tick_head" in options:
        required_fields.add(_TICK_FIELD)
    suitable = [name for name, view in VIEWS.items() if required_fields <= set(view.fields)]
    return next(iter(suitable or VIEWS))


def complete_settings(
    options: Options, device: torch.device, event_count: float, *, is_fine_tuning: bool = False
) -> Settings:
    """Return validated `options` with defaults for `device` and a corpus of `event_count` rows."""
    preset_name = options.get("preset") or _choose_preset(device, event_count)
    preset = PRESETS[preset_name]
    values = merge_options(preset, options | {"preset": preset_name})
    if "batch" not in options and device.type != "cuda":
        max_batch = _MAX_BATCH_POSITIONS_WITHOUT_CUDA // values["context"]
        values["batch"] = max(1, min(values["batch"], max_batch))
    if "heads" not in options and "width" in options:
        values["heads"] = _choose_head_count(values["width"])
    positions_per_step = values["batch"] * values["context"] * values.get("accumulate", 1)
    if not any(name in options for name in BUDGET_SETTINGS):
        epochs = _FINE_TUNING_EPOCHS if is_fine_tuning else _DEFAULT_EPOCHS
        default_events = max(epochs * event_count, _MIN_DEFAULT_STEPS * positions_per_step)
        values["events"] = int(min(preset["events"], default_events))
    planned_events = (
        values.get("events") or values.get("steps", 0) * positions_per_step or preset["events"]
    )
    values.setdefault("dropout", 0.1 if planned_events > event_count else 0.0)
    return validate_settings(Settings(**values))


def validate_settings(settings: Settings) -> Settings:
    """Return `settings`, or raise `SettingsError` if two of them conflict."""
    if settings.width % (2 * settings.heads):
        raise SettingsError(
            f"width is {settings.width}; it must be a multiple of twice the {settings.heads} heads"
        )
    if settings.activation and settings.tick_head not in HEADS_WITH_ACTIVATION:
        raise SettingsError(
            f"the {settings.tick_head} head takes no activation; "
            f"those that do are {', '.join(HEADS_WITH_ACTIVATION)}"
        )
    view_fields = VIEWS[settings.view].fields
    if unknown := settings.loss_weights.keys() - set(view_fields):
        raise SettingsError(
            f"the {settings.view} view has no field {unknown.pop()!r}; it has {view_fields}"
        )
    has_custom_tick_head = settings.tick_head != ModelConfig.tick_head
    if (settings.paper or has_custom_tick_head) and _TICK_FIELD not in view_fields:
        tick_views = [name for name, view in VIEWS.items() if _TICK_FIELD in view.fields]
        raise SettingsError(
            f"the {settings.view} view has no ticks, so it takes neither a tick head nor the "
            f"preset `paper`; use --view {' or '.join(tick_views)}"
        )
    if settings.controls and not VIEWS[settings.view].has_controls:
        raise SettingsError(f"the {settings.view} view has no controls; use --view bars")
    if settings.paper and settings.relations:
        raise SettingsError("Maat's model has no interval relations")
    return settings


def _choose_preset(device: torch.device, event_count: float) -> str:
    """Return the largest preset that suits both `device` and a corpus of `event_count` rows."""
    if device.type == "cuda":
        has_24_gb = torch.cuda.get_device_properties(device).total_memory > 22e9
        if has_24_gb and event_count > 1e7:
            return "base"
        return "small" if event_count > 1e6 else "tiny"
    return "small" if device.type == "mps" and event_count > 5e7 else "tiny"


def _choose_head_count(width: int) -> int:
    """Return the head count for a head size near 64. Flash attention needs 8 * k, up to 256."""

    def compute_penalty(head_count: int) -> tuple[bool, bool, float]:
        size = width // head_count
        size_ratio = max(size / _TARGET_HEAD_SIZE, _TARGET_HEAD_SIZE / size)
        return size > MAX_FLASH_HEAD_SIZE, size % 8 > 0, size_ratio

    candidates = [count for count in range(1, _MAX_HEADS + 1) if width % (2 * count) == 0]
    return min(candidates, key=compute_penalty, default=1)
