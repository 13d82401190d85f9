"""Helpers for numba kernels: compilation and caching, bit counts and scratch memory."""
