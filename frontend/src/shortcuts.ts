/** The keyboard shortcuts. */

import { clamp } from "./numbers.ts";
import { revealBeat, ZOOM_STEP, zoomTime, zoomToFit } from "./roll/scene.ts";
import { findBar } from "./song.ts";
import {
  documentId,
  keepSelectedTake,
  loadDocument,
  loadingId,
  openDocument,
  redoEdit,
  selectTake,
  shownSong,
  undoEdit,
} from "./state/document.ts";
import { matchingPieces } from "./state/library.ts";
import { positionBeats, seekToBar, togglePlayback } from "./state/playback.ts";
import { clearSelection, isLooping, mode, selectedBars } from "./state/view.ts";

export const SHORTCUT_DESCRIPTIONS = [
  ["Space", "Play or pause"],
  ["Home", "Go to the selection's start, then to the song's"],
  ["← →", "Move by a bar"],
  ["↑ ↓", "Open the previous or next piece of the table"],
  ["L", "Loop the selection"],
  ["0 to 9", "Switch between the original and the takes"],
  ["K", "Keep the take"],
  ["Ctrl+Z", "Undo, or with Shift redo"],
  ["Esc", "Clear the selection"],
  ["+ − F", "Zoom in, zoom out, fit the song"],
  ["Ctrl+wheel", "Zoom in time"],
  ["Alt+wheel", "Zoom in pitch"],
  ["Click the ruler", "Play from that bar"],
  ["Double-click chords", "Edit them"],
];

function getCurrentBar(): number {
  return shownSong.value ? findBar(shownSong.value, positionBeats.value) : 0;
}

function goToBar(bar: number): void {
  seekToBar(clamp(bar, 0, shownSong.value?.bar_count ?? 0));
  revealBeat(positionBeats.value);
}

export function rewind(): void {
  const first = selectedBars.value?.first ?? 0;
  goToBar(getCurrentBar() > first ? first : 0);
}

export function toggleLoop(): void {
  isLooping.value = !isLooping.value;
}

async function openAdjacentPiece(step: number): Promise<void> {
  const rows = matchingPieces.value;
  const index = rows.findIndex(({ id }) => id === (loadingId.value ?? documentId.value));
  const piece = rows[index + step];
  if (piece) await loadDocument(piece.id);
}

const ACTIONS: Record<string, () => unknown> = {
  " ": togglePlayback,
  home: rewind,
  arrowleft: () => goToBar(getCurrentBar() - 1),
  arrowright: () => goToBar(getCurrentBar() + 1),
  escape: clearSelection,
  l: toggleLoop,
  k: keepSelectedTake,
  f: zoomToFit,
  "+": () => zoomTime(ZOOM_STEP),
  "=": () => zoomTime(ZOOM_STEP),
  "-": () => zoomTime(1 / ZOOM_STEP),
};

/** Whether the focused element needs `key` itself. A button does not: Enter activates it. */
function isConsumed(target: EventTarget | null, key: string): boolean {
  if (document.querySelector(":popover-open")) return key === "escape";
  if (target instanceof HTMLSelectElement) return key !== " ";
  if (!(target instanceof HTMLInputElement)) return false;
  if (target.type === "range") return key.startsWith("arrow") || key === "home";
  if (target.type === "checkbox") return key === " ";
  if (target.type === "search" && (key === "arrowup" || key === "arrowdown")) return false;
  return target.type !== "number" || key !== " ";
}

function findAction(event: KeyboardEvent): (() => unknown) | undefined {
  const key = event.key.toLowerCase();
  if (event.altKey || isConsumed(event.target, key)) return undefined;
  if (event.ctrlKey || event.metaKey) {
    return { z: event.shiftKey ? redoEdit : undoEdit, y: redoEdit }[key];
  }
  if (mode.value === "browse" && (key === "arrowup" || key === "arrowdown")) {
    return () => openAdjacentPiece(key === "arrowup" ? -1 : 1);
  }
  if (/^\d$/.test(key)) {
    const id = key === "0" ? null : openDocument.value?.takes[Number(key) - 1]?.id;
    return id === undefined ? undefined : () => selectTake(id);
  }
  return ACTIONS[key];
}

export function handleKeyDown(event: KeyboardEvent): void {
  const action = findAction(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key !== " ") action();
}
