/** The pieces of the sources, with the table's search and order. */

import { computed, signal } from "@preact/signals";
import { fetchJson, type Piece, type PieceList, type Status } from "../api.ts";
import { createStoredSignal } from "./stored.ts";

export type SortColumn = Exclude<keyof Piece, "id" | "song"> | "versions";

const POLL_INTERVAL_MS = 3000;
const COLLATOR = new Intl.Collator("en", { numeric: true, sensitivity: "base" });

export const status = signal<Status>();
export const pieceList = signal<PieceList>();
export const searchText = createStoredSignal("searchText", "");
export const sortOrder = createStoredSignal("sortOrder", {
  column: "path" as SortColumn,
  isDescending: false,
});

export const pieces = computed(() => pieceList.value?.pieces ?? []);
export const piecesBySong = computed(() => Map.groupBy(pieces.value, (piece) => piece.song));

export function countVersions(piece: Piece): number {
  return piecesBySong.value.get(piece.song)?.length ?? 1;
}

function normalizeText(text: string): string {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

function getSortKey(piece: Piece, column: SortColumn): string | number | null {
  if (column === "versions") return countVersions(piece);
  if (column === "repairs") return piece.repairs.length;
  return column === "instruments" ? piece.instruments.join(", ") || null : piece[column];
}

const searchEntries = computed(() => {
  const hasSeveralSources = new Set(pieces.value.map((piece) => piece.source)).size > 1;
  return pieces.value.map((piece) => {
    const { path, split, key, meter, instruments, repairs, dropped } = piece;
    const fields = [path, split, key, meter, ...instruments, ...repairs];
    if (piece.tempo) fields.push(`${Math.round(piece.tempo)} bpm`);
    if (repairs.length) fields.push("repaired");
    if (dropped) fields.push(`dropped ${dropped}`);
    if (hasSeveralSources) fields.push(piece.source);
    return { piece, text: normalizeText(fields.join("\n")) };
  });
});

const sortedEntries = computed(() => {
  const { column, isDescending } = sortOrder.value;
  const keyed = searchEntries.value.map((entry) => ({
    ...entry,
    key: getSortKey(entry.piece, column),
  }));
  return keyed.sort(({ key: a }, { key: b }) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    const order = typeof a === "number" ? a - Number(b) : COLLATOR.compare(a, String(b));
    return isDescending ? -order : order;
  });
});

/** The pieces that contain every search term. A quoted phrase or a key's name is one term. */
export const matchingPieces = computed(() => {
  const pattern = /"([^"]*)"?|([a-g][#b]? m(?:ajor|inor))|\S+/g;
  const matches = normalizeText(searchText.value).matchAll(pattern);
  const terms = Array.from(matches, ([term, phrase, key]) => (key ? `\n${key}` : (phrase ?? term)));
  return sortedEntries.value
    .filter(({ text }) => terms.every((term) => text.includes(term)))
    .map(({ piece }) => piece);
});

/** Loads the table, and keeps it current while the server is still analyzing pieces. */
export async function loadPieces(): Promise<void> {
  pieceList.value = await fetchJson<PieceList>("pieces");
  if (pieceList.value.pending_count) setTimeout(loadPieces, POLL_INTERVAL_MS);
}
