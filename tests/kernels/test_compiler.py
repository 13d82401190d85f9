import numba
import numpy as np
import pytest
from numba.core import types
from numba.core.registry import cpu_target

from midifaithful.kernels import jit
from midifaithful.kernels.arrays import find_max_index, reinterpret_array, sum_values
from midifaithful.kernels.jit import compile_inline, compile_kernel

needs_fast_compiler = pytest.mark.skipif(not jit.HAS_FAST_COMPILER, reason="untested numba version")
PAIR_DTYPE = np.dtype([("low", "u2"), ("high", "u4")])


@pytest.fixture(autouse=True)
def _use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@needs_fast_compiler
def test_helper_is_compiled_once_for_different_constants():
    @compile_inline
    def scale(value, factor):
        return value * factor

    @compile_kernel
    def combine(value):
        return scale(value, 2) + scale(value, 3) + scale(7, value)

    assert combine(10) == 120
    assert len(scale.signatures) == 1


def test_kernel_is_callable_from_python_and_from_another_kernel():
    @compile_kernel
    def make_squares(count):
        squares = np.empty(count, np.int64)
        for index in range(count):
            squares[index] = index * index
        return squares

    @compile_kernel
    def summarize_squares(count):
        squares = make_squares(count)
        return sum_values(squares), find_max_index(squares)

    assert summarize_squares(4) == (14, 3)
    assert make_squares(3).tolist() == [0, 1, 4]


def test_numba_is_restored_after_a_kernel_fails_to_compile():
    def get_hooks():
        codegen = cpu_target.target_context.codegen()
        return codegen._library_class, codegen.set_env, types.Function.get_call_type

    @compile_kernel
    def call_missing_method(value):
        return value.missing_method()

    original_hooks = get_hooks()
    with pytest.raises(numba.TypingError, match="missing_method"):
        call_missing_method(1)
    assert get_hooks() == original_hooks
    assert numba.njit(lambda value: max(value, 2))(1) == 2


def test_exception_with_run_time_arguments_passes_through_a_callee():
    @compile_kernel
    def reject_value(value):
        raise ValueError("rejected", value)

    @compile_kernel
    def forward_value(value):
        reject_value(value)

    with pytest.raises(ValueError, match=r"'rejected', 5"):
        forward_value(5)


def test_reinterpreted_array_matches_numpy_and_outlives_its_source():
    @compile_kernel
    def view_as_pairs(table):
        return reinterpret_array(table.copy(), PAIR_DTYPE)

    table = np.arange(4, dtype=np.int64).reshape(2, 2) * 0x0102030405060708
    expected = np.frombuffer(table.tobytes()[:30], PAIR_DTYPE).tolist()
    assert view_as_pairs(table).tolist() == expected
    assert reinterpret_array(table, PAIR_DTYPE).tolist() == expected


@needs_fast_compiler
def test_other_threads_cannot_call_a_kernel_before_its_environment_exists(monkeypatch):
    from midifaithful.kernels import compiler

    kernel = compiler.KernelDispatcher(lambda count: np.zeros(count), {"nopython": True})
    define_environments, visible_counts = compiler._define_environments, []

    def record_visible_overloads(*arguments):
        visible_counts.append(len(kernel.overloads))
        define_environments(*arguments)

    monkeypatch.setattr(compiler, "_define_environments", record_visible_overloads)
    assert kernel(2).tolist() == [0, 0]
    assert visible_counts == [0]
