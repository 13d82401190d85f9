/** The colours of notes. The page's other colours are in styles/base.css. */

import type { Song } from "../song.ts";
import type { Coloring } from "../state/view.ts";

export type Rgb = readonly [number, number, number];

export const GRID_COLORS = {
  background: "#15171c",
  blackKeyRow: "#111317",
  beatLine: "#ffffff08",
  barLine: "#ffffff14",
  phraseLine: "#ffffff26",
  afterEnd: "#00000059",
  selection: "#ffd98a14",
  selectionEdge: "#ffc857",
  chord: "#262a33",
  text: "#e8eaef",
  mutedText: "#99a1b0",
};
export const MAX_SURPRISE_BITS = 20;

const PART_COLORS: Rgb[] = [
  [90, 169, 255],
  [79, 209, 165],
  [255, 128, 140],
  [183, 148, 255],
  [255, 166, 87],
  [92, 214, 232],
  [240, 132, 212],
  [170, 214, 96],
  [134, 150, 255],
  [224, 196, 150],
];
const DRUM_COLOR: Rgb = [160, 168, 184];
const BACKGROUND: Rgb = [21, 23, 28];
const RAMP: Rgb[] = [
  [58, 84, 150],
  [74, 170, 190],
  [250, 214, 100],
  [255, 92, 92],
];
const SHADE_COUNT = 16;

function mixColors(from: Rgb, to: Rgb, share: number): Rgb {
  const mix = (index: number) => Math.round(from[index] + (to[index] - from[index]) * share);
  return [mix(0), mix(1), mix(2)];
}

export function formatColor(color: Rgb): string {
  return `rgb(${color.join(" ")})`;
}

export const RAMP_GRADIENT = `linear-gradient(to right, ${RAMP.map(formatColor).join(", ")})`;

function getRampColor(share: number): Rgb {
  const position = share * (RAMP.length - 1);
  const index = Math.min(Math.floor(position), RAMP.length - 2);
  return mixColors(RAMP[index], RAMP[index + 1], position - index);
}

export function getPartColor(song: Song, partIndex: number): Rgb {
  const isDrums = song.parts[partIndex].role === "drums";
  return isDrums ? DRUM_COLOR : PART_COLORS[partIndex % PART_COLORS.length];
}

/** A table of colours, and each note's index into it. */
export interface Palette {
  cssColors: string[];
  /** The same colours as little-endian RGBA pixels. */
  pixels: Uint32Array;
  indexes: Uint32Array;
  /** For each note, 1 if it is drawn behind the others. */
  isFaded: Uint8Array;
}

/** Colours each note. `getStrength` fades a note into the background, from 1 down to 0. */
export function buildPalette(
  song: Song,
  coloring: Coloring,
  bits: Float64Array | undefined,
  getStrength: (noteIndex: number) => number,
): Palette {
  const { part, velocity } = song.notes;
  const colors: Rgb[] = [];
  const indexesByKey = new Map<number, number>();
  const usesRamp = coloring === "velocity" || (coloring === "surprise" && bits !== undefined);
  const isFaded = new Uint8Array(part.length);
  const indexes = new Uint32Array(part.length).map((_, index) => {
    const value =
      coloring === "surprise" && bits ? bits[index] / MAX_SURPRISE_BITS : velocity[index] / 127;
    const shade = Math.round(Math.min(value, 1) * SHADE_COUNT);
    const strength = getStrength(index);
    isFaded[index] = Number(strength < 1);
    const key = (part[index] * (SHADE_COUNT + 1) + shade) * 101 + Math.round(strength * 100);
    if (!indexesByKey.has(key)) {
      const share = shade / SHADE_COUNT;
      const color = usesRamp
        ? getRampColor(share)
        : mixColors(BACKGROUND, getPartColor(song, part[index]), Math.min(0.55 + 0.55 * share, 1));
      indexesByKey.set(key, colors.push(mixColors(BACKGROUND, color, strength)) - 1);
    }
    return indexesByKey.get(key) ?? 0;
  });
  const pixels = Uint32Array.from(colors, ([r, g, b]) => 0xff000000 | (b << 16) | (g << 8) | r);
  return { cssColors: colors.map(formatColor), pixels, indexes, isFaded };
}
