"""Draws a piano roll with chord symbols, above lanes for lyrics, drums, pedal, bend and tempo."""

import math
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba_array
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from ..analysis.analyze import analyze
from ..errors import SettingsError
from ..io.output_files import StrPath
from ..tokens.names import get_drum_name, get_instrument_name, get_note_name
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from .figure import FAINT, INK, MUTED, PALETTE, create_figure
from .lyrics import read_syllables
from .performance import Performance, resolve_time_range
from .summary import compute_tempo_curve, format_headline, format_time, rank_by_count
from .text_layout import FONT_SIZE, arrange_labels, measure_text

_WIDTH_INCHES = 14
_LANE_WIDTH_POINTS = (_WIDTH_INCHES - 1.6) * 72
"""The narrowest that a lane gets beside its labels."""
_COLOR_BAR_INCHES = 0.9
_CHORD_ROW_COUNT = 2
_CHORD_ROW_INCHES = 0.14
_MAX_HEIGHT_INCHES = 17
_SYSTEM_SECONDS = 45
"""Longer music wraps into several systems, like a score, as far as the height allows."""
_PIXEL_COUNT = 1600
"""The approximate width of a lane. Nothing finer is drawn, which bounds the work."""
_MIN_NOTE_PIXELS = 2.5
_NOTE_HALF_HEIGHT = 0.45
"""In semitones."""
_MAX_DRUM_ROWS = 16
_MAX_BAR_LINES, _MAX_BAR_NUMBERS = 160, 40
_NEW_COLOR = "#ffe9a8"
_SURPRISE_COLORS = LinearSegmentedColormap.from_list(
    "surprise", ["#aebdd4", "#e3a008", "#d6202c", "#4a0418"]
).with_extremes(bad=FAINT)
_ALPHA = 3
"""The column of the opacity in an array of RGBA colors."""
_BLACK_KEYS = (1, 3, 6, 8, 10)
_TIME_LABEL_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)


class _Lane(NamedTuple):
    height_inches: float
    draw: Callable[[Axes, NDArray[np.float64]], None]
    """Fills the axes, given the time of each pixel column in seconds."""


def save_piano_roll(
    tokens: Tokens,
    path: StrPath | BinaryIO,
    title: str = "",
    force: bool = False,
    *,
    start_seconds: float = 0.0,
    end_seconds: float | None = None,
    is_new: NDArray[np.bool_] | None = None,
    note_bits: ArrayLike | None = None,
) -> None:
    """Draw `tokens`, or a time range of them. A bent note is drawn at its sounding pitch.

    `is_new` has an element for each row. The notes that it marks are outlined on a tinted
    background, unless it marks every note.

    `note_bits` has a float for each of `tokens.notes()`, such as a model's `score` gives. Notes
    are then colored by that surprise instead of by part and velocity.
    """
    start, end = resolve_time_range(tokens, start_seconds, end_seconds)
    end = max(end, start + 0.1)
    roll = _PianoRoll(tokens, start, end, is_new, note_bits)
    lanes = roll.select_lanes()
    lane_heights = [lane.height_inches for lane in lanes]
    system_inches = sum(lane_heights) + 0.55
    max_system_count = int(_MAX_HEIGHT_INCHES / system_inches)
    system_count = max(min(round((end - start) / _SYSTEM_SECONDS), max_system_count), 1)
    margin_seconds = (end - start) / system_count * 0.005
    system_edges = np.linspace(start, end + margin_seconds, system_count + 1)
    color_bar_inches = 0 if roll.color_scale is None else _COLOR_BAR_INCHES
    size = _WIDTH_INCHES + color_bar_inches, system_count * system_inches + 0.9
    with create_figure(path, size=size, force=force) as figure:
        grid = figure.add_gridspec(system_count, 1, hspace=0.02)
        for system in range(system_count):
            pixel_times = np.linspace(system_edges[system], system_edges[system + 1], _PIXEL_COUNT)
            cells = grid[system].subgridspec(len(lanes), 1, height_ratios=lane_heights, hspace=0)
            for index, lane in enumerate(lanes):
                axes = figure.add_subplot(cells[index])
                _draw_time_axis(axes, pixel_times, has_labels=index == len(lanes) - 1)
                lane.draw(axes, pixel_times)
                roll.draw_new_span(axes)
                _draw_bar_lines(axes, roll.bar_times, pixel_times, has_numbers=index == 0)
        top_axes = figure.axes[0]
        top_axes.set_title(title[:100], fontsize=14, pad=34)
        headline = format_headline(tokens, roll.analysis.key)
        top_axes.annotate(headline, (0, 1), (0, 18), "axes fraction", "offset points", color=MUTED)
        if roll.color_scale is not None:
            figure.colorbar(
                roll.color_scale,
                ax=figure.axes,
                label="Surprise, bits",
                pad=0.01,
                aspect=20,
                shrink=min(3 / size[1], 1),
            )
        if roll.legend:
            figure.legend(
                handles=roll.legend, loc="outside lower center", ncols=5, handlelength=1.2
            )


