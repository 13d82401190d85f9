/** Numbers and names as text. */

const NUMBER_FORMAT = new Intl.NumberFormat("en-US");

export function formatNumber(value: number): string {
  return NUMBER_FORMAT.format(value);
}

/** Such as "1 bar" and "1,024 bars". */
export function formatCount(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Such as "3:07" and "1:03:07". */
export function formatTime(seconds: number): string {
  const pad = (value: number) => String(Math.floor(value % 60)).padStart(2, "0");
  const hours = Math.floor(seconds / 3600);
  return `${hours ? `${hours}:${pad(seconds / 60)}` : Math.floor(seconds / 60)}:${pad(seconds)}`;
}

/** Splits a path into its directory, with the trailing slash, and its file name. */
export function splitPath(path: string): [string, string] {
  const index = path.lastIndexOf("/") + 1;
  return [path.slice(0, index), path.slice(index)];
}
