"""Runs every `python` block of the docs, and every `$ mf` line of their `console` blocks."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from midifaithful.cli.main import COMMANDS, STUDIES
from midifaithful.tokens.events import Event

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^ *```(python|console)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if CODE_BLOCK.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_examples_run(page, tmp_path, monkeypatch, run_mf):
    shutil.copytree(ROOT / "data" / "demo", tmp_path / "midi")
    (tmp_path / "midi" / "song.mid").rename(tmp_path / "song.mid")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, text in CODE_BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            continue
        for line in re.findall(r"^ *\$ mf (.*)", text.replace("\\\n", " "), re.MULTILINE):
            result = run_mf(*shlex.split(line, comments=True))
            assert result.status == 0, f"mf {line}\n{result.err}"


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "data/starter/README.md"],
    ids=lambda page: page.name,
)
def test_link_targets_exist(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_page_command_and_event_is_listed():
    readme, commands_page, format_page = (
        (ROOT / name).read_text("utf-8")
        for name in ("README.md", "docs/reference/commands.md", "docs/reference/format.md")
    )
    assert [
        page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme
    ] == []
    names = [*COMMANDS, *(f"study {name}" for name in STUDIES)]
    assert [name for name in names if f"`mf {name}" not in commands_page] == []
    assert [
        event for event in Event if f"| {event.value} | `{event.name}` |" not in format_page
    ] == []
