/** What clicks, drags and the wheel do on the timeline. */

import { batch } from "@preact/signals";
import { clamp, countBelow } from "../numbers.ts";
import { type BarRange, findBar, type Song } from "../song.ts";
import { isPlaying, seekToBar } from "../state/playback.ts";
import { selectedBars, selectedNote, selectedParts, viewport } from "../state/view.ts";
import { getDrawnEnd } from "./draw_notes.ts";
import { pitchWindow, scrollPitch, scrollTo, zoomPitch, zoomTime } from "./scene.ts";

const DRAG_THRESHOLD_PIXELS = 4;
const NOTE_TOLERANCE_PIXELS = 4;
const PIXELS_PER_WHEEL_LINE = 32;

/** A position as shares of an element's width and height. */
interface Point {
  x: number;
  y: number;
}

interface DragHandlers {
  onDrag: (point: Point) => void;
  onClick?: () => void;
  onDrop?: () => void;
}

export function getPoint(event: MouseEvent, element: Element): Point {
  const { left, top, width, height } = element.getBoundingClientRect();
  return { x: (event.clientX - left) / width, y: (event.clientY - top) / height };
}

export function getBeat({ x }: Point): number {
  return viewport.value.start + x * viewport.value.beatCount;
}

export function trackDrag(down: PointerEvent, element: HTMLElement, handlers: DragHandlers): void {
  const controller = new AbortController();
  const { signal } = controller;
  let isDragging = false;
  const handleMove = (event: PointerEvent) => {
    const distance = Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY);
    isDragging ||= distance > DRAG_THRESHOLD_PIXELS;
    if (isDragging) handlers.onDrag(getPoint(event, element));
  };
  const handleRelease = () => {
    controller.abort();
    (isDragging ? handlers.onDrop : handlers.onClick)?.();
  };
  element.setPointerCapture(down.pointerId);
  element.addEventListener("pointermove", handleMove, { signal });
  element.addEventListener("pointerup", handleRelease, { signal });
  element.addEventListener("pointercancel", () => controller.abort(), { signal });
}

/** Selects bars, and moves a paused playhead to their start. */
export function selectBars(bars: BarRange): void {
  selectedBars.value = bars;
  if (!isPlaying.value) seekToBar(bars.first);
}

/** Selects the bars that a drag covers, and with `selectsParts` also the lanes that it covers. */
export function dragSelection(
  down: PointerEvent,
  element: HTMLElement,
  song: Song,
  { selectsParts = false, onClick }: { selectsParts?: boolean; onClick?: (bar: number) => void },
): void {
  const findLane = ({ y }: Point) =>
    clamp(Math.floor(y * song.parts.length), 0, song.parts.length - 1);
  const anchor = getPoint(down, element);
  const anchorBar = findBar(song, getBeat(anchor));
  const onDrag = (point: Point) =>
    batch(() => {
      const overshoot = point.x - clamp(point.x, 0, 1);
      if (overshoot) scrollTo(viewport.value.start + overshoot * viewport.value.beatCount * 0.3);
      const bar = findBar(song, getBeat(point));
      const [first, last] = [Math.min(anchorBar, bar), Math.max(anchorBar, bar)];
      if (first !== selectedBars.value?.first || last !== selectedBars.value.last) {
        selectBars({ first, last });
      }
      const lanes = [findLane(anchor), findLane(point)];
      const ids = song.parts.slice(Math.min(...lanes), Math.max(...lanes) + 1).map(({ id }) => id);
      if (selectsParts && ids.join() !== selectedParts.value.join()) selectedParts.value = ids;
    });
  trackDrag(down, element, {
    onDrag,
    onClick: () => (onClick ? onClick(anchorBar) : onDrag(anchor)),
  });
}

/** Selects the note nearest to a click in the roll, or no note if none is near. */
export function selectNoteAt(event: PointerEvent, element: HTMLElement, song: Song): void {
  const point = getPoint(event, element);
  const beat = getBeat(point);
  const pitch = pitchWindow.value.top - point.y * pitchWindow.value.count;
  const pixelsPerBeat = element.clientWidth / viewport.value.beatCount;
  const rowHeight = element.clientHeight / pitchWindow.value.count;
  const { notes } = song;
  let nearest = { index: -1, distance: NOTE_TOLERANCE_PIXELS };
  const stop = countBelow(notes.start, beat + NOTE_TOLERANCE_PIXELS / pixelsPerBeat);
  for (let index = 0; index < stop; index++) {
    const beats = beat - clamp(beat, notes.start[index], getDrawnEnd(notes, index));
    const rows = pitch - clamp(pitch, notes.pitch[index], notes.pitch[index] + 1);
    const distance = Math.hypot(beats * pixelsPerBeat, rows * rowHeight);
    if (distance <= nearest.distance) nearest = { index, distance };
  }
  selectedNote.value =
    nearest.index < 0 ? undefined : { version: song.version, index: nearest.index };
}

/** Scrolls or zooms. `canvas` gives the timeline's width, and Ctrl stands for a pinch too. */
export function handleWheel(event: WheelEvent, canvas: Element): void {
  const scale = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_WHEEL_LINE;
  const isVertical = Math.abs(event.deltaY) > Math.abs(event.deltaX);
  const delta = (isVertical ? event.deltaY : event.deltaX) * scale;
  const factor = Math.exp(-clamp(delta, -30, 30) / 100);
  const isPlainVertical =
    isVertical && !(event.ctrlKey || event.metaKey || event.altKey || event.shiftKey);
  const lanes = (event.target as Element).closest(".lanes");
  if (isPlainVertical && lanes && lanes.scrollHeight > lanes.clientHeight) return;
  event.preventDefault();
  const { start, beatCount, pitchZoom } = viewport.value;
  if (event.ctrlKey || event.metaKey) zoomTime(factor, clamp(getPoint(event, canvas).x, 0, 1));
  else if (event.altKey) zoomPitch(factor);
  else if (isPlainVertical && pitchZoom > 1) scrollPitch(delta / (500 * (pitchZoom - 1)));
  else scrollTo(start + (delta / canvas.clientWidth) * beatCount);
}
