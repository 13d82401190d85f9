/**
 * Sends a song's messages to the synthesizer.
 *
 * SpessaSynth's own sequencer parses the file again, mutes only whole channels, and stops every
 * note when the song changes. This one plays the rows that the roll shows, mutes by part, and
 * lets notes sound on while takes are switched.
 */

import type { SpessaSynthProcessor } from "spessasynth_core";
import { countBelow } from "../numbers.ts";
import { DRUM_KIT } from "../song.ts";
import { encodeMessage, findStateMessages, NOTE_OFF, NOTE_ON } from "./chase.ts";
import { isAudible, type Mixer, type Sequence } from "./protocol.ts";

/** In seconds. Absorbs rounding between the page's and the server's tempo arithmetic. */
const EPSILON = 1e-6;

export class Sequencer {
  seconds = 0;
  loopRange: [number, number] | undefined;
  #synthesizer: SpessaSynthProcessor;
  #sequence: Sequence | undefined;
  #mixer: Mixer = { muted: [], soloed: [] };
  #nextIndex = 0;
  /** The count of unreleased note-ons for each `partId * 128 + pitch`. */
  #heldKeys = new Map<number, number>();

  constructor(synthesizer: SpessaSynthProcessor) {
    this.#synthesizer = synthesizer;
  }

  get isFinished(): boolean {
    const isLooping = this.loopRange !== undefined && this.seconds < this.loopRange[1];
    return !isLooping && this.#nextIndex >= (this.#sequence?.messages.seconds.length ?? 0);
  }

  /** Replaces the song at the current time. Notes that both songs hold are not restarted. */
  setSequence(sequence: Sequence, isPlaying: boolean): void {
    const previousState = isPlaying && this.#listState().join(";");
    const sentUntil = this.seconds;
    this.#sequence = sequence;
    if (!isPlaying) return;
    this.#nextIndex = countBelow(sequence.messages.seconds, sentUntil);
    if (this.#listState().join(";") !== previousState) this.#restoreState(true);
    this.#synchronizeNotes(sentUntil);
  }

  setMixer(mixer: Mixer, isPlaying: boolean): void {
    const previous = this.#mixer;
    this.#mixer = mixer;
    if (!isPlaying) return;
    this.#synchronizeNotes(this.seconds);
    const parts = this.#sequence?.parts ?? [];
    const audibleChannels = parts
      .filter(({ id }) => isAudible(mixer, id))
      .map((part) => part.channel);
    for (const { id, channel } of parts) {
      // This also ends the notes that a pedal holds.
      if (isAudible(previous, id) && !audibleChannels.includes(channel)) {
        this.#synthesizer.midiChannels[channel]?.stopAllNotes();
      }
    }
  }

  seek(seconds: number, keepsReverb = false): void {
    this.seconds = seconds;
    this.#nextIndex = countBelow(this.#sequence?.messages.seconds ?? [], seconds - EPSILON);
    this.#restoreState(keepsReverb);
    this.#synchronizeNotes(seconds - EPSILON);
  }

  releaseNotes(): void {
    this.#synthesizer.stopAll();
    this.#heldKeys.clear();
  }

  /** Sends the messages of the next `duration` seconds. */
  advance(duration: number): void {
    const stop = this.seconds + duration;
    const loop = this.loopRange;
    if (loop && this.seconds < loop[1] && stop >= loop[1]) {
      this.#sendUntil(loop[1] - EPSILON);
      this.seek(loop[0], true);
      this.#sendUntil(loop[0] + stop - loop[1]);
    } else {
      this.#sendUntil(stop);
    }
  }

  #sendUntil(stop: number): void {
    this.seconds = stop;
    if (!this.#sequence) return;
    const { seconds, status, data1, data2, source } = this.#sequence.messages;
    while (seconds[this.#nextIndex] < stop) {
      const index = this.#nextIndex++;
      const key = source[index] * 128 + data1[index];
      if (status[index] === NOTE_ON) this.#pressKey(key, data2[index]);
      else if (status[index] === NOTE_OFF) this.#releaseKey(key);
      else this.#sendMessage(...encodeMessage(this.#sequence, index));
    }
  }

  #listState(): [number[], number][] {
    const sequence = this.#sequence;
    if (!sequence) return [];
    const indexes = findStateMessages(sequence, this.#nextIndex);
    return indexes.map((index) => encodeMessage(sequence, index));
  }

  #restoreState(keepsReverb: boolean): void {
    const lockReverb = (isLocked: boolean) => {
      this.#synthesizer.setSystemParameter("gsReverbLock", isLocked);
      this.#synthesizer.setSystemParameter("xgReverbLock", isLocked);
    };
    lockReverb(keepsReverb);
    this.releaseNotes();
    this.#synthesizer.reset();
    for (const [bytes, port] of this.#listState()) this.#sendMessage(bytes, port);
    lockReverb(false);
  }

  /** Makes the held keys those of the audible notes that sound across `seconds`. */
  #synchronizeNotes(seconds: number): void {
    if (!this.#sequence) return;
    const { notes, parts } = this.#sequence;
    const velocities = new Map<number, number>();
    for (let index = countBelow(notes.start_seconds, seconds) - 1; index >= 0; index--) {
      if (notes.end_seconds[index] < seconds + 2 * EPSILON) continue;
      const partId = parts[notes.part[index]].id;
      if (notes.instrument[index] >= DRUM_KIT || !isAudible(this.#mixer, partId)) continue;
      velocities.set(partId * 128 + notes.pitch[index], notes.velocity[index]);
    }
    for (const key of this.#heldKeys.keys()) {
      while (!velocities.has(key) && this.#heldKeys.has(key)) this.#releaseKey(key);
    }
    for (const [key, velocity] of velocities) {
      if (!this.#heldKeys.has(key)) this.#pressKey(key, velocity);
    }
  }

  #pressKey(key: number, velocity: number): void {
    if (!isAudible(this.#mixer, key >> 7)) return;
    this.#heldKeys.set(key, (this.#heldKeys.get(key) ?? 0) + 1);
    this.#sendNote(NOTE_ON, key, velocity);
  }

  #releaseKey(key: number): void {
    const count = this.#heldKeys.get(key);
    if (!count) return;
    if (count > 1) this.#heldKeys.set(key, count - 1);
    else this.#heldKeys.delete(key);
    this.#sendNote(NOTE_OFF, key, 0);
  }

  #sendNote(status: number, key: number, velocity: number): void {
    const channel = (key >> 7) & 255;
    this.#sendMessage([status | (channel & 15), key & 127, velocity], channel >> 4);
  }

  #sendMessage(bytes: number[], port: number): void {
    this.#synthesizer.processMessage(bytes, { port });
  }
}
