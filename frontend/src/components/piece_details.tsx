/** What a dataset says about the open piece: its other versions, its repairs, and any filter. */

import { splitPath } from "../format.ts";
import type { Song } from "../song.ts";
import { documentId, loadDocument } from "../state/document.ts";
import { pieces, piecesBySong } from "../state/library.ts";

const MAX_LISTED_VERSIONS = 200;

export function PieceDetails({ song }: { song: Song }) {
  const piece = pieces.value.find(({ id }) => id === documentId.value);
  const versions =
    piecesBySong.value.get(piece?.song ?? -1)?.filter((other) => other !== piece) ?? [];
  const repairs = piece?.repairs ?? song.repairs;
  return (
    <aside class="side-panel details" aria-label="Details">
      {piece?.dropped && (
        <section>
          <h2>Dropped by a filter</h2>
          <p>{piece.dropped}</p>
        </section>
      )}
      <section>
        <h2>Other versions</h2>
        {versions.length === 0 && <p class="muted">None found in the sources.</p>}
        <ul aria-label="Other versions">
          {versions.slice(0, MAX_LISTED_VERSIONS).map(({ id, path, split }) => (
            <li key={id}>
              <button type="button" class="version" title={path} onClick={() => loadDocument(id)}>
                <bdi>{splitPath(path)[1]}</bdi> <span class={`tag split-${split}`}>{split}</span>
              </button>
            </li>
          ))}
        </ul>
        {versions.length > MAX_LISTED_VERSIONS && (
          <p class="muted">and {versions.length - MAX_LISTED_VERSIONS} more</p>
        )}
      </section>
      <section>
        <h2>Repairs</h2>
        {repairs.length === 0 && <p class="muted">None: the file follows the standard.</p>}
        {repairs.map((repair) => (
          <p key={repair}>{repair}</p>
        ))}
      </section>
    </aside>
  );
}
