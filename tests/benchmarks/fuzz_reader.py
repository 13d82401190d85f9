"""Coverage-guided fuzzing of the codec, with its kernels run as plain Python. Needs atheris.

python tests/benchmarks/fuzz_reader.py CORPUS_DIRECTORY tests/cases -max_len=400 -max_total_time=300
"""

import os
import sys
from pathlib import Path

import numpy as np

os.environ["NUMBA_DISABLE_JIT"] = "1"
TESTS = Path(__file__).parent.parent
sys.path += [str(TESTS), str(TESTS / "codec")]


def enable_record_attributes():
    """Let uncompiled kernels write `record.field`, which numba allows for any structured dtype."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("midifaithful."):
            for name, value in list(vars(module).items()):
                if isinstance(value, np.dtype) and value.names:
                    setattr(module, name, np.dtype((np.record, value)))


if __name__ == "__main__":
    import atheris
    import numba  # noqa: F401  (loaded first, so that it is not instrumented)

    with atheris.instrument_imports(include=["midifaithful"]):
        import midifaithful.codec.decode  # noqa: F401
    from random_inputs import check_round_trip

    enable_record_attributes()
    atheris.Setup(sys.argv, check_round_trip)
    atheris.Fuzz()
