import io
import json
import logging
import os
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest

# Tests run in parallel processes, where torch's threads only compete for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["training_fixtures"]

ROOT = Path(__file__).parent.parent


class CommandResult(NamedTuple):
    """The exit status, stdout and stderr of a command."""

    status: int
    out: str
    err: str

    def json(self):
        """Assert that the command succeeded, and parse its stdout."""
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cases():
    """Return the directory of small MIDI files, each with one edge case."""
    return ROOT / "tests" / "cases"


@pytest.fixture(scope="session")
def corpora():
    """Return the directory of third-party corpora, or skip the test if there is none."""
    directory = Path(os.environ.get("MF_CORPORA", ROOT.parent / "shared" / "corpora"))
    if not directory.is_dir():
        pytest.skip("set MF_CORPORA to a directory of real corpora")
    return directory


@pytest.fixture(scope="session")
def run_mf():
    """Return a function that runs `mf` in-process: `run_mf("verify", path, "--json").json()`."""
    from midifaithful.cli.main import main

    def run_command(*arguments):
        out, err = io.StringIO(), io.StringIO()
        logger = logging.getLogger("midifaithful")
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
            patch.setattr(sys, "argv", ["mf", *map(str, arguments)])
            patch.setattr(logger, "handlers", [])
            patch.setattr(logger, "propagate", True)
            with pytest.raises(SystemExit) as exit_info:
                main()
        signal.signal(signal.SIGTERM, sigterm_handler)
        return CommandResult(exit_info.value.code or 0, out.getvalue(), err.getvalue())

    return run_command


@pytest.fixture(autouse=True)
def _enable_torch_validation():
    """Re-enable the validation of distributions, which `torch.compile` disables process-wide."""
    if "torch" in sys.modules:
        sys.modules["torch"].distributions.Distribution.set_default_validate_args(True)
