/** Labelled inputs of the compose panel. A null value means the library's default. */

import { useSignal } from "@preact/signals";
import { RotateCcw } from "lucide-preact";
import { useId } from "preact/hooks";
import { IconButton } from "./icon_button.tsx";

interface FieldProps<T> {
  label: string;
  value: T;
  onChange: (value: T) => void;
}

interface NumberProps extends FieldProps<number | null> {
  min: number;
  max: number;
  placeholder?: string;
}

export function NumberField({ label, value, onChange, ...props }: NumberProps) {
  // What is typed is committed on Enter or blur, and must survive a render before that.
  const draft = useSignal<string>();
  const commit = (text: string) => {
    draft.value = undefined;
    onChange(text ? Math.round(Number(text)) : null);
  };
  return (
    <label class="field">
      <span>{label}</span>
      <input
        {...props}
        type="number"
        value={draft.value ?? value ?? ""}
        onInput={(event) => {
          draft.value = event.currentTarget.value;
        }}
        onChange={(event) => commit(event.currentTarget.value)}
        onBlur={() => draft.value !== undefined && commit(draft.value)}
      />
    </label>
  );
}

export function SelectField({
  label,
  value,
  onChange,
  options,
}: FieldProps<string> & { options: string[][] }) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select id={id} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {options.map(([optionValue, text]) => (
          <option key={optionValue} value={optionValue}>
            {text ?? optionValue}
          </option>
        ))}
      </select>
    </div>
  );
}

export function CheckboxField({
  label,
  value,
  onChange,
  title,
}: FieldProps<boolean> & { title: string }) {
  return (
    <label class="checkbox" title={title}>
      <input
        type="checkbox"
        checked={value}
        onChange={(event) => onChange(event.currentTarget.checked)}
      />
      {label}
    </label>
  );
}

export interface SliderRange {
  label: string;
  title: string;
  min: number;
  max: number;
  step: number;
  /** Where the thumb rests while the value is null. */
  neutral: number;
  format: (value: number) => string;
}

export function SliderField({
  value,
  onChange,
  ...range
}: FieldProps<number | null> & SliderRange) {
  const { label, title, neutral, format, ...limits } = range;
  const id = useId();
  const text = value === null ? "auto" : format(value);
  return (
    <div class={value === null ? "slider" : "slider changed"} title={title}>
      <label for={id}>{label}</label>
      <input
        {...limits}
        id={id}
        type="range"
        value={value ?? neutral}
        aria-valuetext={text}
        onInput={(event) => onChange(event.currentTarget.valueAsNumber)}
      />
      <span>{text}</span>
      <IconButton
        icon={RotateCcw}
        label={`Reset ${label.toLowerCase()}`}
        disabled={value === null}
        onClick={() => onChange(null)}
      />
    </div>
  );
}
