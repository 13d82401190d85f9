/** The transport. Effects keep the audio thread's song, mixer and loop equal to the page's. */

import { batch, computed, effect, signal, untracked } from "@preact/signals";
import { type SendCommand, startPlayer } from "../audio/player.ts";
import type { Report } from "../audio/protocol.ts";
import { convertToBeats, convertToSeconds, getBarStart, getBeatRange } from "../song.ts";
import { documentId, shownSong } from "./document.ts";
import { showError } from "./notices.ts";
import { cueSeconds, isLooping, mixer, selectedBars } from "./view.ts";

const PEAK_DECAY = 0.9;

export const isPlaying = signal(false);
export const isAudioLoading = signal(false);
export const positionSeconds = signal(0);
export const peakLevel = signal(0);
export const positionBeats = computed(() =>
  shownSong.value ? convertToBeats(shownSong.value, positionSeconds.value) : 0,
);

const sendCommand = signal<SendCommand>();
/** Identifies the latest `play` command, so that reports about earlier ones are ignored. */
let playId = 0;

const loopRange = computed((): [number, number] | undefined => {
  const song = shownSong.value;
  if (!song?.bar_count || !isLooping.value) return undefined;
  const [start, end] = getBeatRange(
    song,
    selectedBars.value ?? { first: 0, last: song.bar_count - 1 },
  );
  return end > start ? [convertToSeconds(song, start), convertToSeconds(song, end)] : undefined;
});

function handleReport(report: Report): void {
  if (report.type === "ready" || report.playId !== playId || !isPlaying.value) return;
  batch(() => {
    if (report.type === "ended") {
      isPlaying.value = false;
      positionSeconds.value = cueSeconds.value = 0;
    } else {
      positionSeconds.value = report.seconds;
      peakLevel.value = Math.max(report.peak, peakLevel.value * PEAK_DECAY);
    }
  });
}

function handleCrash(): void {
  sendCommand.value = undefined;
  isPlaying.value = false;
  showError("The synthesizer stopped. Press Play to restart it.");
}

export function seekTo(seconds: number): void {
  positionSeconds.value = cueSeconds.value = seconds;
  if (isPlaying.value) sendCommand.value?.({ type: "play", seconds, playId: ++playId });
}

export function seekToBar(bar: number): void {
  const song = shownSong.value;
  if (song) seekTo(convertToSeconds(song, getBarStart(song, bar)));
}

function seekIntoLoop(): void {
  const [start, end] = loopRange.value ?? [0, Infinity];
  if (positionSeconds.value < start || positionSeconds.value >= end) seekTo(start);
}

export async function togglePlayback(): Promise<void> {
  if (isPlaying.value) {
    isPlaying.value = false;
    cueSeconds.value = positionSeconds.value;
  } else if (shownSong.value && !isAudioLoading.value) {
    isAudioLoading.value = !sendCommand.value;
    try {
      sendCommand.value ??= await startPlayer(handleReport, handleCrash);
    } finally {
      isAudioLoading.value = false;
    }
    seekIntoLoop();
    isPlaying.value = true;
    seekTo(positionSeconds.value);
  }
}

effect(() => {
  if (shownSong.value) sendCommand.value?.({ type: "sequence", sequence: shownSong.value });
  else isPlaying.value = false;
});
effect(() => sendCommand.value?.({ type: "mixer", mixer: mixer.value }));
effect(() => {
  const range = loopRange.value;
  sendCommand.value?.({ type: "loop", range });
  if (range && isPlaying.peek()) untracked(seekIntoLoop);
});
effect(() => {
  if (isPlaying.value) return;
  sendCommand.peek()?.({ type: "pause" });
  peakLevel.value = 0;
});
// Playback goes on from the cue of the next song, so that a table can be auditioned row by row.
documentId.subscribe(() => seekTo(cueSeconds.value));
window.addEventListener("pagehide", () => {
  cueSeconds.value = positionSeconds.value;
});
