/** Draws notes as shapes, or straight into pixels when there are too many for shapes. */

import { countBelow } from "../numbers.ts";
import { DRUM_KIT, type Notes } from "../song.ts";
import type { Palette } from "./colors.ts";

/** Above this, the 2D canvas API cannot draw a frame in time. */
const MAX_SHAPE_COUNT = 1500;
const DRUM_BEATS = 0.12;

/** A canvas, and the beats that its width spans. Lengths are in CSS pixels. */
export interface Surface {
  context: CanvasRenderingContext2D;
  width: number;
  height: number;
  start: number;
  pixelsPerBeat: number;
}

export interface NoteLayout {
  getTop: (index: number) => number;
  height: number;
}

/** Returns the beat at which a note's shape ends. A drum's length means nothing, so it is fixed. */
export function getDrawnEnd(notes: Notes, index: number): number {
  return notes.instrument[index] >= DRUM_KIT ? notes.start[index] + DRUM_BEATS : notes.end[index];
}

function findVisibleNotes({ start, width, pixelsPerBeat }: Surface, notes: Notes): Uint32Array {
  const stop = countBelow(notes.start, start + width / pixelsPerBeat);
  const indexes = new Uint32Array(stop);
  let count = 0;
  for (let index = 0; index < stop; index++) {
    if (notes.sounding_end[index] + DRUM_BEATS >= start) indexes[count++] = index;
  }
  return indexes.subarray(0, count);
}

export function drawNotes(surface: Surface, notes: Notes, palette: Palette, layout: NoteLayout) {
  const indexes = findVisibleNotes(surface, notes);
  const draw = indexes.length > MAX_SHAPE_COUNT ? drawPixels : drawShapes;
  draw(surface, notes, indexes, palette, layout);
}

function drawShapes(
  { context, start, width, pixelsPerBeat }: Surface,
  notes: Notes,
  indexes: Uint32Array,
  { cssColors, indexes: colorIndexes, isFaded }: Palette,
  { getTop, height }: NoteLayout,
): void {
  const getX = (beat: number) => Math.max(-8, Math.min((beat - start) * pixelsPerBeat, width + 8));
  const isDetailed = height >= 3;
  const snap = (value: number) => Math.round(value * devicePixelRatio) / devicePixelRatio;
  indexes.sort((a, b) => isFaded[b] - isFaded[a]);
  context.globalAlpha = 0.16;
  for (const index of isDetailed ? indexes : []) {
    const [x, soundingX] = [getX(notes.end[index]), getX(notes.sounding_end[index])];
    if (soundingX <= x || notes.instrument[index] >= DRUM_KIT) continue;
    context.fillStyle = cssColors[colorIndexes[index]];
    context.fillRect(x, getTop(index), soundingX - x, height);
  }
  context.globalAlpha = 1;
  for (const index of indexes) {
    const [x, y] = [snap(getX(notes.start[index])), snap(getTop(index))];
    const length = Math.max(getX(getDrawnEnd(notes, index)) - x - 1, isDetailed ? 3 : 1.5);
    context.fillStyle = cssColors[colorIndexes[index]];
    if (isDetailed && length > 4) {
      context.beginPath();
      context.roundRect(x, y, snap(length), snap(height), height > 5 ? 2 : 1);
      context.fill();
    } else {
      context.fillRect(x, y, snap(length), snap(height));
    }
  }
}

const pixelBuffers = new WeakMap<HTMLCanvasElement, { image: ImageData; layer: OffscreenCanvas }>();

function getPixelBuffer(canvas: HTMLCanvasElement) {
  let buffer = pixelBuffers.get(canvas);
  const { width, height } = canvas;
  if (buffer?.image.width !== width || buffer.image.height !== height) {
    buffer = { image: new ImageData(width, height), layer: new OffscreenCanvas(width, height) };
    pixelBuffers.set(canvas, buffer);
  }
  return buffer;
}

function drawPixels(
  surface: Surface,
  notes: Notes,
  indexes: Uint32Array,
  palette: Palette,
  layout: NoteLayout,
): void {
  const { image, layer } = getPixelBuffer(surface.context.canvas);
  const { width, height } = image; // These are native getters, too slow for the loop.
  const pixels = new Uint32Array(image.data.buffer).fill(0);
  const scale = width / surface.width;
  const pixelsPerBeat = surface.pixelsPerBeat * scale;
  const rowCount = Math.max(Math.round(layout.height * scale), 1);
  for (let position = 0; position < indexes.length; position++) {
    const index = indexes[position];
    const x = Math.floor((notes.start[index] - surface.start) * pixelsPerBeat);
    const endX = Math.floor((getDrawnEnd(notes, index) - surface.start) * pixelsPerBeat);
    const left = Math.max(x, 0) | 0;
    const right = Math.min(Math.max(endX - 1, x + 1, 0), width) | 0;
    const top = Math.round(layout.getTop(index) * scale) | 0;
    const bottom = Math.min(top + rowCount, height);
    const color = palette.pixels[palette.indexes[index]];
    const isFaded = palette.isFaded[index];
    for (let y = Math.max(top, 0); y < bottom; y++) {
      for (let pixel = y * width + left; pixel < y * width + right; pixel++) {
        if (!isFaded || !pixels[pixel]) pixels[pixel] = color;
      }
    }
  }
  layer.getContext("2d")?.putImageData(image, 0, 0);
  surface.context.drawImage(layer, 0, 0, surface.width, surface.height);
}
