import logging
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from unittest.mock import Mock

from midifaithful.cli import console
from midifaithful.corpus import precompile
from midifaithful.io import progress


def track_kernels(compile_progress, kernel_count):
    for _ in range(kernel_count):
        with compile_progress.track_kernel():
            pass


def test_log_gets_a_few_lines_at_growing_intervals(monkeypatch, caplog):
    monkeypatch.setattr(progress, "monotonic", count().__next__)  # Each kernel takes 1 s.
    with caplog.at_level(logging.INFO, "midifaithful"):
        track_kernels(progress.CompileProgress(), 30)
    assert caplog.messages == [
        "Compiling for this machine; later runs skip this.",
        *(f"compiling kernel {seconds + 1}, {seconds} s so far" for seconds in (5, 10, 20)),
    ]


def test_spinner_replaces_the_later_log_lines(monkeypatch, caplog):
    texts = []

    @contextmanager
    def record_text(text):
        texts.append(text)
        with console.show_spinner(text):
            yield

    monkeypatch.setattr(progress, "monotonic", count().__next__)
    compile_progress = progress.CompileProgress()
    compile_progress.show_spinner = record_text
    with caplog.at_level(logging.INFO, "midifaithful"):
        track_kernels(compile_progress, 8)
    assert (len(caplog.messages), len(texts)) == (1, 8)
    assert texts[-1] == "compiling kernel 8, 7 s so far"


def test_second_process_starts_only_if_a_kernel_compiles_and_is_stopped(monkeypatch):
    monkeypatch.setattr(precompile, "compile_progress", progress.CompileProgress())
    monkeypatch.setattr(precompile, "count_available_cores", lambda: 2)
    monkeypatch.setattr(subprocess, "Popen", start_process := Mock())
    with precompile.precompile_analysis():
        start_process.assert_not_called()
        track_kernels(precompile.compile_progress, 2)
    start_process.assert_called_once()
    start_process.return_value.terminate.assert_called_once()


def test_second_process_leaves_the_analysis_kernels_in_the_cache():
    subprocess.run([sys.executable, "-P", "-m", precompile.__name__], check=True)
    script = (
        "import midifaithful as mf; mf.analyze(mf.Tokens.from_stack([[0, 60, 9, 0, 0, 0]] * 9))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
