/** The top bar: the mode, the transport, and the actions on whole songs. */

import { useComputed } from "@preact/signals";
import {
  FilePlus,
  FolderOpen,
  Keyboard,
  LoaderCircle,
  Pause,
  Play,
  Redo2,
  Repeat,
  SkipBack,
  Undo2,
} from "lucide-preact";
import { formatTime } from "../format.ts";
import { rewind, toggleLoop } from "../shortcuts.ts";
import { findBar } from "../song.ts";
import {
  createEmptyDocument,
  openDocument,
  redoEdit,
  shownSong,
  undoEdit,
  uploadFile,
} from "../state/document.ts";
import { status } from "../state/library.ts";
import {
  isAudioLoading,
  isPlaying,
  peakLevel,
  positionBeats,
  positionSeconds,
  togglePlayback,
} from "../state/playback.ts";
import { isLooping, mode } from "../state/view.ts";
import { IconButton } from "./icon_button.tsx";

export function chooseFile(): void {
  const input = Object.assign(document.createElement("input"), { type: "file" });
  input.accept = ".mid,.midi,.kar,.rmi";
  input.onchange = () => input.files?.[0] && uploadFile(input.files[0]);
  input.click();
}

function Transport() {
  const bar = useComputed(() =>
    shownSong.value ? findBar(shownSong.value, positionBeats.value) + 1 : 1,
  );
  const time = useComputed(() => formatTime(positionSeconds.value));
  const levelStyle = useComputed(
    () => `transform: scaleY(${Math.min(Math.sqrt(peakLevel.value), 1)})`,
  );
  const isDisabled = !shownSong.value?.parts.length;
  const playIcon = isAudioLoading.value ? LoaderCircle : isPlaying.value ? Pause : Play;
  return (
    <div class="transport">
      <IconButton
        icon={SkipBack}
        label="Back to start"
        shortcut="Home"
        disabled={isDisabled}
        onClick={rewind}
      />
      <IconButton
        icon={playIcon}
        class={isAudioLoading.value ? "play busy" : "play"}
        label={isPlaying.value ? "Pause" : "Play"}
        shortcut="Space"
        disabled={isDisabled}
        onClick={togglePlayback}
      />
      <IconButton
        icon={Repeat}
        label="Loop"
        shortcut="L"
        pressed={isLooping.value}
        disabled={isDisabled}
        onClick={toggleLoop}
      />
      <div class="position" role="timer" aria-label="Position">
        <span>
          <small>Bar</small> <b>{bar}</b>
        </span>
        <span>
          <b>{time}</b> <small>/ {formatTime(shownSong.value?.seconds ?? 0)}</small>
        </span>
        <div class="level">
          <div style={levelStyle} />
        </div>
      </div>
    </div>
  );
}

export function Header() {
  const renderModeButton = (value: typeof mode.value, label: string) => (
    <button
      type="button"
      aria-pressed={mode.value === value}
      onClick={() => {
        mode.value = value;
      }}
    >
      {label}
    </button>
  );
  return (
    <header class="top-bar">
      <div>
        <h1>
          <img src="/icon.svg" alt="" width="26" height="26" /> <span>MIDI Faithful</span>
        </h1>
        <nav class="segmented" aria-label="Mode">
          {renderModeButton("browse", "Browse")}
          {renderModeButton("compose", "Compose")}
        </nav>
      </div>
      <Transport />
      <div class="end">
        <IconButton
          icon={Undo2}
          label="Undo"
          shortcut="Ctrl+Z"
          disabled={!openDocument.value?.can_undo}
          onClick={undoEdit}
        />
        <IconButton
          icon={Redo2}
          label="Redo"
          shortcut="Ctrl+Shift+Z"
          disabled={!openDocument.value?.can_redo}
          onClick={redoEdit}
        />
        <button type="button" onClick={chooseFile}>
          <FolderOpen size={15} /> Open file
        </button>
        <button type="button" disabled={!status.value?.model} onClick={createEmptyDocument}>
          <FilePlus size={15} /> New song
        </button>
        <button
          type="button"
          class="icon-button"
          aria-label="Shortcuts"
          title="Shortcuts"
          popovertarget="shortcuts"
        >
          <Keyboard size={16} />
        </button>
      </div>
    </header>
  );
}
