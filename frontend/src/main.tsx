/** Starts the page, and restores the song that was open before a reload. */

import { effect } from "@preact/signals";
import { render } from "preact";
import { fetchJson } from "./api.ts";
import { App, isDraggingFile } from "./components/app.tsx";
import { handleKeyDown } from "./shortcuts.ts";
import { documentId, documents, loadDocument, openDocument, uploadFile } from "./state/document.ts";
import { loadPieces, pieces, status } from "./state/library.ts";
import { showError } from "./state/notices.ts";
import { mode } from "./state/view.ts";

// The cookie has replaced the token, which should not end up in a copied address.
history.replaceState(null, "", location.pathname);

window.addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showError(event.reason);
});
window.addEventListener("keydown", handleKeyDown);
window.addEventListener("dragover", (event) => {
  isDraggingFile.value = event.dataTransfer?.types.includes("Files") ?? false;
  if (isDraggingFile.value) event.preventDefault();
});
window.addEventListener("dragleave", (event) => {
  if (!event.relatedTarget) isDraggingFile.value = false;
});
window.addEventListener("drop", async (event) => {
  const files = [...(event.dataTransfer?.files ?? [])];
  if (files.length) event.preventDefault();
  isDraggingFile.value = false;
  for (const file of files) await uploadFile(file).catch(showError);
});
effect(() => {
  document.title = [openDocument.value?.name, "MIDI Faithful"].filter(Boolean).join(" · ");
});

async function start(): Promise<void> {
  await document.fonts.load("12px Inter");
  render(<App />, document.body);
  status.value = await fetchJson("status");
  documents.value = await fetchJson("documents");
  await loadPieces();
  const knownIds = [...documents.value, ...pieces.value].map(({ id }) => id);
  if (documentId.value && knownIds.includes(documentId.value)) {
    await loadDocument(documentId.value);
  } else if (pieces.value.length === 1) {
    mode.value = "compose";
    await loadDocument(pieces.value[0].id);
  } else {
    documentId.value = null;
  }
}

start();
