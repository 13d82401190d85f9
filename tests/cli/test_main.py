import os
import subprocess
import sys

import pytest

import midifaithful as mf
from midifaithful.cli import console
from midifaithful.cli.console import escape_text
from midifaithful.io.progress import WorkClock

HEAVY_MODULES = {"datasets", "matplotlib", "numba", "numpy", "pyarrow", "torch"}


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_import_and_help_load_nothing_heavy():
    assert list_imported_modules("-c", "import midifaithful") & HEAVY_MODULES == set()
    assert list_imported_modules("-m", "midifaithful.cli", "--help") & HEAVY_MODULES == set()


def test_tokenizing_a_file_loads_only_the_codec(cases, tmp_path):
    arguments = ("tokenize", cases / "plain_format1.mid", "-o", tmp_path / "a.npz")
    assert list_imported_modules("-m", "midifaithful.cli", *arguments) & HEAVY_MODULES == {
        "numba",
        "numpy",
    }


@pytest.mark.parametrize("command", ["tokenize", "detokenize", "slice", "train", "generate"])
def test_missing_source_error_is_one_line_with_the_path(run_mf, tmp_path, command):
    result = run_mf(command, tmp_path / "[bold]gone\x1b[2J", "-o", tmp_path / "out.npz")
    assert (result.status, result.out, list(tmp_path.iterdir())) == (1, "", [])
    assert r"[bold]gone\x1b[2J" in result.err
    assert result.err.count("\n") == 1


def test_training_process_prints_nothing_after_its_error(tmp_path):
    command = [sys.executable, "-m", "midifaithful.cli", "train", "missing", "-o", "run"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.stderr.startswith("error: missing: ")
    assert result.stderr.count("\n") == 1


def test_path_outside_the_locale_encoding_is_escaped(cases, tmp_path):
    command = [sys.executable, "-m", "midifaithful.cli", "tokenize", cases / "no_notes.mid"]
    latin1_environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert rb"\u66f2.npz" in subprocess.check_output(
        [*command, "-o", tmp_path / "曲.npz"], env=latin1_environment
    )


def test_terminal_control_characters_are_escaped():
    assert escape_text("曲 é\x1b]0;x\x07\n\u202e\udcff") == r"曲 é\x1b]0;x\x07\n\u202e\udcff"


def test_demo_tokenizes_trains_and_generates(run_mf, tmp_path):
    result = run_mf("demo", "-o", tmp_path, "--seconds", 1)
    assert result.status == 0, result.err
    assert (tmp_path / "restored.mid").read_bytes() == (tmp_path / "song.mid").read_bytes()
    assert (mf.tokenize(tmp_path / "new.mid").event == mf.Event.NOTE_ON).any()
    assert (tmp_path / "new.png").read_bytes().startswith(b"\x89PNG")
    assert run_mf("eval", tmp_path / "run", tmp_path / "midi", "--json").json()["events"] > 0
    assert result.out.splitlines()[-1].endswith(f"mf serve {tmp_path}")
    assert "--force" in run_mf("demo", "-o", tmp_path).err


def test_time_estimate_excludes_compilation_and_earlier_work(monkeypatch, capsys):
    now, clock = [0], WorkClock()
    monkeypatch.setattr("midifaithful.io.progress.monotonic", lambda: now[0])
    monkeypatch.setattr(console, "work_clock", clock)
    with console.show_progress("Job") as report:
        now[0] += 30
        report(1, 100)
        clock.pause()
        now[0] += 500
        clock.resume()
        for done in range(2, 12):
            now[0] += 1
            report(done, 100)
    assert capsys.readouterr().err == "Job: 11%, 89 s left\n"
