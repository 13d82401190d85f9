/** Finds the messages that put a synthesizer in the state that a song has at some time. */

import type { Sequence } from "./protocol.ts";

export const NOTE_OFF = 0x80;
export const NOTE_ON = 0x90;
const CONTROL_CHANGE = 0xb0;
const PROGRAM_CHANGE = 0xc0;
const PITCH_BEND = 0xe0;
export const SYSEX = 0xf0;

/** Bank select, data entry, parameter numbers and channel modes, whose history matters. */
function isOrderDependent(controller: number): boolean {
  return [0, 6, 32, 38].includes(controller) || controller >= 96;
}

/** Returns the indexes of the state messages before `stop`, without those that are superseded. */
export function findStateMessages({ messages }: Sequence, stop: number): number[] {
  const { status, channel, data1 } = messages;
  const isSet = new Uint8Array(256 * 256);
  const indexes: number[] = [];
  for (let index = stop - 1; index >= 0; index--) {
    if (status[index] < CONTROL_CHANGE) continue;
    const isControl = status[index] === CONTROL_CHANGE;
    const isContinuous = isControl
      ? !isOrderDependent(data1[index])
      : status[index] > PROGRAM_CHANGE && status[index] <= PITCH_BEND;
    const slot = channel[index] * 256 + (isControl ? data1[index] : status[index]);
    if (!(isContinuous && isSet[slot])) indexes.push(index);
    isSet[slot] = 1;
  }
  return indexes.reverse();
}

/** Returns the bytes of a message, and the port that it is sent to. */
export function encodeMessage({ messages, sysex }: Sequence, index: number): [number[], number] {
  const { status, channel, data1, data2, source } = messages;
  const bytes =
    status[index] === SYSEX
      ? [SYSEX, ...sysex[source[index]], 0xf7]
      : [status[index] | (channel[index] & 15), data1[index], data2[index]];
  return [bytes, channel[index] >> 4];
}