class _PianoRoll:
    """The data of one picture, with a `draw_` method for each lane."""

    def __init__(
        self,
        tokens: Tokens,
        start: float,
        end: float,
        is_new: NDArray | None,
        note_bits: ArrayLike | None,
    ) -> None:
        performance = Performance.from_tokens(tokens)
        notes = performance.notes
        self.row_bits = np.zeros(len(tokens))
        if note_bits is not None:
            self.row_bits[notes.row] = _validate_note_bits(note_bits, len(notes))
        if is_new is None or is_new[notes.row].all():
            is_new = np.zeros(len(tokens), bool)
        self.is_new = is_new
        self.new_notes = notes[is_new[notes.row]]
        notes = notes[(notes.sounding_end >= start) & (notes.start <= end)]
        self.notes, self.drums = notes[~notes.is_drum], notes[notes.is_drum]
        self.tempo = compute_tempo_curve(tokens)
        self.lyrics = read_syllables(tokens)
        tempo_map = tokens.tempo_map()
        self.bar_times = tempo_map.seconds(tokens.bars(until=int(tempo_map.ticks(end))))
        self.analysis = analyze(tokens)
        chords = self.analysis.chords
        self.chord_starts, self.chord_ends = tempo_map.seconds([chords.start_tick, chords.end_tick])

        self.colors, self.legend = _assign_part_colors(self.notes, tokens.track_names)
        self.color_scale = None
        if note_bits is not None:
            bits = self.row_bits[notes.row]
            max_bits = bits[np.isfinite(bits)].max(initial=1)
            self.color_scale = ScalarMappable(Normalize(0, max_bits), _SURPRISE_COLORS)
            self.colors, self.legend = to_rgba_array(MUTED).repeat(len(self.notes), axis=0), []
        if len(self.new_notes):
            self.legend.append(Patch(facecolor=_NEW_COLOR, edgecolor=INK, label="new"))
        channels, first_notes = np.unique(self.notes.channel, return_index=True)
        self.channel_colors = dict(zip(channels.tolist(), self.colors[first_notes], strict=True))

        self.pedals, self.bends = {}, {}
        self.sounding_pitches = self.notes.pitch.astype(np.float64)
        midpoints = (self.notes.start + self.notes.end) / 2
        for channel in self.channel_colors:
            controls = performance.controls[channel]
            if controls.pedal.values.any():
                self.pedals[channel] = controls.pedal
            if controls.bend_semitones.values.any():
                self.bends[channel] = controls.bend_semitones
                in_channel = self.notes.channel == channel
                self.sounding_pitches[in_channel] += self.bends[channel].get_values(
                    midpoints[in_channel]
                )
        pitches = self.sounding_pitches if len(self.notes) else np.array([60, 72])
        margin = max(2, (18 - np.ptp(pitches)) / 2)
        self.min_pitch = int(pitches.min() - margin)
        self.max_pitch = int(pitches.max() + margin + 0.5)
        self.note_inches = np.clip((self.max_pitch - self.min_pitch) * 0.065, 2.2, 3.7)
        self.chord_inches = _CHORD_ROW_COUNT * _CHORD_ROW_INCHES if len(chords) else 0

        drum_keys = rank_by_count(np.bincount(self.drums.pitch))
        self.drum_keys = sorted(drum_keys[:_MAX_DRUM_ROWS])
        self.has_other_drums = len(drum_keys) > _MAX_DRUM_ROWS

    def select_lanes(self) -> list[_Lane]:
        """Return the lanes that have content, from top to bottom."""
        drum_row_count = len(self.drum_keys) + self.has_other_drums
        has_only_drums = drum_row_count > 0 and not len(self.notes)
        drum_inches = 0.1 + drum_row_count * (0.26 if has_only_drums else 0.135)
        candidates = (
            (not has_only_drums, _Lane(self.note_inches + self.chord_inches, self.draw_notes)),
            (self.lyrics, _Lane(0.2, self.draw_lyrics)),
            (drum_row_count, _Lane(drum_inches, self.draw_drums)),
            (self.pedals, _Lane(0.35, self.draw_pedal)),
            (self.bends, _Lane(0.65, self.draw_bends)),
            (len(set(self.tempo.values)) > 1, _Lane(0.55, self.draw_tempo)),
        )
        return [lane for has_content, lane in candidates if has_content]

    def draw_new_span(self, axes: Axes) -> None:
        """Tint the background from the first new note to the last."""
        if len(self.new_notes):
            start, end = self.new_notes.start.min(), self.new_notes.end.max()
            axes.axvspan(start, end, color=_NEW_COLOR, alpha=0.3, lw=0, zorder=0.2)

    def draw_notes(self, axes: Axes, pixel_times: NDArray[np.float64]) -> None:
        """Draw the pitched notes, each with a pale tail for as long as a pedal sustains it."""
        _draw_keyboard(axes, self.min_pitch, self.max_pitch)
        self._draw_chord_symbols(axes, pixel_times)
        visible = self._find_visible_notes(self.notes, pixel_times)
        notes, colors = self.notes[visible], self.colors[visible]
        pitches = self.sounding_pitches[visible]
        pixel_seconds = pixel_times[1] - pixel_times[0]
        # A gap of one pixel separates repeated notes.
        ends = np.maximum(notes.end - pixel_seconds, notes.start + _MIN_NOTE_PIXELS * pixel_seconds)
        has_tail = notes.sounding_end > notes.end
        tails = _make_rectangles(
            ends[has_tail], notes.sounding_end[has_tail], pitches[has_tail], _NOTE_HALF_HEIGHT
        )
        tail_colors = colors[has_tail]
        tail_colors[:, _ALPHA] = 0.16
        axes.add_collection(PolyCollection(tails, facecolors=tail_colors))

        polygons = _make_rectangles(notes.start, ends, pitches, _NOTE_HALF_HEIGHT)
        for note in np.flatnonzero(np.isin(notes.channel, list(self.bends))):
            first_pixel, stop_pixel = np.searchsorted(pixel_times, (notes.start[note], ends[note]))
            if stop_pixel - first_pixel > 3:  # Wide enough to follow the bend curve.
                times = pixel_times[first_pixel:stop_pixel]
                center = notes.pitch[note] + self.bends[notes.channel[note]].get_values(times)
                outline = np.append(center - _NOTE_HALF_HEIGHT, center[::-1] + _NOTE_HALF_HEIGHT)
                polygons[note] = np.column_stack((np.append(times, times[::-1]), outline))
        self._draw_polygons(axes, polygons, colors, notes)

    def _draw_chord_symbols(self, axes: Axes, pixel_times: NDArray[np.float64]) -> None:
        """Extend the pitch axis upward, and write each chord that fits there over its span."""
        bottom, top = axes.get_ylim()
        pitches_per_inch = (top - bottom) / self.note_inches
        row_height = _CHORD_ROW_INCHES * pitches_per_inch
        axes.set_ylim(bottom, top + self.chord_inches * pitches_per_inch)
        start, end = pixel_times[0], pixel_times[-1]
        seconds_per_point = (end - start) / _LANE_WIDTH_POINTS
        spans = np.clip([self.chord_starts, self.chord_ends], start, end)
        is_visible = spans[1] > spans[0]
        symbols = self.analysis.chords[is_visible].symbol
        starts, ends = spans[:, is_visible]
        lefts, rights = (np.array([starts, ends]) - start) / seconds_per_point
        labels = arrange_labels(symbols, lefts, rights, _LANE_WIDTH_POINTS, _CHORD_ROW_COUNT)
        for chord, row, left in labels:
            position = start + left * seconds_per_point, top + (row + 0.25) * row_height
            axes.text(*position, symbols[chord], fontsize=FONT_SIZE, clip_on=True)
        labeled = [label.item for label in labels]
        underlines = [top + (label.row + 0.05) * row_height for label in labels]
        underline_ends = np.maximum(ends - 2 * seconds_per_point, starts + seconds_per_point)
        axes.hlines(underlines, starts[labeled], underline_ends[labeled], MUTED, linewidth=0.6)

    def _find_visible_notes(self, notes: Notes, pixel_times: NDArray[np.float64]) -> NDArray:
        """Return the indexes of the notes in view, longest first, with one for each key and pixel.

        The note that is kept is the most surprising, or else the longest.
        """
        is_in_view = (notes.sounding_end >= pixel_times[0]) & (notes.start <= pixel_times[-1])
        indexes = np.flatnonzero(is_in_view)
        indexes = indexes[np.argsort((notes.start - notes.end)[indexes], kind="stable")]
        cells = np.searchsorted(pixel_times, notes.start[indexes]) * 128 + notes.pitch[indexes]
        by_surprise = np.argsort(-self.row_bits[notes.row[indexes]], kind="stable")
        return indexes[np.sort(by_surprise[np.unique(cells[by_surprise], return_index=True)[1]])]

    def _draw_polygons(
        self, axes: Axes, polygons: list[NDArray], colors: NDArray, notes: Notes
    ) -> None:
        """Draw a polygon for each of `notes`. New notes are outlined."""
        is_new = self.is_new[notes.row]
        if self.color_scale is None:
            colors[:, _ALPHA] = np.minimum(0.3 + 0.7 * notes.velocity / 100, 1)
        else:
            colors = self.color_scale.to_rgba(self.row_bits[notes.row])
        if len(self.new_notes):
            colors[~is_new, _ALPHA] *= 0.6
        axes.add_collection(
            PolyCollection(
                polygons, facecolors=colors, edgecolors=INK, linewidths=0.6 * is_new, snap=False
            )
        )

    def draw_lyrics(self, axes: Axes, pixel_times: NDArray[np.float64]) -> None:
        """Draw the syllables. One that would overlap moves up to 40 points right, or is omitted."""
        start, end = pixel_times[0], pixel_times[-1]
        seconds_per_point = (end - start) / _LANE_WIDTH_POINTS
        free_from = start
        for time, syllable in self.lyrics:
            if max(free_from - 40 * seconds_per_point, start) <= time <= end:
                left = max(time, free_from)
                axes.text(left, 0.25, syllable, fontsize=FONT_SIZE, clip_on=True)
                free_from = left + measure_text(syllable) * seconds_per_point
        axes.set(ylim=(0, 1), yticks=[])
        _set_lane_label(axes, "Lyrics")

    def draw_drums(self, axes: Axes, pixel_times: NDArray[np.float64]) -> None:
        """Draw a row for each frequent drum key, with marks whose height shows velocity."""
        names = [get_drum_name(key) for key in self.drum_keys] + ["Others"] * self.has_other_drums
        row_by_key = np.full(128, len(self.drum_keys))
        row_by_key[self.drum_keys] = np.arange(len(self.drum_keys))
        hits = self.drums[self._find_visible_notes(self.drums, pixel_times)]
        ends = hits.start + _MIN_NOTE_PIXELS * (pixel_times[1] - pixel_times[0])
        half_heights = 0.12 + 0.33 * hits.velocity / 127
        polygons = _make_rectangles(hits.start, ends, row_by_key[hits.pitch], half_heights)
        self._draw_polygons(axes, polygons, to_rgba_array(INK).repeat(len(hits), axis=0), hits)
        axes.set_yticks(range(len(names)), names, fontsize=7.5)
        axes.set_ylim(-0.8, len(names) - 0.2)

    def draw_pedal(self, axes: Axes, pixel_times: NDArray[np.float64]) -> None:
        for channel, curve in self.pedals.items():
            color = self.channel_colors[channel]
            axes.fill_between(
                pixel_times, curve.get_values(pixel_times), color=color, alpha=0.4, lw=0
            )
        axes.set(ylim=(0, 135), yticks=[])
        _set_lane_label(axes, "Pedal")

    def draw_bends(self, axes: Axes, pixel_times: NDArray[np.float64]) -> None:
        for channel, curve in self.bends.items():
            cents = 100 * curve.get_values(pixel_times)
            axes.plot(pixel_times, cents, color=self.channel_colors[channel], linewidth=0.9)
        axes.yaxis.set_major_locator(MaxNLocator(3, steps=(1, 2, 5, 10)))
        _set_lane_label(axes, "Bend\ncents")

    def draw_tempo(self, axes: Axes, pixel_times: NDArray[np.float64]) -> None:
        axes.plot(pixel_times, self.tempo.get_values(pixel_times), color=INK, linewidth=0.9)
        axes.set_ylim(self.tempo.values.min() * 0.93, self.tempo.values.max() * 1.07)
        axes.yaxis.set_major_locator(MaxNLocator(3, steps=(1, 2, 5, 10)))
        _set_lane_label(axes, "Tempo\nBPM")


