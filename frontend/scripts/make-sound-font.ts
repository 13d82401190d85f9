/**
 * Derives the page's sound font from FluidR3Mono_GM.sf3 2.315 (MIT licence, 23 MB), which Debian
 * packages as `fluidr3mono-gm-soundfont`. Needs `oggenc`, from `vorbis-tools`.
 *
 *     node scripts/make-sound-font.ts /usr/share/fluidr3mono-gm-soundfont/FluidR3Mono_GM.sf3
 */

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import {
  type BasicInstrument,
  type BasicSample,
  BasicSoundBank,
  GeneratorTypes,
  SoundBankLoader,
} from "spessasynth_core";

const OUTPUT_DIRECTORY = new URL("../../midifaithful/web/sound_font/", import.meta.url);
const DRUM_KITS = [0, 8, 16, 24, 25, 32, 40, 48];
const VORBIS_QUALITY = "1";
/** In semitones. A sample serves its neighbours' keys if their roots are closer than this. */
const MIN_ROOT_DISTANCE = 6;

function keepGeneralMidiPresets(bank: BasicSoundBank): void {
  for (const preset of [...bank.presets]) {
    const isKept = preset.isGMGSDrum ? DRUM_KITS.includes(preset.program) : preset.bankMSB === 0;
    if (!isKept) bank.deletePreset(preset);
  }
}

/** Removes zones whose root is near that of the zone below, and widens that zone instead. */
function thinKeyZones(instrument: BasicInstrument): void {
  type Zone = BasicInstrument["zones"][number];
  const getRoot = (zone: Zone) =>
    zone.getGenerator(GeneratorTypes.overridingRootKey, zone.sample.originalKey);
  const layers = Map.groupBy(
    instrument.zones,
    (zone) =>
      `${zone.velRange.min} ${zone.velRange.max} ${zone.getGenerator(GeneratorTypes.pan, 0)}`,
  );
  for (const zones of layers.values()) {
    zones.sort((a, b) => a.keyRange.min - b.keyRange.min);
    const isStacked = zones
      .slice(1)
      .some((zone, index) => zone.keyRange.min <= zones[index].keyRange.max);
    if (isStacked) continue;
    let kept: Zone | undefined;
    for (const zone of zones) {
      const distance = kept ? getRoot(zone) - getRoot(kept) : 0;
      const isAdjacent = kept?.keyRange.max === zone.keyRange.min - 1;
      const isNarrow = zone.keyRange.max - zone.keyRange.min < MIN_ROOT_DISTANCE;
      if (kept && isAdjacent && isNarrow && distance > 0 && distance < MIN_ROOT_DISTANCE) {
        kept.keyRange = { min: kept.keyRange.min, max: zone.keyRange.max };
        instrument.deleteZone(instrument.zones.indexOf(zone), true);
      } else {
        kept = zone;
      }
    }
  }
}

/** Stores a sample as Vorbis, or as 16-bit PCM if that is smaller, as it is for short loops. */
function compressSample(sample: BasicSample): void {
  const points = Int16Array.from(sample.getAudioData(), (value) =>
    Math.round(32767 * Math.max(-1, Math.min(1, value))),
  );
  const options = `-Q -r -C 1 -R ${sample.sampleRate} -q ${VORBIS_QUALITY} --serial 1 -`;
  const encoded = execFileSync("oggenc", options.split(" "), { input: points });
  if (encoded.length < points.byteLength) sample.setRawData(new Uint8Array(encoded), points.length);
  else sample.setRawData(points);
}

await BasicSoundBank.ready;
const bank = SoundBankLoader.fromArrayBuffer(new Uint8Array(readFileSync(process.argv[2])).buffer);
keepGeneralMidiPresets(bank);
bank.removeUnusedElements();
for (const instrument of bank.instruments) {
  if (!instrument.linkedTo.some((preset) => preset.isGMGSDrum)) thinKeyZones(instrument);
}
bank.removeUnusedElements();
bank.samples.forEach(compressSample);
writeFileSync(new URL("general-midi.sf3", OUTPUT_DIRECTORY), new Uint8Array(bank.writeSF3()));
writeFileSync(
  new URL("LICENSE.txt", OUTPUT_DIRECTORY),
  `general-midi.sf3 is a reduced, recompressed copy of this sound font.\n\n${bank.soundBankInfo.comment}`,
);
