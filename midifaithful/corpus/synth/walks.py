"""The scales and rhythms of the synthetic sets, and the random walks over a scale."""

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

LOWEST_PITCH, HIGHEST_PITCH = 21, 108
"""The piano's range, which bounds every walk."""


def load_patterns(name: str, percent: int, *, held_out: bool) -> list[list[float]]:
    """Return the held-out patterns of `name` (`scales` or `rhythms`), or the remaining ones.

    About `percent` percent of the patterns are held out, in complete families.
    """
    families = json.loads(files("midifaithful.data").joinpath(f"{name}.json").read_bytes())
    return [
        member
        for family in families["families"]
        if (family.get("held_out_at", 100) <= percent) == held_out
        for member in family["members"].values()
    ]


def list_scale_tones(scale: list[float], tonic: int) -> list[float]:
    """Return the tones of `scale` in the piano's range, ascending, in cents above MIDI pitch 0."""
    tonics = range(tonic % 12, HIGHEST_PITCH + 1, 12)
    tones = (100 * pitch + degree for pitch in tonics for degree in scale)
    return [cents for cents in tones if 100 * LOWEST_PITCH <= cents <= 100 * HIGHEST_PITCH]


class WalkState(NamedTuple):
    """The state of a walk, which determines its possible next states."""

    tone_index: int
    """The index of the current note in `list_scale_tones`."""
    length_factor: int = 1
    """A factor on the length of the note and of the rest after it."""
    step: int = 0
    """Steps since the pattern of runs began."""
    direction: int = 0
    """The direction of the latest extra run: 1 up, -1 down."""


# Each walk returns the equally likely successors of `state`. The scale has `tone_count` tones in
# the piano's range, and `octave_size` tones per octave.


def repeat_note(state: WalkState, tone_count: int, octave_size: int) -> tuple[WalkState, ...]:
    """Stay on the same note."""
    return (state,)


@cache
def step_randomly(state: WalkState, tone_count: int, octave_size: int) -> tuple[WalkState, ...]:
    """Move one degree up or down, within the piano's range."""
    neighbours = (state.tone_index - 1, state.tone_index + 1)
    return tuple(WalkState(index) for index in neighbours if 0 <= index < tone_count)


@cache
def step_in_octave_runs(
    state: WalkState, tone_count: int, octave_size: int, max_length_factor: int = 1
) -> tuple[WalkState, ...]:
    """Run an octave up and back down, then an extra octave in either direction that fits.

    An extra run in the same direction as the previous one doubles the note lengths, up to
    `max_length_factor`.
    """
    tone_index, length_factor, step, direction = state
    next_step = (step + 1) % (3 * octave_size)
    if step != 2 * octave_size:
        if step < octave_size:
            move = 1
        elif step < 2 * octave_size:
            move = -1
        else:
            move = direction
        return (WalkState(tone_index + move, length_factor, next_step, direction),)
    return tuple(
        WalkState(
            tone_index + new_direction,
            min(2 * length_factor, max_length_factor)
            if new_direction == direction
            else length_factor,
            next_step,
            new_direction,
        )
        for new_direction in (-1, 1)
        if 0 <= tone_index + new_direction * octave_size < tone_count - octave_size
    )
