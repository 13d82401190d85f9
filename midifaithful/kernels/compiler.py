"""numba dispatchers that compile the same machine code with less work than `numba.njit`.

numba treats each function that a kernel calls, including its own implementations of numpy, as a
program: it wraps it, optimizes it, emits machine code, and then does the same again in every
caller. Here, a callee stays LLVM IR, and only a kernel that Python calls is optimized and emitted.

This relies on numba's internals, so `jit` uses it only with the versions that it was tested on.
numba's behavior is changed only while one of our kernels compiles, under the compiler lock.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import llvmlite.binding as llvm
import llvmlite.ir
from numba.core import typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.targetconfig import ConfigStack

from ..io.gc_pause import pause_gc

_resolve_call_type = types.Function.get_call_type
_call_type_cache: dict[tuple, tuple] = {}


class HelperDispatcher(CPUDispatcher):
    """A function that only kernels can call."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        options = options | {"no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_ShortPipeline)

    def get_call_template(self, args: tuple, kws: dict) -> Any:
        """Compile for the types of constant arguments, not for each value. LLVM folds them.

        A string stays a literal, because it can name a field of a record.
        """
        args = tuple(
            arg if isinstance(arg, types.StringLiteral) else types.unliteral(arg) for arg in args
        )
        return super().get_call_template(args, kws)


class KernelDispatcher(CPUDispatcher):
    """A function that Python can call. Other kernels call it as a `HelperDispatcher`."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_ShortPipeline)
        self._pending_overloads: list[Any] = []

    @cached_property
    def _helper(self) -> HelperDispatcher:
        options = self.targetoptions | {"_nrt": True, "forceinline": False}
        return HelperDispatcher(self.py_func, options)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._helper)

    def compile(self, signature: Any) -> Any:
        """Load the machine code for `signature` from the cache, or compile it."""
        with global_compiler_lock, _skip_garbage_collection():
            self.targetctx.refresh()  # The first call emits numba's runtime, which must not defer.
            with _defer_code_generation():
                entry_point = super().compile(signature)
            while self._pending_overloads:
                super().add_overload(self._pending_overloads.pop())
            return entry_point

    def add_overload(self, cres: Any) -> None:
        """Hold back the compile result `cres` until `compile` has defined its environment.

        Other threads call an added overload at once, without the compiler lock.
        """
        self._pending_overloads.append(cres)


class _ShortPipeline(Compiler):
    """numba's pipeline without two passes that analyze every function, needed or not."""

    def define_pipelines(self) -> list:
        (pipeline,) = super().define_pipelines()
        skipped = []
        if not any(hasattr(value, "co_code") for value in self.state.func_id.code.co_consts):
            skipped.append(untyped_passes.InlineClosureLikes)
        if not self.state.flags.nrt:  # It fuses array expressions, which would allocate.
            skipped.append(typed_passes.NopythonRewrites)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in skipped]
        return [pipeline]


class _DeferredLibrary(JITCodeLibrary):
    """An LLVM module that is optimized and emitted only when the address of its code is needed."""

    _is_emitted = False

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Run a few cheap passes, so that less code is copied into each caller.

        Instruction combining is left out: this early, it makes the final code slower.
        """
        module.data_layout = self.codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self.codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        """Defer to `get_pointer_to_function`."""

    def _finalize_final_module(self) -> None:
        """Defer to `get_pointer_to_function`, unless the machine code comes from the cache."""
        if self._object_caching_enabled and self._compiled_object:
            self._emit_machine_code()
        else:
            self._finalized = True

    def _emit_machine_code(self) -> None:
        self._is_emitted = True
        super()._finalize_final_module()

    def get_pointer_to_function(self, name: str) -> int:
        """Return the address of the Python wrapper `name`, or 0 if this is a helper without one."""
        self._ensure_finalized()
        if not self._is_emitted:
            functions = list(self.get_defined_functions())
            if all(function.name != name for function in functions):
                return 0
            for function in functions:
                # Inlined into its wrapper, the kernel would be optimized and emitted twice.
                is_kernel = function.linkage == llvm.Linkage.external and function.name != name
                if is_kernel and b"alwaysinline" not in b" ".join(function.attributes):
                    function.add_function_attribute("noinline")
            super()._optimize_final_module()
            self._emit_machine_code()
        return super().get_pointer_to_function(name)


def _resolve_call_type_once(function_type: Any, context: Any, args: Any, kws: Any) -> Any:
    """Memoize `types.Function.get_call_type`, which numba repeats for each operator and pass."""
    flags = ConfigStack.top_or_none()
    if kws or flags is None:
        return _resolve_call_type(function_type, context, args, kws)
    key = function_type, tuple(args), flags.nrt, flags.error_model, bool(flags.fastmath)
    if key not in _call_type_cache:
        signature = _resolve_call_type(function_type, context, args, kws)
        _call_type_cache[key] = signature, function_type.get_impl_key(signature)
    signature, implementation = _call_type_cache[key]
    function_type._impl_keys[signature.args] = implementation
    return signature


@contextmanager
def _skip_garbage_collection() -> Iterator[None]:
    """Move the objects that the block creates to the oldest generation without scanning them."""
    with pause_gc():
        yield
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()


@contextmanager
def _defer_code_generation() -> Iterator[None]:
    """Make numba use `_DeferredLibrary` and memoized typing, and build no C wrappers."""
    context = cpu_target.target_context
    codegen = context.codegen()
    environments: dict[str, Any] = {}
    with ExitStack() as stack:
        stack.callback(_define_environments, codegen, environments)  # Runs after the others.
        for owner, name, replacement in (
            (codegen, "_library_class", _DeferredLibrary),
            (codegen, "set_env", environments.__setitem__),
            (type(context), "create_cfunc_wrapper", lambda *arguments: None),
            (types.Function, "get_call_type", _resolve_call_type_once),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        yield


def _define_environments(codegen: Any, environments: dict[str, Any]) -> None:
    """Set the global variable that points to each function's numba environment.

    A variable exists only after its module was emitted, so the missing ones are emitted here.
    """
    missing = [name for name in environments if not codegen._engine.is_symbol_defined(name)]
    if missing:
        library = JITCodeLibrary(codegen, "environments")
        module = library.create_ir_module("environments")
        pointer_type = llvmlite.ir.IntType(8).as_pointer()
        for name in missing:
            variable = llvmlite.ir.GlobalVariable(module, pointer_type, name)
            variable.linkage = "common"
            variable.initializer = pointer_type(None)
        library.add_ir_module(module)
        library.finalize()
    for name, environment in environments.items():
        codegen.set_env(name, environment)
