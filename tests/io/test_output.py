import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest
from corpus_pieces import make_groove_files, read_tree, write_tree

from midifaithful.errors import OutputError
from midifaithful.io.output_directories import create_output_directory
from midifaithful.io.output_files import create_output_file


def fail_during_write(output, error):
    with output as temporary_path:
        (temporary_path / "part" if temporary_path.is_dir() else temporary_path).write_text("half")
        raise error


def test_failed_write_leaves_the_old_file_and_no_temporary_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OutputError, match="a: cannot be written: No space"):
        fail_during_write(
            create_output_file(tmp_path / "a", force=True), OSError(errno.ENOSPC, "No space")
        )
    with pytest.raises(KeyboardInterrupt):
        fail_during_write(create_output_directory(tmp_path / "b"), KeyboardInterrupt())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_force_keeps_other_files_in_the_output_directory(tmp_path):
    for name in ("other", "same"):
        (tmp_path / name).write_text("old")
    with pytest.raises(OutputError, match="--force"), create_output_directory(tmp_path):
        pass
    with create_output_directory(tmp_path, force=True) as temporary_path:
        (temporary_path / "same").write_text("new")
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"other": "old", "same": "new"}


KILLED_WRITER_SCRIPT = """
import os, pathlib, signal, sys
from midifaithful.io.output_directories import create_output_directory
from midifaithful.io.output_files import create_output_file
out, kill_point = pathlib.Path(sys.argv[1]), sys.argv[2]
def kill_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)
if kill_point == "file":
    with create_output_file(out / "a") as temporary_path:
        kill_process(temporary_path.write_text("half"))
with create_output_directory(out) as temporary_path:
    for name in "ab":
        (temporary_path / name).write_text("killed")
    if kill_point == "staging":
        kill_process()
    pathlib.Path.replace = lambda source, target: kill_process(os.replace(source, target))
"""


@pytest.mark.parametrize(
    ("kill_point", "expected_files"),
    [("file", {}), ("staging", {}), ("move", {"a": b"killed", "b": b"killed"})],
)
def test_a_killed_writer_is_atomic_and_leaves_no_lock(tmp_path, kill_point, expected_files):
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WRITER_SCRIPT, tmp_path, kill_point], check=False
    )
    assert (killed.returncode, any(tmp_path.iterdir())) == (-signal.SIGKILL, True)
    with create_output_directory(tmp_path) as temporary_path:
        (temporary_path / "c").write_text("new")
    assert read_tree(tmp_path) == expected_files | {"c": b"new"}


@pytest.mark.parametrize("output", [create_output_file, create_output_directory])
def test_an_output_has_one_writer(tmp_path, output):
    with output(tmp_path / "a") as temporary_path:
        with pytest.raises(OutputError, match="a: another command"):
            fail_during_write(output(tmp_path / "a", force=True), AssertionError())
        (temporary_path / "part" if temporary_path.is_dir() else temporary_path).write_text("first")
    assert list(read_tree(tmp_path).values()) == [b"first"]


@pytest.fixture
def inputs(tmp_path, cases, run_mf, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path / "midi", make_groove_files(["a.mid", "sub/b.mid", "z.mid"]))
    write_tree(tmp_path, {"t.csv": b"x,n\n1,2\n", "run/best.safetensors": b"weights"})
    for name in ("song.mid", "song.json", "outside.mid"):
        shutil.copy(cases / "plain_format1.mid", name)
    os.symlink("song.mid", "soft.png")
    os.link("song.mid", "hard.mid")
    os.symlink("../outside.mid", "midi/link.mid")
    assert run_mf("tokenize", "song.mid", "-o", "song.npz").status == 0
    assert run_mf("tokenize", "midi", "-o", "set").status == 0
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "generate run --prompt song.mid -o song.mid",
        "generate run --prompt song.mid -o hard.mid",
        "generate run --prompt song.mid -o new.mid --png soft.png",
        "generate run -o run/best.safetensors",
        "study counts t.csv --target n --png t.csv",
        "study intervals midi --png midi/sub/b.mid",
        "study vae t.csv -o t.csv",
        "tokenize song.json -o song.json",
        "tokenize midi -o midi/../midi",
        "detokenize song.npz -o song.npz",
        "detokenize set -o set",
        "slice set -o set",
        "show song.mid --wav hard.mid",
        "show midi --png outside.mid",
        "show set --png set/manifest.json",
        "compare midi --png midi/a.mid",
    ],
)
def test_no_output_replaces_an_input(inputs, run_mf, command):
    before = read_tree(inputs)
    result = run_mf(*command.split(), "--force")
    assert (result.status, "the source" in result.err) == (1, True)
    assert read_tree(inputs) == before


def test_an_image_inside_the_source_can_be_overwritten(inputs, run_mf):
    for _ in range(2):
        assert run_mf("show", "set", "--png", "set/overview.png", "--force").status == 0


@pytest.mark.parametrize("obstacle", ["link", "file", "directory"])
def test_a_restore_that_cannot_finish_changes_nothing(inputs, run_mf, obstacle):
    tree = write_tree(inputs / "tree", {"a.mid": b"user data"})
    if obstacle == "link":
        (tree / "sub").symlink_to(write_tree(inputs / "elsewhere", {"b.mid": b"user data"}))
    else:
        write_tree(tree, {"sub" if obstacle == "file" else "z.mid/x": b"user data"})
    before = read_tree(inputs)
    assert run_mf("detokenize", "set", "-o", tree, "--force").status == 1
    assert read_tree(inputs) == before


@pytest.mark.parametrize("target", ["tree/real", "midi/sub"])
def test_a_restore_follows_a_link_that_is_internal_or_needs_no_change(inputs, run_mf, target):
    tree = write_tree(inputs / "tree", {"real/b.mid": b"old"})
    (tree / "sub").symlink_to(inputs / target)
    assert run_mf("detokenize", "set", "-o", tree, "--force").status == 0
    for name in ("a.mid", "sub/b.mid", "z.mid"):
        assert (tree / name).read_bytes() == (inputs / "midi" / name).read_bytes()
    assert (tree / "sub").is_symlink()


def test_the_demo_replaces_none_of_the_users_files(inputs, run_mf):
    before = read_tree(inputs)
    assert (
        "song.mid: already exists, and mf did not write it"
        in run_mf("demo", "-o", ".", "--force").err
    )
    assert read_tree(inputs) == before
