/** Draws what surrounds the notes: bar lines, the ruler, chords, lyrics and the keyboard. */

import { findInterval } from "../numbers.ts";
import { type BarRange, findBar, getBarStart, getBeatRange, type Song } from "../song.ts";
import { GRID_COLORS } from "./colors.ts";
import type { Surface } from "./draw_notes.ts";

const FONT_FAMILY = "Inter, system-ui, sans-serif";
const BLACK_KEYS = [1, 3, 6, 8, 10];

/** The pitch at the top edge, and how many semitones fit in the height. */
export interface PitchWindow {
  top: number;
  count: number;
}

export function getX({ start, pixelsPerBeat }: Surface, beat: number): number {
  return Math.round((beat - start) * pixelsPerBeat);
}

/** Returns the bars in view, thinned by a power of two to lie about `minSpacing` pixels apart. */
function listBars(surface: Surface, song: Song, minSpacing: number): number[] {
  const first = findBar(song, surface.start);
  const last = findBar(song, surface.start + surface.width / surface.pixelsPerBeat) + 1;
  const barWidth =
    (getX(surface, getBarStart(song, last)) - getX(surface, getBarStart(song, first))) /
    (last - first);
  const step = 2 ** Math.max(Math.ceil(Math.log2(minSpacing / Math.max(barWidth, 1e-6))), 0);
  const bars = [];
  for (let bar = first - (first % step); bar <= last; bar += step) bars.push(bar);
  return bars;
}

export function drawBarLines(surface: Surface, song: Song): void {
  const { context, width, height } = surface;
  for (const bar of listBars(surface, song, 14)) {
    const [start, end] = getBeatRange(song, { first: bar, last: bar });
    context.fillStyle = bar % 4 ? GRID_COLORS.barLine : GRID_COLORS.phraseLine;
    context.fillRect(getX(surface, start), 0, 1, height);
    context.fillStyle = GRID_COLORS.beatLine;
    for (let beat = start + 1; beat < end && surface.pixelsPerBeat >= 12; beat++) {
      context.fillRect(getX(surface, beat), 0, 1, height);
    }
  }
  context.fillStyle = GRID_COLORS.afterEnd;
  context.fillRect(Math.max(getX(surface, getBarStart(song, song.bar_count)), 0), 0, width, height);
}

export function drawSelection(
  surface: Surface,
  song: Song,
  bars: BarRange,
  top = 0,
  height = surface.height,
): void {
  const [left, right] = getBeatRange(song, bars).map((beat) => getX(surface, beat));
  const { context } = surface;
  context.fillStyle = GRID_COLORS.selection;
  context.fillRect(left, top, right - left, height);
  context.fillStyle = GRID_COLORS.selectionEdge;
  context.fillRect(left, top, 1, height);
  context.fillRect(right, top, 1, height);
}

export function drawBarNumbers(surface: Surface, song: Song): void {
  const { context, height } = surface;
  context.font = `11px ${FONT_FAMILY}`;
  context.textBaseline = "middle";
  for (const bar of listBars(surface, song, 40)) {
    const x = getX(surface, getBarStart(song, bar));
    context.fillStyle = GRID_COLORS.phraseLine;
    context.fillRect(x, 6, 1, height);
    context.fillStyle = GRID_COLORS.mutedText;
    context.fillText(String(bar + 1), x + 5, height / 2 + 1);
  }
}

/** Returns a chord symbol, then the same without its bass, then without its seventh too. */
function listAbbreviations(symbol: string): string[] {
  const [chord] = symbol.split("/");
  return [symbol, chord, chord.replace(/(maj)?7$/, "")];
}

export function drawChords(surface: Surface, { chords }: Song): void {
  const { context, width, height } = surface;
  context.font = `600 12px ${FONT_FAMILY}`;
  context.textBaseline = "middle";
  for (
    let index = findInterval(chords.start, surface.start);
    index < chords.start.length;
    index++
  ) {
    const left = Math.max(getX(surface, chords.start[index]), 0);
    const right = Math.min(getX(surface, chords.end[index]), width + 100);
    if (left > width) break;
    if (right - left < 3) continue;
    context.fillStyle = GRID_COLORS.chord;
    context.beginPath();
    context.roundRect(left + 1, 3, right - left - 1, height - 6, 4);
    context.fill();
    if (right - left < 12) continue;
    const getSpareWidth = (text: string) => right - left - context.measureText(text).width;
    const symbol = listAbbreviations(chords.symbol[index]).find((text) => getSpareWidth(text) > 0);
    if (!symbol) continue;
    const spare = getSpareWidth(symbol);
    context.fillStyle = symbol === chords.symbol[index] ? GRID_COLORS.text : GRID_COLORS.mutedText;
    context.fillText(
      symbol,
      left + Math.max(Math.min(spare / 2, 6), 2),
      height / 2 + 1,
      right - left - 3,
    );
  }
}

export function drawLyrics(surface: Surface, { lyrics }: Song): void {
  const { context, width, height } = surface;
  context.font = `italic 12px ${FONT_FAMILY}`;
  context.textBaseline = "middle";
  context.fillStyle = GRID_COLORS.mutedText;
  let freeX = -Infinity;
  for (
    let index = findInterval(lyrics.start, surface.start);
    index < lyrics.start.length;
    index++
  ) {
    const x = getX(surface, lyrics.start[index]);
    if (x > width) break;
    // A syllable may move right a little. Beyond that it is left out.
    if (x < freeX - 30) continue;
    const left = Math.max(x, freeX);
    context.fillText(lyrics.text[index], left, height / 2);
    freeX = left + context.measureText(lyrics.text[index]).width + 3;
  }
}

function listKeys(height: number, { top, count }: PitchWindow) {
  const rowHeight = height / count;
  return Array.from({ length: Math.ceil(count) + 1 }, (_, index) => {
    const pitch = Math.floor(top) - index;
    const isBlack = BLACK_KEYS.includes((pitch + 120) % 12);
    return { pitch, isBlack, y: (top - pitch - 1) * rowHeight, rowHeight };
  });
}

export function drawKeyRows({ context, width, height }: Surface, pitches: PitchWindow): void {
  for (const { pitch, isBlack, y, rowHeight } of listKeys(height, pitches)) {
    context.fillStyle = isBlack ? GRID_COLORS.blackKeyRow : GRID_COLORS.barLine;
    if (isBlack) context.fillRect(0, y, width, rowHeight);
    else if (pitch % 12 === 0) context.fillRect(0, Math.round(y + rowHeight) - 1, width, 1);
  }
}

export function drawKeyboard({ context, width, height }: Surface, pitches: PitchWindow): void {
  const left = width - 52;
  context.fillStyle = "#aab0bd";
  context.fillRect(left, 0, width, height);
  context.font = `10px ${FONT_FAMILY}`;
  context.textAlign = "right";
  context.textBaseline = "middle";
  for (const { pitch, isBlack, y, rowHeight } of listKeys(height, pitches)) {
    context.fillStyle = "#737a89";
    if (isBlack) context.fillRect(left, y + rowHeight / 2 - 0.5, width, 1);
    else if ([0, 5].includes(pitch % 12)) context.fillRect(left, y + rowHeight - 0.5, width, 1);
    context.fillStyle = isBlack ? GRID_COLORS.background : GRID_COLORS.mutedText;
    if (isBlack) context.fillRect(left, y, 32, rowHeight);
    else if (pitch % 12 === 0) context.fillText(`C${pitch / 12 - 1}`, left - 5, y + rowHeight / 2);
  }
}
