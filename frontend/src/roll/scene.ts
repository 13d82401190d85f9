/** What the timeline's canvases draw, derived from the state, and how the view moves. */

import { computed, effect, untracked } from "@preact/signals";
import { isAudible } from "../audio/protocol.ts";
import { clamp } from "../numbers.ts";
import { getBarStart, type Song } from "../song.ts";
import { currentSong, selectedTake, shownSong } from "../state/document.ts";
import { isPlaying, positionBeats } from "../state/playback.ts";
import { noteBits } from "../state/surprise.ts";
import { coloring, isLooping, mixer, selectedParts, viewport } from "../state/view.ts";
import { buildPalette } from "./colors.ts";

export const ZOOM_STEP = 1.5;
const MIN_BEAT_COUNT = 2;
const MIN_PITCH_COUNT = 30;
const MAX_PITCH_ZOOM = 6;
const FOLLOW_TIMEOUT_MS = 2500;

let lastScrollTime = -Infinity;

/** The beat up to which the view can scroll: a few bars past the song's end. */
export const scrollLimit = computed(() => {
  const songs = [shownSong.value, currentSong.value].filter((song) => song !== undefined);
  return Math.max(64, ...songs.map((song) => getBarStart(song, song.bar_count + 4)));
});

export const palette = computed(() => {
  const song = shownSong.value;
  if (!song) return undefined;
  const selected = selectedParts.value;
  const isTake = selectedTake.value !== undefined;
  const strengths = song.parts.map(({ id }) => {
    if (!isAudible(mixer.value, id)) return 0.14;
    if (isTake) return 0.42;
    return selected.length && !selected.includes(id) ? 0.35 : 1;
  });
  const { part, is_new } = song.notes;
  return buildPalette(song, coloring.value, noteBits.value, (index) =>
    isTake && is_new[index] && strengths[part[index]] > 0.2 ? 1 : strengths[part[index]],
  );
});

/** Returns the lowest and the highest pitch of each part. */
function measurePitchRanges({ parts, notes }: Song): { low: number; high: number }[] {
  const ranges = parts.map(() => ({ low: 127, high: 0 }));
  notes.pitch.forEach((pitch, index) => {
    const range = ranges[notes.part[index]];
    range.low = Math.min(range.low, pitch);
    range.high = Math.max(range.high, pitch);
  });
  return ranges;
}

export const partPitchRanges = computed(() =>
  shownSong.value ? measurePitchRanges(shownSong.value) : [],
);
const currentPitchRanges = computed(() =>
  currentSong.value ? measurePitchRanges(currentSong.value) : [],
);

/** The pitches in view. It includes the current version's, so that takes do not shift the view. */
export const pitchWindow = computed(() => {
  const ranges = [...partPitchRanges.value, ...currentPitchRanges.value];
  const low = ranges.reduce((pitch, range) => Math.min(pitch, range.low), 60);
  const high = ranges.reduce((pitch, range) => Math.max(pitch, range.high), 60);
  const fullCount = Math.max(high - low + 5, MIN_PITCH_COUNT);
  const count = fullCount / viewport.value.pitchZoom;
  const top = (low + high + 1 + fullCount) / 2 - (fullCount - count) * viewport.value.pitchScroll;
  return { top, count };
});

function setTimeWindow(start: number, beatCount: number): void {
  const maxStart = Math.max(scrollLimit.value - beatCount, 0);
  viewport.value = { ...viewport.value, start: clamp(start, 0, maxStart), beatCount };
}

export function scrollTo(start: number): void {
  lastScrollTime = performance.now();
  setTimeWindow(start, viewport.value.beatCount);
}

/** Zooms in by `factor`. The point at `anchor`, a share of the width, stays where it is. */
export function zoomTime(factor: number, anchor = 0.5): void {
  const { start, beatCount } = viewport.value;
  const nextCount = clamp(beatCount / factor, MIN_BEAT_COUNT, scrollLimit.value);
  lastScrollTime = performance.now();
  setTimeWindow(start + (beatCount - nextCount) * anchor, nextCount);
}

export function zoomPitch(factor: number): void {
  const pitchZoom = clamp(viewport.value.pitchZoom * factor, 1, MAX_PITCH_ZOOM);
  viewport.value = { ...viewport.value, pitchZoom };
}

export function scrollPitch(share: number): void {
  const pitchScroll = clamp(viewport.value.pitchScroll + share, 0, 1);
  viewport.value = { ...viewport.value, pitchScroll };
}

export function zoomToFit(): void {
  viewport.value = { ...viewport.value, start: 0, beatCount: scrollLimit.value, pitchZoom: 1 };
}

export function revealBeat(beat: number): void {
  const { start, beatCount } = viewport.value;
  if (beat < start || beat > start + beatCount * 0.97) {
    setTimeWindow(beat - beatCount * 0.03, beatCount);
  }
}

// The view follows the playhead, unless the user has just scrolled.
effect(() => {
  const beat = positionBeats.value;
  const isIdle = performance.now() - lastScrollTime > FOLLOW_TIMEOUT_MS;
  if (isPlaying.value && isIdle) untracked(() => revealBeat(beat));
});

// A take that is out of view scrolls to its first new note.
selectedTake.subscribe((take) => {
  const notes = shownSong.value?.notes;
  if (!take || !notes || (isPlaying.value && !isLooping.value)) return;
  const { start, beatCount } = viewport.value;
  const starts = notes.start.filter((_, index) => notes.is_new[index]);
  if (starts.length && !starts.some((beat) => beat >= start && beat < start + beatCount)) {
    setTimeWindow(starts[0] - beatCount / 4, beatCount);
  }
});
