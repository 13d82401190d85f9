"""The dataset card, README.md. Names from the corpus could be markup, so they go in code spans.

A card counts as unedited if it equals the one formatted from its manifest, so the text for an
existing manifest must not change.
"""

import re

from .manifest import Manifest

_HEADER_TEMPLATE = """\
---
tags:
- midi
- music
- midifaithful
---

# MIDI as {title}

Made with MIDI Faithful. The music keeps the licence of its source.
"""
_ROWS_TEMPLATE = """\
{origin}
| split | {unit} | events |
|---|--:|--:|
{counts}

Files skipped: {skipped:,}. `manifest.json` gives the cause for each.
{dropped}{method}
```python
from datasets import load_dataset

dataset = load_dataset("path/to/this/folder").with_format("numpy", dtype=None)
```

| column | holds |
|---|---|
| `path` | the file's place in the source |
| `event` | 0 note on, 1 note off, 2 polytouch, 3 pitch bend, 4 channel pressure, \
5 control change, 6 program change, 7 and 8 tempo, 9 time signature, 10 key signature, \
11 end |
| `data1`, `data2` | 0 to 127; for a note, pitch and velocity |
| `channel` | 0 to 15, plus 16 for each further port |
| `instrument` | the program in force, plus 128 for drums |
| `tick` | ticks since the event before |
| `ppq`, `length` | ticks in a quarter note; the number of events |
| `repairs` | where the file bends the standard |
| `fingerprint` | finds copies of a piece |
| `origin`, `skeleton`, `crc32`, `path_bytes` | what `mf detokenize` needs to give the file back |
{measured}"""
_IDS_TEMPLATE = """\
{origin}
Each row's `input_ids` are a window of at most {length:,} ids, out of {vocabulary_size:,}.
The first `state_length` of them set up the window's state; the rest are `rows` events of the piece
at `path`, from its event `offset` on. `AutoTokenizer.from_pretrained` opens this folder, and
`midifaithful.Vocabulary.load` turns its ids back into MIDI.

{method}
"""
_ATTRIBUTION_PLACEHOLDER = """
- **Source:** (say where the files came from, and whom to credit)
- **Licence:** (name the source's licence, here and as `license:` at the top of this file)
"""
_MEASURED_COLUMN_ROWS = """\
| `song` | a number that the copies, performances, arrangements and excerpts of one song share |
| `notes`, `parts`, `drums` | notes; channels with notes; the share of the notes that are drums |
| `seconds`, `playing_seconds`, `longest_gap` | the length, that less gaps, the longest gap |
| `density`, `polyphony` | notes a second; pitched notes that are down at once |
| `lowest_pitch`, `highest_pitch`, `pitch_range` | in semitones, without drums |
| `grid`, `unreleased` | 1 if all notes are on a grid; the share of notes with no note-off |
"""
_ATTRIBUTE_COLUMN_ROWS = """\
| `key` | estimated from the notes, such as `A minor` |
| `tempo`, `meter` | the median in quarter notes a minute; the main time signature, such as `3/4` |
| `instruments` | the values of `instrument` that have notes |
"""
_MAX_LISTED_SOURCES = 50
_SPLIT_ORIGINS = {"table": "a table", "folders": "folder names", "dataset": "an earlier dataset"}


