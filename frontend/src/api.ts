/** The server's JSON types, and the one function that sends requests. */

export interface Status {
  /** The run as given to `--model`, or null if there is no model. */
  model: string | null;
  max_upload_bytes: number;
  instruments: string[];
  keys: string[];
  roles: string[];
}

export interface Piece {
  id: string;
  path: string;
  source: string;
  split: string;
  /** Equal for the versions of a song. */
  song: number;
  notes: number;
  seconds: number;
  key: string | null;
  tempo: number | null;
  meter: string | null;
  instruments: string[];
  repairs: string[];
  /** Why a filtered dataset among the sources lacks this piece. */
  dropped: string | null;
}

export interface PieceList {
  pieces: Piece[];
  skipped: { path: string; cause: string }[];
  /** How many pieces still wait for their key, tempo, meter and instruments. */
  pending_count: number;
}

export interface Take {
  id: number;
  number: number;
  label: string;
  chords: string | null;
  new_note_count: number;
  command: string;
  /** The file that `command` reads, if it has to be downloaded first. */
  input_name: string | null;
}

export interface Job {
  label: string;
  state: "running" | "done" | "cancelled" | "failed";
  progress: number;
  /** The current stage, or the error message. */
  detail: string;
}

export interface DocumentSummary {
  id: string;
  name: string;
}

/** An open song, with its edit history and the takes of its current version. */
export interface SongDocument extends DocumentSummary {
  version: number;
  is_edited: boolean;
  can_undo: boolean;
  can_redo: boolean;
  takes: Take[];
  job: Job | null;
}

export interface EventRows {
  meaning: string;
  columns: string[];
  rows: (string | number)[][];
}

type Method = "GET" | "POST" | "DELETE";

/** Sends a request to `/api/`, and throws an `Error` with the server's message if it fails. */
export async function sendRequest(path: string, method: Method = "GET", body?: object) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const response = await fetch(`/api/${path}`, {
    method,
    headers: isJson ? { "Content-Type": "application/json" } : {},
    body: isJson ? JSON.stringify(body) : body,
  }).catch(() => {
    throw new Error("The server does not answer. Run mf serve again, and open its new address.");
  });
  if (response.ok) return response;
  const error = await response.json().catch(() => undefined);
  throw new Error(error?.detail ?? "The server failed. Its terminal shows the cause.");
}

export async function fetchJson<T>(path: string, method?: Method, body?: object): Promise<T> {
  return (await sendRequest(path, method, body)).json();
}
