/** The model's bits for each note of the shown song. They are fetched only while in use. */

import { computed, effect, signal, untracked } from "@preact/signals";
import { fetchArrays, type Song } from "../song.ts";
import { getVersionPath, shownSong } from "./document.ts";
import { showError } from "./notices.ts";
import { coloring } from "./view.ts";

const cache = new WeakMap<Song, Float64Array | undefined>();
const loadCount = signal(0);

export const noteBits = computed(() =>
  loadCount.value && shownSong.value ? cache.get(shownSong.value) : undefined,
);

async function loadBits(song: Song): Promise<void> {
  cache.set(song, undefined);
  try {
    const path = `${getVersionPath(song.version)}/surprise`;
    cache.set(song, (await fetchArrays<{ bits: Float64Array }>(path)).bits);
    loadCount.value++;
  } catch (error) {
    cache.delete(song);
    coloring.value = "part";
    showError(error);
  }
}

effect(() => {
  const song = shownSong.value;
  if (coloring.value === "surprise" && song && !cache.has(song)) untracked(() => loadBits(song));
});