def format_dataset_card(manifest: Manifest) -> str:
    """Return the card's Markdown. It has no `configs` block: `datasets` would serve stale rows."""
    split_method = describe_split_method(manifest) if "split_method" in manifest else None
    if "ids" in manifest:
        body = _IDS_TEMPLATE.format(
            origin=_ATTRIBUTION_PLACEHOLDER, method=split_method or "", **manifest["ids"]
        )
        return _HEADER_TEMPLATE.format(title="flat ids") + body + _format_provenance(manifest)
    sections = dict.fromkeys(("origin", "method", "measured", "dropped"), "")
    if split_method is not None:
        sections["origin"] = _ATTRIBUTION_PLACEHOLDER
        sections["method"] = f"\n## How it was split\n\n{split_method}\n"
        sections["measured"] = _MEASURED_COLUMN_ROWS
    if "metadata_columns" in manifest:  # Written since format 3, along with the attributes.
        sections["measured"] = _MEASURED_COLUMN_ROWS + _ATTRIBUTE_COLUMN_ROWS
    if dropped_count := len(manifest.get("dropped", ())):
        sections["dropped"] = f"It also lists {dropped_count:,} that `mf filter` dropped.\n"
    count_rows = (
        f"| {name} | {split['records']:,} | {split['events']:,} |"
        for name, split in manifest["splits"].items()
    )
    body = _ROWS_TEMPLATE.format(
        unit="windows" if "view" in manifest else "pieces",
        counts="\n".join(count_rows),
        skipped=len(manifest["skipped"]),
        **sections,
    )
    return (
        _HEADER_TEMPLATE.format(title="stacked six-field events")
        + body
        + _format_provenance(manifest)
    )


def describe_split_method(manifest: Manifest) -> str:
    """Return a few sentences on the origin of the dataset's splits."""
    method = manifest["split_method"]

    def describe_pieces(origin: str) -> str:
        # The counts are from the first build, so they include pieces that a filter dropped.
        count, total = method["from"][origin], sum(method["from"].values())
        return "The pieces" if count == total else f"{count:,} of the {total:,} source pieces"

    sentences = [
        f"{describe_pieces(origin)} have their split from {description}."
        for origin, description in _SPLIT_ORIGINS.items()
        if method["from"].get(origin)
    ]
    if method["from"].get("content"):
        sentences.append(f"{describe_pieces('content')} were drawn {_describe_draw(method)}")
    if leak_count := manifest.get("crossing_songs"):
        sentences.append(f"{leak_count:,} pieces have another version in a held-out split.")
    return " ".join(sentences)


def _format_provenance(manifest: Manifest) -> str:
    """Return the sections that list the metadata columns and the sources, if there are any."""
    text = ""
    if columns := manifest.get("metadata_columns"):
        text += f"\n## Metadata columns\n\n{_format_list(columns)}"
    if sources := manifest.get("sources"):
        text += f"\n## Sources\n\n{_format_list(sources[:_MAX_LISTED_SOURCES])}"
        if len(sources) > _MAX_LISTED_SOURCES:
            text += f"\n`manifest.json` lists all {len(sources):,}.\n"
    return text


def _format_list(names: list[str]) -> str:
    return "".join(f"- {_format_code_span(name)}\n" for name in names)


def _format_code_span(text: str) -> str:
    """Return `text` as a one-line Markdown code span that its own backticks cannot close."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    backtick_count = max(map(len, re.findall("`+", text)), default=0)
    delimiter = "`" * (backtick_count + 1)
    padding = " " if backtick_count else ""
    return f"{delimiter}{padding}{text}{padding}{delimiter}"


def _describe_draw(method: Manifest) -> str:
    """Describe the rules and the outcome of the draw. Older manifests record no `outcome`."""
    shares = "/".join(f"{share:g}" for share in method["shares"])
    groups = {None: "", "folder": "each folder"}.get(method["group_by"], "each group")
    songs_and_groups = "the versions of each song" + (f", and {groups}," if groups else "")
    if (outcome := method.get("outcome")) is None:
        return f"by their music, {shares}, with {songs_and_groups} kept together."
    total = max(sum(outcome["counts"]), 1)
    actual_shares = "/".join(f"{100 * count / total:.0f}" for count in outcome["counts"])
    text = f"{actual_shares} ({shares} was requested)"
    if intact := songs_and_groups if outcome["songs_intact"] else groups:
        text += f", with {intact} kept together"
    if column := method.get("stratify_by"):
        text += f", stratified by {_format_code_span(column)}"
    text += "."
    if train_count := outcome["linked"] - outcome["linked_held_out"]:
        text += f" {train_count:,} stay in train because they may be versions of other pieces."
    if held_out_count := outcome["linked_held_out"]:
        text += f" {held_out_count:,} are held out although they may be versions of other pieces."
    return text
