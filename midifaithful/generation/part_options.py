"""Expresses a set of parts as the `tracks` and `channels` options of `fill`."""

from collections.abc import Iterable

from ..errors import SettingsError
from ..tokens.notes import Notes


def build_part_options(notes: Notes, parts: Iterable[tuple[int, int]]) -> dict[str, list[int]]:
    """Return options that select exactly `parts`: pairs of a track and a channel, counted from 0.

    Raise `SettingsError` for a part whose track and whose channel both have an unselected part.
    """
    selected = set(parts)
    others = set(zip(notes.track.tolist(), notes.channel.tolist(), strict=True)) - selected
    other_tracks = {track for track, _ in others}
    other_channels = {channel for _, channel in others}
    options: dict[str, set[int]] = {}
    for track, channel in selected:
        if track not in other_tracks:
            options.setdefault("tracks", set()).add(track + 1)
        elif channel not in other_channels:
            options.setdefault("channels", set()).add(channel + 1)
        else:
            raise SettingsError(
                f"channel {channel + 1} of track {track + 1} cannot be selected alone; "
                "also select the other parts of that track, or of that channel"
            )
    return {name: sorted(numbers) for name, numbers in options.items()}
