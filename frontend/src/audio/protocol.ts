/** What the page and the audio thread send each other. */

import type { Song } from "../song.ts";

export const PROCESSOR_NAME = "player";

export type Sequence = Pick<Song, "seconds" | "parts" | "notes" | "messages" | "sysex">;

/** Part ids. */
export interface Mixer {
  muted: number[];
  soloed: number[];
}

export type Command =
  | { type: "soundFont"; buffer: ArrayBuffer }
  | { type: "sequence"; sequence: Sequence }
  | { type: "mixer"; mixer: Mixer }
  | { type: "loop"; range: [number, number] | undefined }
  | { type: "play"; seconds: number; playId: number }
  | { type: "pause" };

export type Report =
  | { type: "ready" }
  | { type: "position"; playId: number; seconds: number; peak: number }
  | { type: "ended"; playId: number };

export function isAudible({ muted, soloed }: Mixer, partId: number): boolean {
  return soloed.length ? soloed.includes(partId) : !muted.includes(partId);
}
