/** The searchable, sortable table of pieces. Only the rows in view are in the DOM. */

import { useSignal } from "@preact/signals";
import { ArrowDown, ArrowUp, Search } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { Piece } from "../api.ts";
import { formatCount, formatNumber, formatTime, splitPath } from "../format.ts";
import { documentId, loadDocument, loadingId } from "../state/document.ts";
import {
  countVersions,
  matchingPieces,
  pieceList,
  pieces,
  type SortColumn,
  searchText,
  sortOrder,
} from "../state/library.ts";
import { mode } from "../state/view.ts";

/** In pixels, as in styles/library.css. */
const ROW_HEIGHT = 30;
const MAX_LISTED_FILES = 200;

interface Column {
  id: SortColumn;
  title: string;
  render: (piece: Piece) => ComponentChildren;
  getTooltip?: (piece: Piece) => string;
  isShown?: (pieces: Piece[]) => boolean;
}

function renderPath({ path }: Piece) {
  const [directory, name] = splitPath(path);
  return (
    <button type="button">
      <bdi>{name}</bdi> <small>{directory}</small>
    </button>
  );
}

const COLUMNS: Column[] = [
  { id: "path", title: "Piece", render: renderPath, getTooltip: ({ path }) => path },
  {
    id: "source",
    title: "Source",
    render: ({ source }) => splitPath(source)[1] || source,
    getTooltip: ({ source }) => source,
    isShown: (all) => all.some(({ source }) => source !== all[0].source),
  },
  {
    id: "split",
    title: "Split",
    render: ({ split }) => <span class={`tag split-${split}`}>{split}</span>,
  },
  { id: "key", title: "Key", render: ({ key }) => key },
  { id: "tempo", title: "BPM", render: ({ tempo }) => tempo && Math.round(tempo) },
  { id: "meter", title: "Meter", render: ({ meter }) => meter },
  { id: "seconds", title: "Length", render: ({ seconds }) => formatTime(seconds) },
  { id: "notes", title: "Notes", render: ({ notes }) => formatNumber(notes) },
  {
    id: "instruments",
    title: "Instruments",
    render: ({ instruments }) => instruments.join(", "),
    getTooltip: ({ instruments }) => instruments.join("\n"),
  },
  {
    id: "versions",
    title: "Versions",
    render: (piece) => countVersions(piece) > 1 && countVersions(piece),
  },
  {
    id: "repairs",
    title: "Repairs",
    render: ({ repairs }) =>
      repairs.length > 0 && <span class="tag warning">{repairs.length}</span>,
    getTooltip: ({ repairs }) => repairs.join("\n"),
  },
  {
    id: "dropped",
    title: "Dropped",
    render: ({ dropped }) => dropped,
    getTooltip: ({ dropped }) => dropped ?? "",
    isShown: (all) => all.some(({ dropped }) => dropped),
  },
];

function ColumnHeader({ column: { id, title } }: { column: Column }) {
  const isSorted = sortOrder.value.column === id;
  const isDescending = isSorted && sortOrder.value.isDescending;
  const Arrow = isDescending ? ArrowDown : ArrowUp;
  const sort = () => {
    sortOrder.value = { column: id, isDescending: isSorted && !isDescending };
  };
  const direction = isDescending ? "descending" : "ascending";
  return (
    <th class={`column-${id}`} aria-sort={isSorted ? direction : undefined}>
      <button type="button" onClick={sort}>
        {title} {isSorted && <Arrow size={12} />}
      </button>
    </th>
  );
}

function SkippedFiles() {
  const skipped = pieceList.value?.skipped ?? [];
  if (!skipped.length) return null;
  return (
    <>
      <button type="button" class="link" popovertarget="skipped-files">
        {formatCount(skipped.length, "file")} skipped
      </button>
      <div id="skipped-files" class="dialog" popover="auto">
        <h2>Files that could not be read</h2>
        <dl>
          {skipped.slice(0, MAX_LISTED_FILES).map(({ path, cause }) => (
            <div key={path}>
              <dt>{path}</dt>
              <dd>{cause}</dd>
            </div>
          ))}
        </dl>
        {skipped.length > MAX_LISTED_FILES && <p>mf show --json lists them all.</p>}
      </div>
    </>
  );
}

export function PieceTable() {
  const scrollerRef = useRef<HTMLDivElement>(null);
  const firstRow = useSignal(0);
  const rows = matchingPieces.value;
  const activeId = loadingId.value ?? documentId.value;
  const columns = COLUMNS.filter(({ isShown }) => isShown?.(pieces.value) ?? true);
  const start = Math.max(Math.min(firstRow.value, rows.length) - 10, 0);
  const visibleRows = rows.slice(start, start + Math.ceil(innerHeight / ROW_HEIGHT) + 20);
  const pendingCount = pieceList.value?.pending_count;

  useEffect(() => {
    const scroller = scrollerRef.current;
    const index = matchingPieces.peek().findIndex(({ id }) => id === activeId);
    if (!scroller || index < 0) return;
    const minScrollTop = (index + 2) * ROW_HEIGHT - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, minScrollTop), index * ROW_HEIGHT);
  }, [activeId]);
  useEffect(() => {
    if (firstRow.peek()) scrollerRef.current?.scrollTo(0, 0);
  }, [searchText.value, sortOrder.value]);

  return (
    <section class="library" aria-label="Library">
      <div class="toolbar">
        <label class="search">
          <Search size={15} />
          <input
            type="search"
            aria-label="Search pieces"
            placeholder="Search by name, key, instrument or split"
            value={searchText.value}
            onInput={(event) => {
              searchText.value = event.currentTarget.value;
            }}
          />
        </label>
        <output class="muted">
          {rows.length < pieces.value.length && `${formatNumber(rows.length)} of `}
          {formatCount(pieces.value.length, "piece")}
        </output>
        {pendingCount ? (
          <span class="muted pending">Analyzing: {formatNumber(pendingCount)} left</span>
        ) : null}
        <SkippedFiles />
      </div>
      <div
        class="table-scroller"
        ref={scrollerRef}
        onScroll={(event) => {
          firstRow.value = Math.floor(event.currentTarget.scrollTop / ROW_HEIGHT);
        }}
      >
        <table aria-label="Pieces" aria-rowcount={rows.length + 1}>
          <thead>
            <tr>
              {columns.map((column) => (
                <ColumnHeader key={column.id} column={column} />
              ))}
            </tr>
          </thead>
          <tbody
            style={{
              height: `${rows.length * ROW_HEIGHT}px`,
              paddingTop: `${start * ROW_HEIGHT}px`,
            }}
          >
            {visibleRows.map((piece, offset) => (
              <tr
                key={piece.id}
                aria-rowindex={start + offset + 2}
                aria-current={piece.id === activeId}
                onClick={() => loadDocument(piece.id)}
                onDblClick={() => {
                  mode.value = "compose";
                }}
              >
                {columns.map(({ id, render, getTooltip }) => (
                  <td key={id} class={`column-${id}`} title={getTooltip?.(piece)}>
                    {render(piece)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
        {rows.length === 0 && (
          <p class="table-message">No piece matches. Try fewer or shorter words.</p>
        )}
      </div>
    </section>
  );
}
