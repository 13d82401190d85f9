/** The fields that say where a job writes, and for which instruments. */

import { Plus, X } from "lucide-preact";
import { formatColor, getPartColor } from "../roll/colors.ts";
import { selectBars } from "../roll/pointer.ts";
import type { Song } from "../song.ts";
import { form, type NewPart, updateForm } from "../state/job_form.ts";
import { status } from "../state/library.ts";
import { selectedBars, selectedParts, toggleItem } from "../state/view.ts";
import { NumberField, SelectField } from "./fields.tsx";
import { IconButton } from "./icon_button.tsx";

const MAX_BAR_COUNT = 256;
const MAX_NEW_PART_COUNT = 6;
const METERS = ["4/4", "3/4", "2/4", "5/4", "6/8", "7/8", "9/8", "12/8"];

export function BarFields({ song }: { song: Song }) {
  const bars = selectedBars.value;
  const { first, last } = bars ?? { first: 0, last: song.bar_count - 1 };
  const setBar = (end: "first" | "last") => (number: number | null) => {
    const bar = Math.max((number ?? 0) - 1, 0);
    if (number === null) selectedBars.value = null;
    else if (end === "first") selectBars({ first: bar, last: Math.max(bar, last) });
    else selectBars({ first: Math.min(first, bar), last: bar });
  };
  const limits = { min: 1, max: song.bar_starts.length - 1 };
  return (
    <div class="field-row">
      <NumberField
        {...limits}
        label="From bar"
        placeholder="start"
        value={bars && first + 1}
        onChange={setBar("first")}
      />
      <NumberField
        {...limits}
        label="To bar"
        placeholder="end"
        value={bars && last + 1}
        onChange={setBar("last")}
      />
    </div>
  );
}

export function PartChips({ song }: { song: Song }) {
  const chips = song.parts.flatMap(({ id, name }, index) =>
    selectedParts.value.includes(id) ? (
      <button
        type="button"
        key={id}
        class="chip"
        aria-label={`Deselect ${name}`}
        style={{ "--part-color": formatColor(getPartColor(song, index)) }}
        onClick={() => {
          selectedParts.value = toggleItem(selectedParts.value, id);
        }}
      >
        <bdi>{name}</bdi> <X size={12} />
      </button>
    ) : (
      []
    ),
  );
  return (
    <div class="chips">
      {chips.length ? chips : <span class="muted">All parts. Click a name to choose some.</span>}
    </div>
  );
}

/** The parts to add, with their roles, or the instruments of a new song. */
export function InstrumentFields({ list }: { list: "newParts" | "instruments" }) {
  const parts = form.value[list];
  const isAdding = list === "newParts";
  const setParts = (next: NewPart[]) => updateForm({ [list]: next });
  const instruments = (status.value?.instruments ?? []).map((name) => [name]);
  const roles = [["", "usual"], ...(status.value?.roles ?? []).map((role) => [role])];
  return (
    <>
      {parts.map((part, index) => {
        const change = (changes: Partial<NewPart>) =>
          setParts(parts.with(index, { ...part, ...changes }));
        return (
          <div class="field-row instrument-row" key={index}>
            <SelectField
              label="Instrument"
              options={instruments}
              value={part.instrument}
              onChange={(instrument) => change({ instrument })}
            />
            {isAdding && (
              <SelectField
                label="Role"
                options={roles}
                value={part.role}
                onChange={(role) => change({ role })}
              />
            )}
            <IconButton
              icon={X}
              label={`Remove ${part.instrument}`}
              disabled={isAdding && parts.length === 1}
              onClick={() => setParts(parts.toSpliced(index, 1))}
            />
          </div>
        );
      })}
      {parts.length < MAX_NEW_PART_COUNT && (
        <button
          type="button"
          class="link"
          onClick={() => setParts([...parts, { instrument: instruments[0][0], role: "" }])}
        >
          <Plus size={13} /> {parts.length ? "Another instrument" : "Choose instruments"}
        </button>
      )}
    </>
  );
}

function LengthField() {
  const onChange = (barCount: number | null) => updateForm({ barCount: barCount ?? 8 });
  return (
    <NumberField
      label="New bars"
      min={1}
      max={MAX_BAR_COUNT}
      value={form.value.barCount}
      onChange={onChange}
    />
  );
}

export function ContinueFields({ song }: { song: Song }) {
  return (
    <div class="field-row">
      <NumberField
        label="After bar"
        min={1}
        max={song.bar_count}
        placeholder={`${song.bar_count}, the last`}
        value={form.value.promptBars}
        onChange={(promptBars) => updateForm({ promptBars })}
      />
      <LengthField />
    </div>
  );
}

export function StartFields() {
  const meters = [["", "auto"], ...METERS.map((meter) => [meter])];
  return (
    <>
      <div class="field-row">
        <LengthField />
        <NumberField
          label="BPM"
          min={20}
          max={400}
          placeholder="auto"
          value={form.value.tempo}
          onChange={(tempo) => updateForm({ tempo })}
        />
        <SelectField
          label="Meter"
          options={meters}
          value={form.value.meter}
          onChange={(meter) => updateForm({ meter })}
        />
      </div>
      <InstrumentFields list="instruments" />
    </>
  );
}
