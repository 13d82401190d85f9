/** A lane for each part, with its name and its mute and solo buttons. */

import { isAudible } from "../audio/protocol.ts";
import type { Part, Song } from "../song.ts";
import { shownSong } from "../state/document.ts";
import { mixer, selectedBars, selectedParts, toggleItem } from "../state/view.ts";
import { Canvas } from "./canvas.tsx";
import { formatColor, GRID_COLORS, getPartColor } from "./colors.ts";
import { drawBarLines, drawSelection } from "./draw_grid.ts";
import { drawNotes, type Surface } from "./draw_notes.ts";
import { dragSelection } from "./pointer.ts";
import { palette, partPitchRanges } from "./scene.ts";

const MAX_TALL_LANE_COUNT = 6;
const MIN_LANE_SEMITONES = 12;

function drawLanes(surface: Surface): void {
  const song = shownSong.value;
  if (!song || !palette.value) return;
  const { context, width } = surface;
  const laneHeight = surface.height / song.parts.length;
  const selected = selectedParts.value;
  const bars =
    selectedBars.value ?? (selected.length ? { first: 0, last: song.bar_count - 1 } : null);
  drawBarLines(surface, song);
  song.parts.forEach(({ id }, index) => {
    context.fillStyle = GRID_COLORS.barLine;
    context.fillRect(0, (index + 1) * laneHeight - 1, width, 1);
    if (bars && (!selected.length || selected.includes(id))) {
      drawSelection(surface, song, bars, index * laneHeight, laneHeight);
    }
  });
  const { part, pitch } = song.notes;
  const ranges = partPitchRanges.value;
  const getTop = (index: number) => {
    const { low, high } = ranges[part[index]];
    const offset = ((low + high) / 2 - pitch[index]) / Math.max(high - low, MIN_LANE_SEMITONES);
    return Math.round((part[index] + 0.5) * laneHeight + offset * (laneHeight - 9) - 1.5);
  };
  drawNotes(surface, song.notes, palette.value, { getTop, height: 2 });
}

function PartHeader({ part, color }: { part: Part; color: string }) {
  const { id, name, instrument, role, track, channel } = part;
  const renderToggle = (list: "muted" | "soloed", label: string) => (
    <button
      type="button"
      class={`mixer-button ${list}`}
      title={label}
      aria-label={`${label} ${name}`}
      aria-pressed={mixer.value[list].includes(id)}
      onClick={() => {
        mixer.value = { ...mixer.value, [list]: toggleItem(mixer.value[list], id) };
      }}
    >
      {label[0]}
    </button>
  );
  return (
    <li class={isAudible(mixer.value, id) ? "" : "silent"} style={{ "--part-color": color }}>
      <button
        type="button"
        class="part-name"
        title={`${name}\n${instrument} (${role}), track ${track + 1}, channel ${channel + 1}`}
        aria-label={`Select ${name}`}
        aria-pressed={selectedParts.value.includes(id)}
        onClick={() => {
          selectedParts.value = toggleItem(selectedParts.value, id);
        }}
      >
        <bdi>{name}</bdi> {name !== instrument && <small>{instrument}</small>}
      </button>
      {renderToggle("muted", "Mute")}
      {renderToggle("soloed", "Solo")}
    </li>
  );
}

export function Lanes({ song }: { song: Song }) {
  return (
    <div class={song.parts.length > MAX_TALL_LANE_COUNT ? "lanes compact" : "lanes"}>
      <div class="timeline-row">
        <ul aria-label="Parts">
          {song.parts.map((part, index) => (
            <PartHeader key={part.id} part={part} color={formatColor(getPartColor(song, index))} />
          ))}
        </ul>
        <div class="track-area">
          <Canvas
            label="Part lanes"
            draw={drawLanes}
            onPointerDown={(event, canvas) =>
              dragSelection(event, canvas, song, { selectsParts: true })
            }
          />
        </div>
      </div>
    </div>
  );
}
