"""The exceptions that invalid input or arguments can cause."""


class MidiFaithfulError(Exception):
    """The base class of every error caused by invalid input or an invalid call."""


class MidiError(MidiFaithfulError):
    """Bytes that cannot be parsed as MIDI."""


class TokenError(MidiFaithfulError):
    """Invalid rows, an invalid layout or an invalid token file."""


class OutputError(MidiFaithfulError):
    """An output path that cannot be written, or that would overwrite existing data."""


class DatasetError(MidiFaithfulError):
    """A corpus, dataset or table that is invalid for the requested operation."""


class SettingsError(MidiFaithfulError, ValueError):
    """An option or argument with an invalid value."""


class TrainingError(MidiFaithfulError):
    """A training run that cannot be started, continued or loaded."""
