/** The open song: its history, its takes and its running job. The server owns all of these. */

import { batch, computed, signal } from "@preact/signals";
import { type DocumentSummary, fetchJson, type SongDocument, sendRequest } from "../api.ts";
import { formatNumber } from "../format.ts";
import { fetchArrays, type Song } from "../song.ts";
import { status } from "./library.ts";
import { createStoredSignal } from "./stored.ts";
import { mode, resetView } from "./view.ts";

const POLL_INTERVAL_MS = 200;

export const openDocument = signal<SongDocument>();
/** The documents that hold work: uploads, takes or edits. */
export const documents = signal<DocumentSummary[]>([]);
export const loadingId = signal<string>();
export const documentId = createStoredSignal<string | null>("documentId", null);
const selectedTakeId = createStoredSignal<number | null>("selectedTakeId", null);
const loadedSongs = signal(new Map<number, Song>());

export const selectedTake = computed(() =>
  openDocument.value?.takes.find((take) => take.id === selectedTakeId.value),
);
/** The version that jobs start from. */
export const currentSong = computed(() => loadedSongs.value.get(openDocument.value?.version ?? -1));
/** The version that is drawn and played. */
export const shownSong = computed(
  () => loadedSongs.value.get(selectedTake.value?.id ?? -1) ?? currentSong.value,
);
export const isJobRunning = computed(() => openDocument.value?.job?.state === "running");

let updateCount = 0;
let pollTimer: number | undefined;

export function getVersionPath(version: number): string {
  return `documents/${documentId.value}/versions/${version}`;
}

/** Shows the document that `response` gives, unless a later request has been made meanwhile. */
async function updateDocument(response: Promise<SongDocument>, isPoll = false): Promise<void> {
  const updateId = ++updateCount;
  clearTimeout(pollTimer);
  let shouldPoll = !isPoll; // A poll that fails is not repeated.
  try {
    const next = await response;
    const versions = [next.version, ...next.takes.map((take) => take.id)];
    const fetchSong = (version: number) =>
      loadedSongs.value.get(version) ??
      fetchArrays<Song>(`documents/${next.id}/versions/${version}`);
    const songs = await Promise.all(versions.map(fetchSong));
    const summaries = await fetchJson<DocumentSummary[]>("documents");
    if (updateId !== updateCount) return;
    batch(() => {
      const previous = openDocument.value;
      if (next.id !== documentId.value) resetView();
      if (previous?.id === next.id && previous.version === next.version) {
        const firstNewTake = next.takes.find((take) => !loadedSongs.value.has(take.id));
        if (firstNewTake) selectTake(firstNewTake.id);
      }
      documentId.value = next.id;
      openDocument.value = next;
      documents.value = summaries;
      loadedSongs.value = new Map(songs.map((song) => [song.version, song]));
    });
    shouldPoll = true;
  } finally {
    if (updateId === updateCount) {
      loadingId.value = undefined;
      if (shouldPoll && isJobRunning.value) {
        pollTimer = window.setTimeout(pollDocument, POLL_INTERVAL_MS);
      }
    }
  }
}

function changeDocument(action: string, body?: object): Promise<void> {
  return updateDocument(fetchJson(`documents/${documentId.value}/${action}`, "POST", body));
}

function pollDocument(): Promise<void> {
  return updateDocument(fetchJson(`documents/${documentId.value}`), true);
}

export function loadDocument(id: string): Promise<void> {
  loadingId.value = id;
  return updateDocument(fetchJson(`documents/${id}`));
}

export async function uploadFile(file: File): Promise<void> {
  const limit = status.value?.max_upload_bytes ?? Infinity;
  if (file.size > limit) {
    const size = formatNumber(file.size);
    throw new Error(`${file.name}: is ${size} bytes, and the limit is ${formatNumber(limit)}`);
  }
  loadingId.value = "upload";
  await updateDocument(fetchJson(`uploads?name=${encodeURIComponent(file.name)}`, "POST", file));
  mode.value = "compose";
}

export async function createEmptyDocument(): Promise<void> {
  await updateDocument(fetchJson("documents", "POST"));
  mode.value = "compose";
}

/** Discards the open song's takes and edits, and returns to the table. */
export async function closeDocument(): Promise<void> {
  updateCount++;
  clearTimeout(pollTimer);
  await sendRequest(`documents/${documentId.value}`, "DELETE");
  batch(() => {
    documents.value = documents.value.filter(({ id }) => id !== documentId.value);
    documentId.value = null;
    openDocument.value = undefined;
    mode.value = "browse";
  });
}

/** Selects a take, or with null the version that the takes were made from. */
export function selectTake(id: number | null): void {
  selectedTakeId.value = id;
}

export async function keepSelectedTake(): Promise<void> {
  if (selectedTake.value) await changeDocument(`takes/${selectedTake.value.id}/keep`);
}

export async function undoEdit(): Promise<void> {
  if (!openDocument.value?.can_undo) return;
  selectTake(null);
  await changeDocument("undo");
}

export async function redoEdit(): Promise<void> {
  if (!openDocument.value?.can_redo) return;
  selectTake(null);
  await changeDocument("redo");
}

export function startJob(request: object): Promise<void> {
  return changeDocument("job", request);
}

export function cancelJob(): Promise<void> {
  return changeDocument("job/cancel");
}

/** Saves a version as a MIDI file, under the name that the server gives it. */
export function downloadVersion(version: number, onlyNewNotes = false): void {
  const link = document.createElement("a");
  link.href = `/api/${getVersionPath(version)}/${onlyNewNotes ? "new-notes" : "midi"}`;
  link.download = "";
  link.click();
}
