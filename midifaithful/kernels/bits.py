"""Bit counting functions that kernels can call."""

from typing import Any

import numpy as np

from .jit import compile_inline


@compile_inline
def count_set_bits(word: np.uint64) -> Any:
    """Return the population count of `word`.

    This is the standard parallel sum over pairs of bits, nibbles and bytes. LLVM recognizes the
    pattern and emits one instruction.
    """
    word -= word >> np.uint64(1) & np.uint64(0x5555555555555555)
    pair_mask = np.uint64(0x3333333333333333)
    word = (word & pair_mask) + (word >> np.uint64(2) & pair_mask)
    word = word + (word >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64(word * np.uint64(0x0101010101010101) >> np.uint64(56))


@compile_inline
def get_bit_length(value: int) -> int:
    """Return the number of binary digits of the non-negative `value`, which is 1 for 0."""
    bit_count = 1
    while value >> bit_count:
        bit_count += 1
    return bit_count
