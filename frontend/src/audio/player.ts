/** Starts the audio worklet. */

import { type Command, PROCESSOR_NAME, type Report } from "./protocol.ts";

export type SendCommand = (command: Command) => void;

/** Resolves once the sound font is loaded. Browsers allow this only after a user's gesture. */
export async function startPlayer(
  onReport: (report: Report) => void,
  onCrash: () => void,
): Promise<SendCommand> {
  const context = new AudioContext({ latencyHint: "playback" });
  const [buffer] = await Promise.all([
    fetch("/sound_font/general-midi.sf3").then((response) => response.arrayBuffer()),
    context.audioWorklet.addModule("/processor.js"),
  ]);
  const node = new AudioWorkletNode(context, PROCESSOR_NAME, {
    numberOfInputs: 0,
    outputChannelCount: [2],
  });
  const limiter = new DynamicsCompressorNode(context, { threshold: -6, knee: 4, ratio: 20 });
  node.connect(limiter).connect(context.destination);
  node.onprocessorerror = () => context.close().then(onCrash);
  const ready = Promise.withResolvers<void>();
  node.port.onmessage = ({ data }) => (data.type === "ready" ? ready.resolve() : onReport(data));
  node.port.postMessage({ type: "soundFont", buffer } satisfies Command, [buffer]);
  await ready.promise;
  return (command) => node.port.postMessage(command);
}
