/** What the user has selected, and which region of the song is in view. */

import { batch, signal } from "@preact/signals";
import type { Mixer } from "../audio/protocol.ts";
import type { BarRange } from "../song.ts";
import { createStoredSignal } from "./stored.ts";

export type Coloring = "part" | "velocity" | "surprise";

export interface Viewport {
  /** The beat at the left edge. */
  start: number;
  beatCount: number;
  /** 1 fits the song's range of pitches. */
  pitchZoom: number;
  /** From 0, the highest pitches, to 1, the lowest. */
  pitchScroll: number;
}

const DEFAULT_VIEWPORT: Viewport = { start: 0, beatCount: 48, pitchZoom: 1, pitchScroll: 0.5 };
const DEFAULT_MIXER: Mixer = { muted: [], soloed: [] };

export const mode = createStoredSignal<"browse" | "compose">("mode", "browse");
export const coloring = createStoredSignal<Coloring>("coloring", "part");
export const viewport = createStoredSignal("viewport", DEFAULT_VIEWPORT);
export const mixer = createStoredSignal("mixer", DEFAULT_MIXER);
export const isLooping = createStoredSignal("isLooping", false);
/** Where playback last started or paused, in seconds. */
export const cueSeconds = createStoredSignal("cueSeconds", 0);
export const selectedBars = createStoredSignal<BarRange | null>("selectedBars", null);
/** Part ids. No selected part means every part. */
export const selectedParts = createStoredSignal<number[]>("selectedParts", []);
export const selectedNote = signal<{ version: number; index: number }>();

export function toggleItem(items: number[], item: number): number[] {
  return items.includes(item) ? items.filter((other) => other !== item) : [...items, item];
}

export function clearSelection(): void {
  batch(() => {
    selectedBars.value = null;
    selectedParts.value = [];
    selectedNote.value = undefined;
  });
}

export function resetView(): void {
  batch(() => {
    clearSelection();
    viewport.value = DEFAULT_VIEWPORT;
    mixer.value = DEFAULT_MIXER;
    cueSeconds.value = 0;
  });
}
