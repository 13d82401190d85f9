/** The ruler, chords, lyrics, part lanes, piano roll and overview, on one time axis. */

import { useComputed } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { editChords } from "../components/chords_field.tsx";
import { NoteInspector } from "../components/note_inspector.tsx";
import type { Song } from "../song.ts";
import { shownSong } from "../state/document.ts";
import { status } from "../state/library.ts";
import { positionBeats, seekToBar } from "../state/playback.ts";
import { selectedBars, selectedNote, viewport } from "../state/view.ts";
import { Canvas } from "./canvas.tsx";
import { GRID_COLORS } from "./colors.ts";
import * as grid from "./draw_grid.ts";
import { drawNotes, getDrawnEnd, type Surface } from "./draw_notes.ts";
import { Lanes } from "./lanes.tsx";
import {
  dragSelection,
  getPoint,
  handleWheel,
  selectBars,
  selectNoteAt,
  trackDrag,
} from "./pointer.ts";
import { palette, pitchWindow, scrollLimit, scrollTo } from "./scene.ts";

/** Adapts `draw` to a canvas, which then redraws whenever the shown song changes. */
function bindSong(draw: (surface: Surface, song: Song) => void) {
  return (surface: Surface) => shownSong.value && draw(surface, shownSong.value);
}

const drawChords = bindSong(grid.drawChords);
const drawLyrics = bindSong(grid.drawLyrics);
const drawKeyboard = (surface: Surface) => grid.drawKeyboard(surface, pitchWindow.value);

const drawRuler = bindSong((surface, song) => {
  if (selectedBars.value) grid.drawSelection(surface, song, selectedBars.value);
  grid.drawBarNumbers(surface, song);
});

const drawRoll = bindSong((surface, song) => {
  const { notes } = song;
  const { top, count } = pitchWindow.value;
  const rowHeight = surface.height / count;
  const getTop = (index: number) => (top - notes.pitch[index] - 1) * rowHeight;
  const height = rowHeight > 6 ? rowHeight - 1 : Math.max(rowHeight - 0.4, 1.5);
  grid.drawKeyRows(surface, pitchWindow.value);
  grid.drawBarLines(surface, song);
  if (selectedBars.value) grid.drawSelection(surface, song, selectedBars.value);
  if (palette.value) drawNotes(surface, notes, palette.value, { getTop, height });
  if (selectedNote.value?.version === song.version) {
    const { index } = selectedNote.value;
    const left = grid.getX(surface, notes.start[index]);
    const width = grid.getX(surface, getDrawnEnd(notes, index)) - left;
    surface.context.strokeStyle = GRID_COLORS.text;
    surface.context.lineWidth = 1.5;
    surface.context.strokeRect(left - 2, getTop(index) - 2, width + 3, height + 4);
  }
});

const getWholeSong = () => ({ start: 0, beatCount: scrollLimit.value });
const drawOverview = bindSong((surface, song) => {
  const getTop = (index: number) => ((108 - song.notes.pitch[index]) / 88) * surface.height;
  if (selectedBars.value) grid.drawSelection(surface, song, selectedBars.value);
  if (palette.value) drawNotes(surface, song.notes, palette.value, { getTop, height: 1 });
});

function Playhead() {
  const style = useComputed(() => {
    const share = (positionBeats.value - viewport.value.start) / viewport.value.beatCount;
    return `transform: translateX(${100 * share}%)`;
  });
  return (
    <div class="playhead-area">
      <div class="playhead" style={style} />
    </div>
  );
}

function OverviewWindow() {
  const { start, beatCount } = viewport.value;
  const toPercent = (beats: number) => `${(100 * beats) / scrollLimit.value}%`;
  return (
    <div class="overview-window" style={{ left: toPercent(start), width: toPercent(beatCount) }} />
  );
}

function dragOverview(event: PointerEvent, canvas: HTMLCanvasElement): void {
  const onDrag = ({ x }: { x: number }) =>
    scrollTo(x * scrollLimit.value - viewport.value.beatCount / 2);
  onDrag(getPoint(event, canvas));
  trackDrag(event, canvas, { onDrag });
}

function Row({ name, children }: { name: string; children: ComponentChildren }) {
  return (
    <div class={`timeline-row ${name.toLowerCase()}-row`}>
      <div class="row-name">{name}</div>
      <div class="track-area">{children}</div>
    </div>
  );
}

export function Timeline({ song }: { song: Song }) {
  const selectOrSeek = (event: PointerEvent, canvas: HTMLCanvasElement) =>
    dragSelection(event, canvas, song, { onClick: seekToBar });
  const selectBarsOnly = (event: PointerEvent, canvas: HTMLCanvasElement) => {
    const keepSelection = (bar: number) => {
      const bars = selectedBars.value;
      if (!bars || bar < bars.first || bar > bars.last) selectBars({ first: bar, last: bar });
    };
    dragSelection(event, canvas, song, { onClick: keepSelection });
  };
  const selectBarsOrNote = (event: PointerEvent, canvas: HTMLCanvasElement) =>
    dragSelection(event, canvas, song, { onClick: () => selectNoteAt(event, canvas, song) });
  return (
    <div
      class="timeline"
      onWheel={(event) =>
        handleWheel(event, event.currentTarget.querySelector("canvas") ?? event.currentTarget)
      }
    >
      <div class="timeline-body">
        <Row name="Bar">
          <Canvas label="Bar ruler" draw={drawRuler} onPointerDown={selectOrSeek} />
        </Row>
        <Row name="Chords">
          <Canvas
            label="Chord lane"
            draw={drawChords}
            onPointerDown={selectBarsOnly}
            onDblClick={status.value?.model ? editChords : undefined}
          />
        </Row>
        {song.lyrics.text.length > 0 && (
          <Row name="Lyrics">
            <Canvas label="Lyrics lane" draw={drawLyrics} />
          </Row>
        )}
        <Lanes song={song} />
        <div class="timeline-row roll-row">
          <div class="keyboard">
            <Canvas label="Keyboard" draw={drawKeyboard} />
          </div>
          <div class="track-area">
            <Canvas label="Piano roll" draw={drawRoll} onPointerDown={selectBarsOrNote} />
            {song.parts.length === 0 && (
              <p class="roll-message muted">
                No notes yet. Under Compose, set the length and make some takes.
              </p>
            )}
          </div>
        </div>
        <Playhead />
        <NoteInspector song={song} />
      </div>
      <Row name="Overview">
        <Canvas
          label="Overview"
          draw={drawOverview}
          getWindow={getWholeSong}
          onPointerDown={dragOverview}
        />
        <OverviewWindow />
      </Row>
    </div>
  );
}
