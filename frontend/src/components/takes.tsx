/** The takes of the current version, and the progress of the job that makes more. */

import { Check, Copy } from "lucide-preact";
import type { Job, SongDocument, Take } from "../api.ts";
import { formatCount } from "../format.ts";
import {
  cancelJob,
  downloadVersion,
  keepSelectedTake,
  selectedTake,
  selectTake,
} from "../state/document.ts";
import { showInfo } from "../state/notices.ts";
import { IconButton } from "./icon_button.tsx";

function JobProgress({ job }: { job: Job }) {
  return (
    <div class="job-progress">
      <b>{job.label}</b>
      <span class="muted">{job.detail}</span>
      <progress aria-label="Progress" {...(job.progress ? { value: job.progress } : {})} />
      <button type="button" onClick={cancelJob}>
        Cancel
      </button>
    </div>
  );
}

function TakeCommand({ take, input }: { take: Take; input: number }) {
  const copy = async () => {
    await navigator.clipboard.writeText(take.command);
    showInfo("Command copied.");
  };
  return (
    <div class="take-command">
      <code title={take.command}>{take.command}</code>
      {take.input_name && (
        <button
          type="button"
          class="link"
          title={`The command reads ${take.input_name}`}
          onClick={() => downloadVersion(input)}
        >
          Download its input
        </button>
      )}
      <IconButton icon={Copy} label="Copy command" onClick={copy} />
    </div>
  );
}

export function Takes({ open }: { open: SongDocument }) {
  const { takes, job } = open;
  const selected = selectedTake.value;
  const renderCard = (take: Take | undefined, key: number) => (
    <button
      type="button"
      key={take?.id}
      class="take"
      title={take && [take.label, take.chords].filter(Boolean).join("\n")}
      aria-pressed={take === selected}
      ref={(card) => {
        if (take === selected) card?.scrollIntoView({ block: "nearest", inline: "nearest" });
      }}
      onClick={() => selectTake(take?.id ?? null)}
    >
      <b>{take ? `Take ${take.number}` : open.is_edited ? "Current" : "Original"}</b>
      {key < 10 && <kbd>{key}</kbd>}
      <small>{take ? take.label : "Before these takes"}</small>
      <small>
        {take &&
          [formatCount(take.new_note_count, "note"), take.chords].filter(Boolean).join(" · ")}
      </small>
    </button>
  );
  return (
    <section class="takes" aria-label="Takes">
      {job?.state === "running" && <JobProgress job={job} />}
      {job?.state === "failed" && (
        <p class="job-error" role="alert">
          {job.detail}
        </p>
      )}
      {takes.length > 0 && (
        <div class="take-row">
          <div class="take-list">{[undefined, ...takes].map(renderCard)}</div>
          <button
            type="button"
            class="primary"
            title="Keep this take (K)"
            disabled={!selected}
            onClick={keepSelectedTake}
          >
            <Check size={16} /> Keep
          </button>
        </div>
      )}
      {takes.length > 0 &&
        (selected ? (
          <TakeCommand take={selected} input={open.version} />
        ) : (
          <p class="take-command muted">Press a take's number to switch while the music plays.</p>
        ))}
    </section>
  );
}
