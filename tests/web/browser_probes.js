// Runs before the page's own script. It taps whatever the page sends to the speakers.

const connect = AudioNode.prototype.connect;
let analyser;

AudioNode.prototype.connect = function (target, ...rest) {
  if (target instanceof AudioDestinationNode) {
    analyser = new AnalyserNode(this.context, { fftSize: 8192, smoothingTimeConstant: 0 });
    connect.call(this, analyser);
  }
  return connect.call(this, target, ...rest);
};

/** Returns those of the MIDI `pitches` that are in the output, to within a quarter tone. */
window.listAudiblePitches = (pitches) => {
  if (!analyser) return [];
  const decibels = new Float32Array(analyser.frequencyBinCount);
  analyser.getFloatFrequencyData(decibels);
  const threshold = Math.max(-80, Math.max(...decibels) - 25);
  const getBin = (pitch) =>
    Math.round((440 * 2 ** ((pitch - 69) / 12) * analyser.fftSize) / analyser.context.sampleRate);
  return pitches.filter(
    (pitch) => Math.max(...decibels.subarray(getBin(pitch - 0.25), getBin(pitch + 0.25) + 1)) > threshold,
  );
};

/** Returns the playhead's distance from the left edge of the timeline, in percent. */
window.getPlayheadPercent = () =>
  Number(/translateX\((.*)%\)/.exec(document.querySelector(".playhead").style.transform)[1]);