def _assign_part_colors(notes: Notes, track_names: list[str]) -> tuple[NDArray, list[Patch]]:
    """Return each note's RGBA color, and the legend. Here a part is an instrument in a track.

    The parts with the most notes get the colors of `PALETTE`, and the others are gray.
    """
    part_ids, part_of_note, note_counts = np.unique(
        notes.track.astype(np.int64) * 256 + notes.instrument,
        return_inverse=True,
        return_counts=True,
    )
    colored_parts = sorted(rank_by_count(note_counts)[: len(PALETTE)])
    colors = to_rgba_array(MUTED).repeat(len(part_ids), axis=0)
    colors[colored_parts] = to_rgba_array(PALETTE)[: len(colored_parts)]
    tracks, instruments = (column.tolist() for column in np.divmod(part_ids[colored_parts], 256))
    legend = []
    for part, track, instrument in zip(colored_parts, tracks, instruments, strict=True):
        label = get_instrument_name(instrument)
        if instruments.count(instrument) > 1:
            name = track_names[track]
            is_distinctive = name not in ("", label) and track_names.count(name) == 1
            label += f": {name[:24]}" if is_distinctive else f": track {track + 1}"
        legend.append(Patch(color=colors[part], label=label))
    if gray_count := len(part_ids) - len(colored_parts):
        legend.append(Patch(color=MUTED, label=f"{gray_count} more"))
    return colors[part_of_note], legend


