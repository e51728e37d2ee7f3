"""The library that all kernels rely on: their guards, the helping threads and a few loops."""

import ctypes
from functools import cache
from pathlib import Path

import numpy as np

from rl_runner.native.guards.guard import guard_source
from rl_runner.native.runtime.compiler import Compiler


@cache
def support_source() -> str:
    own = (Path(__file__).with_name(name).read_text() for name in ("helpers.hpp", "loops.hpp"))
    return "\n".join([guard_source(), *own])


@cache
def support(compiler: Compiler) -> ctypes.PyDLL:
    """One for the process, since it holds the threads."""
    library, address, count = compiler.load(support_source()), ctypes.c_void_p, ctypes.c_long
    library.repeat.argtypes, library.repeat.restype = [*[address] * 3, count, count], count
    library.allow.argtypes = [count]
    for function in (library.accumulate_float32, library.accumulate_float64):
        function.argtypes = [address, address, count, count]
    return library


def accumulate_natively(compiler: Compiler, sums: np.ndarray, factors: np.ndarray) -> None:
    """As `core.rollouts.accumulate`, to the bit."""
    rows, factors = np.ascontiguousarray(sums), np.ascontiguousarray(factors, np.float64)
    function = getattr(support(compiler), f"accumulate_{sums.dtype.name}")
    function(rows.ctypes.data, factors.ctypes.data, *rows.shape)
    sums[...] = rows
