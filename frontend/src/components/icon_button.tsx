import type { LucideIcon } from "lucide-preact";

interface Props {
  icon: LucideIcon;
  label: string;
  shortcut?: string;
  disabled?: boolean;
  pressed?: boolean;
  class?: string;
  onClick: () => unknown;
}

export function IconButton({ icon: Icon, label, shortcut, pressed, ...props }: Props) {
  return (
    <button
      {...props}
      type="button"
      class={`icon-button ${props.class ?? ""}`}
      aria-label={label}
      aria-pressed={pressed}
      title={shortcut ? `${label} (${shortcut})` : label}
    >
      <Icon size={16} />
    </button>
  );
}