def _draw_bar_lines(
    axes: Axes, bar_times: NDArray, pixel_times: NDArray[np.float64], has_numbers: bool
) -> None:
    """Draw a line at each of `bar_times`, or at every 2nd, 4th, ... if they would be too dense."""
    first_bar, stop_bar = bar_times.searchsorted(pixel_times[[0, -1]])

    def select_bars(max_count: int) -> NDArray[np.int64]:
        stride = 1 << int((stop_bar - first_bar) // max_count).bit_length()
        return np.arange(math.ceil(first_bar / stride) * stride, stop_bar, stride)

    transform = axes.get_xaxis_transform()
    line_times = bar_times[select_bars(_MAX_BAR_LINES)]
    axes.vlines(line_times, 0, 1, "#c9cdd4", lw=0.6, transform=transform, zorder=0.5)
    for bar in select_bars(_MAX_BAR_NUMBERS) if has_numbers else ():
        axes.text(
            bar_times[bar], 1.01, str(bar + 1), transform=transform, fontsize=7.5, color=MUTED
        )


def _validate_note_bits(note_bits: ArrayLike, note_count: int) -> NDArray[np.float64]:
    bits = np.asarray(note_bits)
    if bits.shape != (note_count,) or bits.dtype.kind not in "fiu":
        raise SettingsError(
            f"note_bits must have a number for each of the {note_count:,} notes, "
            f"but has the shape {bits.shape} and the type {bits.dtype}"
        )
    return bits.astype(np.float64)


def _make_rectangles(
    left: NDArray, right: NDArray, center: NDArray, half_height: float | NDArray
) -> list[NDArray]:
    """Return a (4, 2) array of corners for each rectangle."""
    bottom, top = center - half_height, center + half_height
    corners = np.array([(left, bottom), (right, bottom), (right, top), (left, top)])
    return list(corners.transpose(2, 0, 1))


def _draw_keyboard(axes: Axes, min_pitch: int, max_pitch: int) -> None:
    """Shade the rows of the black keys, and draw a keyboard along the left edge."""
    pitches = np.arange(min_pitch, max_pitch + 1)
    black_keys = pitches[np.isin(pitches % 12, _BLACK_KEYS)]
    style: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "clip_on": False, "zorder": 0}
    white_key_edges = np.append(black_keys, pitches[np.isin(pitches % 12, (0, 5))] - 0.5)
    axes.hlines(white_key_edges, -0.014, 0, color=MUTED, linewidth=0.4, **style)
    for left, right, color in ((0, 1, "#f5f6f8"), (-0.014, -0.005, INK)):
        lefts, rights = np.full(len(black_keys), left), np.full(len(black_keys), right)
        rectangles = _make_rectangles(lefts, rights, black_keys, 0.5)
        axes.add_collection(PolyCollection(rectangles, facecolors=color, **style), autolim=False)
    labeled_classes = (0,) if max_pitch - min_pitch > 30 else (0, 4, 7)
    labeled_pitches = pitches[np.isin(pitches % 12, labeled_classes)]
    axes.set_yticks(labeled_pitches, [get_note_name(pitch) for pitch in labeled_pitches])
    axes.tick_params(axis="y", pad=16)
    axes.grid(False, axis="y")
    axes.set_ylim(min_pitch - 0.5, max_pitch + 0.5)


def _draw_time_axis(axes: Axes, pixel_times: NDArray[np.float64], has_labels: bool) -> None:
    """Set the time range of `axes`, with up to 14 labels at round times."""
    start, end = pixel_times[0], pixel_times[-1]
    min_step = (end - start) / 14
    hourly_step = math.ceil(min_step / 3600) * 3600.0
    step = next((step for step in _TIME_LABEL_STEPS if step >= min_step), hourly_step)
    times = np.arange(math.ceil(start / step) * step, end, step)
    axes.set_xticks(times, [format_time(time, decimals=int(step < 1)) for time in times])
    axes.set_xlim(start, end)
    axes.tick_params(length=0, labelbottom=has_labels, labelsize=8)
    axes.grid(False, axis="x")
    axes.spines[:].set_color(FAINT)


def _set_lane_label(axes: Axes, label: str) -> None:
    axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=8, color=MUTED)
