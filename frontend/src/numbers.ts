export function clamp(value: number, min: number, max: number): number {
  return Math.max(min, Math.min(max, value));
}

/** Returns how many of the sorted `values` are less than `limit`. */
export function countBelow(values: ArrayLike<number>, limit: number): number {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Returns the index of the interval that holds `value`, given the intervals' sorted `starts`. */
export function findInterval(starts: ArrayLike<number>, value: number): number {
  return Math.max(countBelow(starts, value + 1e-6) - 1, 0);
}
