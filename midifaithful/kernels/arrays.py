"""Array operations for kernels, where numba's version of the numpy call is slow to compile."""

from typing import Any

import numpy as np
from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike, NDArray

from .jit import compile_inline


@compile_inline
def sum_values(values: NDArray) -> Any:
    """Return `values.sum()` of a non-empty 1-D array."""
    total = values[0]
    for index in range(1, len(values)):
        total += values[index]
    return total


@compile_inline
def find_max_index(values: NDArray) -> int:
    """Return `values.argmax()` of a non-empty 1-D array without NaN."""
    max_index = 0
    for index in range(1, len(values)):
        if values[index] > values[max_index]:
            max_index = index
    return max_index


def reinterpret_array(array: NDArray, dtype: DTypeLike) -> NDArray:
    """Return the memory of the C-contiguous `array` as a flat array of `dtype`, without a copy."""
    data = array.reshape(-1).view(np.uint8)
    return data[: len(data) - len(data) % np.dtype(dtype).itemsize].view(dtype)


@type_callable(reinterpret_array)
def _infer_reinterpreted_type(context: Any) -> Any:
    def infer_type(array: Any, dtype: Any) -> Any:
        if isinstance(array, types.Array) and array.layout == "C":
            return array.copy(dtype=dtype.dtype, ndim=1)
        return None

    return infer_type


@lower_builtin(reinterpret_array, types.Array, types.DTypeSpec)
def _lower_reinterpret_array(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the LLVM IR of `reinterpret_array`: a new array header for the same memory."""
    source = context.make_array(signature.args[0])(context, builder, arguments[0])
    result = context.make_array(signature.return_type)(context, builder)
    item_size = context.get_abi_sizeof(context.get_data_type(signature.return_type.dtype))
    item_size = context.get_constant(types.intp, item_size)
    populate_array(
        result,
        data=builder.bitcast(source.data, result.data.type),
        shape=[builder.udiv(builder.mul(source.nitems, source.itemsize), item_size)],
        strides=[item_size],
        itemsize=item_size,
        meminfo=source.meminfo,
    )
    return impl_ret_borrowed(context, builder, signature.return_type, result._getvalue())
