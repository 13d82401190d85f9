/** The rows of the selected note, with their six fields. */

import { useSignal } from "@preact/signals";
import { X } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { type EventRows, fetchJson } from "../api.ts";
import type { Song } from "../song.ts";
import { getVersionPath } from "../state/document.ts";
import { noteBits } from "../state/surprise.ts";
import { selectedNote } from "../state/view.ts";
import { IconButton } from "./icon_button.tsx";

export function NoteInspector({ song }: { song: Song }) {
  const note = selectedNote.value?.version === song.version ? selectedNote.value : undefined;
  const events = useSignal<EventRows>();
  useEffect(() => {
    events.value = undefined;
    if (!note) return;
    fetchJson<EventRows>(`${getVersionPath(note.version)}/notes/${note.index}`).then((result) => {
      if (selectedNote.value === note) events.value = result;
    });
  }, [note, events]);
  if (!note || !events.value) return null;
  const { meaning, columns, rows } = events.value;
  const bits = noteBits.value?.[note.index];
  const close = () => {
    selectedNote.value = undefined;
  };
  return (
    <section class="note-inspector" aria-label="Selected note">
      <header>
        <b>{meaning}</b>
        {Number.isFinite(bits) && <span class="tag">{bits?.toFixed(1)} bits</span>}
        <IconButton icon={X} label="Deselect note" shortcut="Esc" onClick={close} />
      </header>
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column}>{column}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={row[0]}>
              {row.map((cell, index) => (
                <td key={columns[index]}>{cell}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}
