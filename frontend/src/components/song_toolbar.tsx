/** The open song's name and properties, with the view's controls and the downloads. */

import { Download, Maximize2, X, ZoomIn, ZoomOut } from "lucide-preact";
import type { SongDocument } from "../api.ts";
import { formatCount } from "../format.ts";
import { MAX_SURPRISE_BITS, RAMP_GRADIENT } from "../roll/colors.ts";
import { ZOOM_STEP, zoomTime, zoomToFit } from "../roll/scene.ts";
import type { Song } from "../song.ts";
import { closeDocument, documents, downloadVersion, loadDocument } from "../state/document.ts";
import { status } from "../state/library.ts";
import { noteBits } from "../state/surprise.ts";
import { type Coloring, coloring } from "../state/view.ts";
import { IconButton } from "./icon_button.tsx";

function ColorLegend() {
  if (coloring.value === "part") return null;
  if (coloring.value === "surprise" && !noteBits.value)
    return <span class="muted pending">Scoring</span>;
  return (
    <span class="legend muted">
      0 <i style={{ background: RAMP_GRADIENT }} />{" "}
      {coloring.value === "surprise" ? `${MAX_SURPRISE_BITS} bits` : 127}
    </span>
  );
}

function SongName({ open }: { open: SongDocument }) {
  const others = documents.value.filter(({ id }) => id !== open.id);
  if (!others.length) return <h2 title={open.name}>{open.name}</h2>;
  return (
    <select
      class="song-name"
      aria-label="Open songs"
      value={open.id}
      onChange={(event) => loadDocument(event.currentTarget.value)}
    >
      {[open, ...others].map(({ id, name }) => (
        <option key={id} value={id}>
          {name}
        </option>
      ))}
    </select>
  );
}

export function SongToolbar({ open, song }: { open: SongDocument; song: Song }) {
  const noteCount = song.notes.pitch.length;
  const counts = [formatCount(song.bar_count, "bar"), formatCount(noteCount, "note")];
  const properties = [song.key, `${Math.round(song.tempo ?? 0)} BPM`, song.meter, ...counts];
  const hasWork = open.can_undo || open.can_redo || open.takes.length > 0;
  const close = () =>
    (!hasWork || confirm(`Discard the takes and edits of ${open.name}?`)) && closeDocument();
  return (
    <div class="toolbar song-toolbar">
      <SongName open={open} />
      <IconButton icon={X} label="Close song" onClick={close} />
      <span class="muted properties">
        {noteCount ? properties.filter(Boolean).join(" · ") : "No notes"}
      </span>
      {song.hidden_note_count > 0 && (
        <span
          class="tag warning"
          title="The timeline ends before them. A delta time may be corrupt."
        >
          {formatCount(song.hidden_note_count, "note")} out of range
        </span>
      )}
      <ColorLegend />
      <select
        aria-label="Colour notes by"
        title="Colour notes by"
        value={coloring.value}
        onChange={(event) => {
          coloring.value = event.currentTarget.value as Coloring;
        }}
      >
        <option value="part">By part</option>
        <option value="velocity">By velocity</option>
        <option value="surprise" disabled={!status.value?.model}>
          By surprise
        </option>
      </select>
      <div class="button-group">
        <IconButton
          icon={ZoomOut}
          label="Zoom out"
          shortcut="−"
          onClick={() => zoomTime(1 / ZOOM_STEP)}
        />
        <IconButton
          icon={ZoomIn}
          label="Zoom in"
          shortcut="+"
          onClick={() => zoomTime(ZOOM_STEP)}
        />
        <IconButton icon={Maximize2} label="Fit the song" shortcut="F" onClick={zoomToFit} />
      </div>
      <button
        type="button"
        title="Download the song as shown"
        aria-label="Download song"
        onClick={() => downloadVersion(song.version)}
      >
        <Download size={15} /> Song
      </button>
      {song.version !== open.version || open.is_edited ? (
        <button
          type="button"
          title="Download only the notes that the model wrote"
          aria-label="Download new notes"
          onClick={() => downloadVersion(song.version, true)}
        >
          <Download size={15} /> New notes
        </button>
      ) : null}
    </div>
  );
}
