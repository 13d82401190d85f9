/** The values of the compose panel, and the request that they stand for. */

import { computed } from "@preact/signals";
import { currentSong, startJob } from "./document.ts";
import { createStoredSignal } from "./stored.ts";
import { selectedBars, selectedParts } from "./view.ts";

export type JobKind = "rewrite" | "add" | "insert" | "continue" | "humanize" | "start";
export type PartControl = "density" | "register" | "polyphony" | "velocity" | "variation";
export interface NewPart {
  instrument: string;
  role: string;
}

/** A control that is absent, null or empty keeps the library's default. */
export const DEFAULT_CONTROLS = {
  chords: "",
  key: "",
  keep: "",
  ending: false,
  loop: false,
  temperature: null as number | null,
  seed: null as number | null,
  partControls: {} as Partial<Record<PartControl, number>>,
};

export const form = createStoredSignal("jobForm", {
  ...DEFAULT_CONTROLS,
  kind: "rewrite" as JobKind,
  samples: 3,
  barCount: 8,
  promptBars: null as number | null,
  tempo: null as number | null,
  meter: "",
  newParts: [{ instrument: "String Ensemble 1", role: "" }] as NewPart[],
  instruments: [] as NewPart[],
});

export type Form = typeof form.value;

export function updateForm(changes: Partial<Form>): void {
  form.value = { ...form.value, ...changes };
}

/** A song without notes can only be started, and any other song cannot. */
export const jobKind = computed(() =>
  currentSong.value?.parts.length ? form.value.kind : "start",
);

/** Why the job cannot start yet, or undefined if it can. */
export const missingInput = computed(() => {
  const hasSelection = selectedBars.value !== null || selectedParts.value.length > 0;
  if (jobKind.value === "rewrite" && !hasSelection) return "Drag over bars and parts first.";
  if (jobKind.value === "insert" && !selectedBars.value) return "Select the bars to insert first.";
  return undefined;
});

export function submitJob(): Promise<void> {
  const { chords, key, keep, ending, loop, temperature, seed, samples, partControls, ...values } =
    form.value;
  const kind = jobKind.value;
  const song = currentSong.value;
  const range = selectedBars.value;
  const bars = range && [range.first + 1, range.last + 1];
  const parts = song?.parts.filter(({ id }) => selectedParts.value.includes(id)) ?? [];
  const selection = { bars, parts: parts.map(({ track, channel }) => [track, channel]) };
  const controls = {
    chords: chords.trim() || null,
    key: key || null,
    ending,
    loop,
    ...partControls,
  };
  const add = values.newParts.map(({ instrument, role }) =>
    role ? `${instrument}:${role}` : instrument,
  );
  const options = {
    rewrite: { ...selection, ...controls, keep: keep || null },
    add: { bars, add, ...controls },
    insert: { ...selection, ...controls },
    continue: { prompt_bars: values.promptBars, bar_count: values.barCount, ...controls },
    humanize: { ...selection, bars: bars ?? [1, song?.bar_count], velocity: partControls.velocity },
    start: {
      bar_count: values.barCount,
      tempo: values.tempo,
      meter: values.meter || null,
      instruments: values.instruments.map(({ instrument }) => instrument),
      ...controls,
    },
  }[kind];
  return startJob({ kind, samples, seed, temperature, ...options });
}
