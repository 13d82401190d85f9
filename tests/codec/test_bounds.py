import os
import subprocess
import sys
from pathlib import Path


def test_kernels_stay_in_bounds_on_corrupt_input(tmp_path):
    script = Path(__file__).with_name("random_inputs.py")
    environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    environment["PYTHONPATH"] = str(script.parent.parent)
    result = subprocess.run(
        [sys.executable, script, "10000"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 8000
    assert result.stderr.count("Compiling") == 1
