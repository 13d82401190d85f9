/** The chords that the new notes must follow. */

import { fetchJson } from "../api.ts";
import { getVersionPath, shownSong } from "../state/document.ts";
import { form, updateForm } from "../state/job_form.ts";
import { mode, selectedBars } from "../state/view.ts";

const INPUT_ID = "chords";

/** Copies the chords of the selected bars into the field, and focuses it. */
export async function editChords(): Promise<void> {
  const song = shownSong.value;
  if (!song) return;
  const { first, last } = selectedBars.value ?? { first: 0, last: song.bar_count - 1 };
  mode.value = "compose";
  const path = `${getVersionPath(song.version)}/chords?first=${first + 1}&last=${last + 1}`;
  updateForm(await fetchJson<{ chords: string }>(path));
  document.getElementById(INPUT_ID)?.focus();
}

export function ChordsField() {
  return (
    <div class="field">
      <label for={INPUT_ID}>Chords</label>
      {shownSong.value?.chords.symbol.length ? (
        <button type="button" class="link" onClick={editChords}>
          Edit the song's
        </button>
      ) : null}
      <input
        id={INPUT_ID}
        class="chords-input"
        placeholder="auto, or Am F | C | G7"
        title="One chord a bar. With bar lines, the chords between two lines share the bar."
        spellcheck={false}
        autocomplete="off"
        value={form.value.chords}
        onInput={(event) => updateForm({ chords: event.currentTarget.value })}
      />
    </div>
  );
}
