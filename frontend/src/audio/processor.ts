/** The audio worklet. It runs the sequencer and the synthesizer, so drawing cannot delay a note. */

import { SoundBankLoader, SpessaSynthProcessor } from "spessasynth_core";
import { DRUM_KIT, type Notes } from "../song.ts";
import { type Command, PROCESSOR_NAME, type Report } from "./protocol.ts";
import { Sequencer } from "./sequencer.ts";

declare const sampleRate: number;
declare class AudioWorkletProcessor {
  readonly port: MessagePort;
}
declare function registerProcessor(name: string, processor: new () => AudioWorkletProcessor): void;

const BLOCKS_PER_REPORT = 6;
const MAX_VOICE_COUNT = 160;

class Player extends AudioWorkletProcessor {
  #synthesizer = new SpessaSynthProcessor(sampleRate, { eventsEnabled: false });
  #sequencer = new Sequencer(this.#synthesizer);
  /** The id of the `play` command in force, or undefined while paused. */
  #playId: number | undefined;
  #decodedKeys = new Set<number>();
  #blockCount = 0;
  #peak = 0;

  constructor() {
    super();
    this.#synthesizer.setSystemParameter("voiceCap", MAX_VOICE_COUNT);
    this.port.onmessage = (event) => this.#runCommand(event.data);
  }

  process(_: Float32Array[][], [[left, right]]: Float32Array[][]): boolean {
    const playId = this.#playId;
    if (playId !== undefined) this.#sequencer.advance(left.length / sampleRate);
    this.#synthesizer.process(left, right);
    if (playId === undefined) return true;
    for (let index = 0; index < left.length; index++) {
      this.#peak = Math.max(this.#peak, Math.abs(left[index]), Math.abs(right[index]));
    }
    if (this.#sequencer.isFinished) {
      this.#runCommand({ type: "pause" });
      this.#sendReport({ type: "ended", playId });
    } else if (++this.#blockCount % BLOCKS_PER_REPORT === 0) {
      const { seconds } = this.#sequencer;
      this.#sendReport({ type: "position", playId, seconds, peak: this.#peak });
      this.#peak = 0;
    }
    return true;
  }

  #runCommand(command: Command): void {
    const isPlaying = this.#playId !== undefined;
    switch (command.type) {
      case "soundFont":
        this.#synthesizer.ready.then(() => {
          const bank = SoundBankLoader.fromArrayBuffer(command.buffer);
          this.#synthesizer.soundBankManager.addSoundBank(bank, "main");
          this.#sendReport({ type: "ready" });
        });
        break;
      case "sequence":
        this.#decodeSamples(command.sequence.notes);
        this.#sequencer.setSequence(command.sequence, isPlaying);
        break;
      case "mixer":
        this.#sequencer.setMixer(command.mixer, isPlaying);
        break;
      case "loop":
        this.#sequencer.loopRange = command.range;
        break;
      case "play":
        this.#playId = command.playId;
        this.#sequencer.seek(command.seconds);
        break;
      case "pause":
        this.#playId = undefined;
        this.#sequencer.releaseNotes();
    }
  }

  /** Decodes the samples that `notes` need, which would otherwise interrupt playback. */
  #decodeSamples({ instrument, pitch, velocity }: Notes): void {
    for (let index = 0; index < pitch.length; index++) {
      const key = instrument[index] * 128 + pitch[index];
      if (this.#decodedKeys.has(key)) continue;
      this.#decodedKeys.add(key);
      const isGMGSDrum = instrument[index] >= DRUM_KIT;
      const patch = { program: instrument[index] % DRUM_KIT, bankMSB: 0, bankLSB: 0, isGMGSDrum };
      const preset = this.#synthesizer.soundBankManager.getPreset(patch, "gs");
      const velocities = new Map([[pitch[index], new Set([velocity[index]])]]);
      if (preset) this.#synthesizer.preload(new Map([[preset, velocities]]));
    }
  }

  #sendReport(report: Report): void {
    this.port.postMessage(report);
  }
}

registerProcessor(PROCESSOR_NAME, Player);
