import subprocess
import sys


def test_a_kernel_recompiles_when_a_transitively_imported_constant_changes(tmp_path):
    (package := tmp_path / "toy").mkdir()
    (package / "direct.py").write_text("from .indirect import (\n    LIMIT,\n)\n")
    (package / "main.py").write_text(
        "from midifaithful.kernels.jit import compile_kernel\nfrom .direct import LIMIT\n"
        "@compile_kernel\ndef get_limit():\n    return LIMIT\nprint(get_limit())\n"
    )
    for limit in (1, 22):
        (package / "indirect.py").write_text(f"LIMIT = {limit}\n")
        output = subprocess.check_output([sys.executable, "-m", "toy.main"], cwd=tmp_path)
        assert int(output) == limit
