/** The page's layout, with its empty, loading and error states. */

import { signal } from "@preact/signals";
import { FileMusic, X } from "lucide-preact";
import { Timeline } from "../roll/timeline.tsx";
import { SHORTCUT_DESCRIPTIONS } from "../shortcuts.ts";
import {
  createEmptyDocument,
  currentSong,
  documents,
  loadDocument,
  loadingId,
  openDocument,
  shownSong,
} from "../state/document.ts";
import { pieceList, pieces, status } from "../state/library.ts";
import { notice } from "../state/notices.ts";
import { mode } from "../state/view.ts";
import { ComposePanel } from "./compose_panel.tsx";
import { chooseFile, Header } from "./header.tsx";
import { IconButton } from "./icon_button.tsx";
import { PieceDetails } from "./piece_details.tsx";
import { PieceTable } from "./piece_table.tsx";
import { SongToolbar } from "./song_toolbar.tsx";
import { Takes } from "./takes.tsx";

export const isDraggingFile = signal(false);

function EmptyState() {
  const maxMebibytes = (status.value?.max_upload_bytes ?? 0) / 2 ** 20;
  return (
    <section class="empty-state">
      <FileMusic size={40} strokeWidth={1.3} />
      <h2>Drop a MIDI file here</h2>
      <p class="muted">
        It may have up to {maxMebibytes} MiB, and stays on this computer.
        <br />
        {pieces.value.length
          ? "Or choose a piece under Browse."
          : "To browse a directory, an archive or a dataset, run mf serve SRC."}
      </p>
      <div>
        <button type="button" class="primary" onClick={chooseFile}>
          Choose a file
        </button>
        {status.value?.model && (
          <button type="button" onClick={createEmptyDocument}>
            Start from nothing
          </button>
        )}
      </div>
      {documents.value.map(({ id, name }) => (
        <button type="button" key={id} class="link" onClick={() => loadDocument(id)}>
          {name}
        </button>
      ))}
    </section>
  );
}

function Workspace() {
  const [open, song, current] = [openDocument.value, shownSong.value, currentSong.value];
  const isBrowsing = mode.value === "browse";
  const hasTable = isBrowsing && pieces.value.length > 0;
  if (!pieceList.value) return <p class="empty-state muted pending">Loading</p>;
  return (
    <>
      {hasTable && <PieceTable />}
      {open && song && current ? (
        <div class={`editor ${mode.value}-mode`}>
          <div class="editor-main">
            <SongToolbar open={open} song={song} />
            <Timeline song={song} />
            <Takes open={open} />
          </div>
          {isBrowsing ? <PieceDetails song={song} /> : <ComposePanel song={current} />}
        </div>
      ) : hasTable ? (
        <p class="status-line muted">
          Click a piece to see and hear it, or drop a MIDI file on the page.
        </p>
      ) : (
        <EmptyState />
      )}
    </>
  );
}

function Notice() {
  const shown = notice.value;
  if (!shown) return null;
  const dismiss = () => {
    notice.value = undefined;
  };
  return (
    <div
      class={shown.isError ? "notice error" : "notice"}
      role={shown.isError ? "alert" : "status"}
    >
      <span>{shown.text}</span>
      <IconButton icon={X} label="Dismiss" onClick={dismiss} />
    </div>
  );
}

function ShortcutList() {
  return (
    <div id="shortcuts" class="dialog" popover="auto">
      <h2>Shortcuts</h2>
      <dl class="shortcuts">
        {SHORTCUT_DESCRIPTIONS.map(([input, action]) => (
          <div key={input}>
            <dt>
              <kbd>{input}</kbd>
            </dt>
            <dd>{action}</dd>
          </div>
        ))}
      </dl>
    </div>
  );
}

export function App() {
  return (
    <>
      <Header />
      <main aria-busy={loadingId.value !== undefined}>
        <Workspace />
      </main>
      {isDraggingFile.value && <div class="drop-overlay">Drop to open</div>}
      <Notice />
      <ShortcutList />
    </>
  );
}
