import { effect, type Signal, signal } from "@preact/signals";

/** Returns a signal whose value survives a reload of this tab. */
export function createStoredSignal<T>(name: string, initial: T): Signal<T> {
  const stored = sessionStorage.getItem(name);
  const result = signal<T>(stored === null ? initial : JSON.parse(stored));
  effect(() => sessionStorage.setItem(name, JSON.stringify(result.value)));
  return result;
}
