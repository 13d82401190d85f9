/** The form that asks the model for takes. */

import {
  ArrowRightToLine,
  BetweenVerticalStart,
  Hand,
  ListPlus,
  type LucideIcon,
  RefreshCw,
} from "lucide-preact";
import { formatCount } from "../format.ts";
import type { Song } from "../song.ts";
import { isJobRunning } from "../state/document.ts";
import {
  DEFAULT_CONTROLS,
  form,
  type JobKind,
  jobKind,
  missingInput,
  type PartControl,
  submitJob,
  updateForm,
} from "../state/job_form.ts";
import { status } from "../state/library.ts";
import { ChordsField } from "./chords_field.tsx";
import {
  CheckboxField,
  NumberField,
  SelectField,
  SliderField,
  type SliderRange,
} from "./fields.tsx";
import {
  BarFields,
  ContinueFields,
  InstrumentFields,
  PartChips,
  StartFields,
} from "./job_fields.tsx";

const MAX_SAMPLE_COUNT = 8;

const JOB_TABS: [JobKind, string, LucideIcon][] = [
  ["rewrite", "Rewrite", RefreshCw],
  ["add", "Add part", ListPlus],
  ["insert", "Insert", BetweenVerticalStart],
  ["continue", "Continue", ArrowRightToLine],
  ["humanize", "Humanize", Hand],
];
const JOB_DESCRIPTIONS: Record<JobKind, string> = {
  rewrite: "New notes for the selected bars and parts.",
  add: "A new part, in some bars or throughout.",
  insert: "New bars here. The rest moves later.",
  continue: "New bars, in place of any later ones.",
  humanize: "Same notes, new velocities and timing.",
  start: "The model chooses what you leave open.",
};
const KEEP_OPTIONS = [["", "nothing"], ["rhythm"], ["pitches"]];

const PART_SLIDERS: Record<PartControl, SliderRange> = {
  density: {
    label: "Density",
    title: "A factor on the note count",
    min: 0.25,
    max: 3,
    step: 0.25,
    neutral: 1,
    format: (value) => `×${value}`,
  },
  register: {
    label: "Register",
    title: "A shift in semitones",
    min: -24,
    max: 24,
    step: 1,
    neutral: 0,
    format: (value) => `${value > 0 ? "+" : ""}${value}`,
  },
  polyphony: {
    label: "Polyphony",
    title: "Notes at a time",
    min: 1,
    max: 6,
    step: 1,
    neutral: 1,
    format: String,
  },
  velocity: {
    label: "Velocity",
    title: "The mean velocity",
    min: 1,
    max: 127,
    step: 1,
    neutral: 80,
    format: String,
  },
  variation: {
    label: "Variation",
    title: "From repeating the song's bars to making every bar new",
    min: 0,
    max: 1,
    step: 0.05,
    neutral: 0.5,
    format: (value) => `${Math.round(100 * value)}%`,
  },
};
const TEMPERATURE_SLIDER: SliderRange = {
  label: "Temperature",
  title: "Lower is more predictable",
  min: 0,
  max: 1.5,
  step: 0.05,
  neutral: 0.85,
  format: (value) => value.toFixed(2),
};

function HarmonyFields({ kind }: { kind: JobKind }) {
  const keys = [["", "auto"], ...(status.value?.keys ?? []).map((key) => [key])];
  return (
    <>
      <ChordsField />
      <div class="field-row">
        <SelectField
          label="Key"
          options={keys}
          value={form.value.key}
          onChange={(key) => updateForm({ key })}
        />
        {kind === "rewrite" && (
          <SelectField
            label="Preserve"
            options={KEEP_OPTIONS}
            value={form.value.keep}
            onChange={(keep) => updateForm({ keep })}
          />
        )}
      </div>
    </>
  );
}

function ControlFields({ kind }: { kind: JobKind }) {
  const { partControls, temperature, ending, loop } = form.value;
  const names =
    kind === "humanize" ? ["velocity" as const] : (Object.keys(PART_SLIDERS) as PartControl[]);
  return (
    <>
      <div>
        {names.map((name) => (
          <SliderField
            key={name}
            {...PART_SLIDERS[name]}
            value={partControls[name] ?? null}
            onChange={(value) =>
              updateForm({ partControls: { ...partControls, [name]: value ?? undefined } })
            }
          />
        ))}
        <SliderField
          {...TEMPERATURE_SLIDER}
          value={temperature}
          onChange={(value) => updateForm({ temperature: value })}
        />
      </div>
      <div class="checkbox-row">
        {kind !== "humanize" && (
          <>
            <CheckboxField
              label="Ending"
              title="The new bars close the piece"
              value={ending}
              onChange={(value) => updateForm({ ending: value, loop: false })}
            />
            <CheckboxField
              label="Loop back"
              title="The new bars lead back into the first bar"
              value={loop}
              onChange={(value) => updateForm({ loop: value, ending: false })}
            />
          </>
        )}
        <button type="button" class="link" onClick={() => updateForm(DEFAULT_CONTROLS)}>
          Reset all
        </button>
      </div>
    </>
  );
}

function MissingModel() {
  return (
    <aside class="side-panel details" aria-label="Compose">
      <h2>Composing needs a model</h2>
      <p>In the project's directory, install torch:</p>
      <code>pip install ".[train]"</code>
      <p>Then run mf serve again. It uses the starter model, or yours with --model RUN.</p>
    </aside>
  );
}

export function ComposePanel({ song }: { song: Song }) {
  if (!status.value?.model) return <MissingModel />;
  const kind = jobKind.value;
  const { samples, seed } = form.value;
  const usesParts = kind === "rewrite" || kind === "insert" || kind === "humanize";
  const submit = (event: Event) => {
    event.preventDefault();
    return submitJob();
  };
  return (
    <form class="side-panel compose" aria-label="Compose" onSubmit={submit}>
      {kind !== "start" && (
        <div class="job-tabs">
          {JOB_TABS.map(([tab, label, Icon]) => (
            <button
              type="button"
              key={tab}
              aria-pressed={tab === kind}
              onClick={() => updateForm({ kind: tab })}
            >
              <Icon size={17} /> {label}
            </button>
          ))}
        </div>
      )}
      <div class="compose-fields">
        <section>
          <p class="muted">{JOB_DESCRIPTIONS[kind]}</p>
          {(usesParts || kind === "add") && <BarFields song={song} />}
          {usesParts && <PartChips song={song} />}
          {kind === "add" && <InstrumentFields list="newParts" />}
          {kind === "continue" && <ContinueFields song={song} />}
          {kind === "start" && <StartFields />}
        </section>
        {kind !== "humanize" && (
          <section>
            <HarmonyFields kind={kind} />
          </section>
        )}
        <section>
          <ControlFields kind={kind} />
        </section>
      </div>
      <footer>
        <div class="field-row">
          <NumberField
            label="Takes"
            min={1}
            max={MAX_SAMPLE_COUNT}
            value={samples}
            onChange={(value) => updateForm({ samples: value ?? 1 })}
          />
          <NumberField
            label="Seed"
            min={0}
            max={2 ** 32 - 1}
            placeholder="random"
            value={seed}
            onChange={(value) => updateForm({ seed: value })}
          />
        </div>
        <button
          type="submit"
          class="primary"
          title={`With the model ${status.value.model}`}
          disabled={isJobRunning.value || missingInput.value !== undefined}
        >
          {missingInput.value ?? `Make ${formatCount(samples, "take")}`}
        </button>
      </footer>
    </form>
  );
}
