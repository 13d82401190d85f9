/** The message at the bottom of the page. */

import { signal } from "@preact/signals";

const INFO_TIMEOUT_MS = 3000;

export const notice = signal<{ text: string; isError: boolean }>();

export function showInfo(text: string): void {
  const shown = { text, isError: false };
  notice.value = shown;
  setTimeout(() => {
    if (notice.value === shown) notice.value = undefined;
  }, INFO_TIMEOUT_MS);
}

/** Errors stay until they are dismissed. Every unhandled rejection ends here. */
export function showError(error: unknown): void {
  notice.value = { text: error instanceof Error ? error.message : String(error), isError: true };
}
