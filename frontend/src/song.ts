/** One version of a song, as the server describes it. A beat is a quarter note throughout. */

import { sendRequest } from "./api.ts";
import { clamp, findInterval } from "./numbers.ts";

export interface Part {
  /** `track * 256 + channel`, which is the same in every version of a song. */
  id: number;
  track: number;
  channel: number;
  name: string;
  instrument: string;
  role: string;
}

/** Sorted by `start`. */
export interface Notes {
  start: Float64Array;
  end: Float64Array;
  sounding_end: Float64Array;
  start_seconds: Float64Array;
  end_seconds: Float64Array;
  pitch: Uint8Array;
  velocity: Uint8Array;
  instrument: Uint8Array;
  /** An index into `Song.parts`. */
  part: Int32Array;
  is_new: Uint8Array;
}

/** MIDI messages in time order. */
export interface Messages {
  seconds: Float64Array;
  status: Uint8Array;
  data1: Uint8Array;
  data2: Uint8Array;
  channel: Uint8Array;
  /** For a note message its part's id, and for SysEx an index into `Song.sysex`. */
  source: Int32Array;
}

export interface Song {
  version: number;
  key: string | null;
  tempo: number | null;
  meter: string | null;
  seconds: number;
  repairs: string[];
  /** The count of bars up to the last note. */
  bar_count: number;
  /** How many notes lie past the server's limit of bars, which `bar_count` ignores. */
  hidden_note_count: number;
  /** The start of each bar, including some after the song's end. */
  bar_starts: Float64Array;
  tempos: { start: Float64Array; seconds: Float64Array; bpm: Float64Array };
  chords: { start: Float64Array; end: Float64Array; symbol: string[] };
  lyrics: { start: Float64Array; text: string[] };
  parts: Part[];
  notes: Notes;
  messages: Messages;
  sysex: number[][];
}

/** Bars counted from 0, with both ends included. */
export interface BarRange {
  first: number;
  last: number;
}

export const DRUM_KIT = 128;
const ARRAY_TYPES = { uint8: Uint8Array, int32: Int32Array, float64: Float64Array };

/** Fetches a JSON response in which the server has encoded its arrays as base64. */
export async function fetchArrays<T>(path: string): Promise<T> {
  const text = await (await sendRequest(path)).text();
  return JSON.parse(text, (_, value) => {
    if (typeof value?.base64 !== "string") return value;
    const { buffer } = Uint8Array.fromBase64(value.base64);
    return new ARRAY_TYPES[value.dtype as keyof typeof ARRAY_TYPES](buffer);
  });
}

export function convertToSeconds({ tempos }: Song, beat: number): number {
  const span = findInterval(tempos.start, beat);
  return tempos.seconds[span] + ((beat - tempos.start[span]) * 60) / tempos.bpm[span];
}

export function convertToBeats({ tempos }: Song, seconds: number): number {
  const span = findInterval(tempos.seconds, seconds);
  return tempos.start[span] + ((seconds - tempos.seconds[span]) * tempos.bpm[span]) / 60;
}

export function findBar(song: Song, beat: number): number {
  return Math.min(findInterval(song.bar_starts, beat), song.bar_starts.length - 2);
}

export function getBarStart(song: Song, bar: number): number {
  return song.bar_starts[clamp(bar, 0, song.bar_starts.length - 1)];
}

/** Returns the beats at which `bars` start and end. */
export function getBeatRange(song: Song, bars: BarRange): [number, number] {
  return [getBarStart(song, bars.first), getBarStart(song, bars.last + 1)];
}
