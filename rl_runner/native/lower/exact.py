"""The operations that native code can do to the very bit as torch does them."""

import ctypes
import math
from functools import cache

import torch

from rl_runner.core.torch_internals import vector_math_function
from rl_runner.native.lower.rules import Statements
from rl_runner.native.lower.statements import C_TYPES, as_one_row
from rl_runner.native.trace.graph import Call

_WITHOUT_ROUNDING = frozenset(
    {"_to_copy", "clone", "copy", "cat", "stack", "where", "masked_fill", "fill", "scalar_tensor"}
    | {"gather", "index", "index_select", "embedding", "scatter", "index_put", "_index_put_impl"}
    | {"full", "full_like", "new_full", "ones", "ones_like", "new_ones"}
    | {"zero", "zeros", "zeros_like", "new_zeros"}
    | {"empty", "empty_like", "empty_strided", "new_empty"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_not", "any", "all"}
    | {"abs", "neg", "sign", "sgn", "floor", "ceil", "round", "relu"}
    | {"clamp", "clamp_min", "clamp_max", "maximum", "minimum"}
    | {"max", "min", "amax", "amin", "argmax", "argmin", "bernoulli"}
)
# IEEE 754 allows each of these one result only.
_ARITHMETIC = frozenset({"add", "sub", "rsub", "mul", "div", "reciprocal", "remainder"})
_POWERS_BY_PRODUCTS = (0, 1, 2, 3, -1, -2)

_IN_MKL = {"log": "Ln"} | {
    name: name.capitalize()
    for name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "exp", "sqrt", "erf")
}
_MKL_MODE = 0x140102  # high accuracy, denormal numbers kept, errors ignored


def only_moves_or_compares(call: Call) -> bool:
    views = [*call.views(), *filter(None, call.results)]
    if not any(view.dtype.is_floating_point for view in views):
        return True
    return call.name in _WITHOUT_ROUNDING and not call.arguments.get("accumulate")


def is_lowered_exactly(call: Call) -> bool:
    """Whether its usual lowering gives torch's bits."""
    if call.name in _ARITHMETIC:
        return call.arguments.get("alpha", 1) in (1, -1)  # builds of torch differ in fusing it
    if call.name == "pow":
        return call.arguments["exponent"] in _POWERS_BY_PRODUCTS
    out = call.results[0] if call.name in ("sum", "mean") else None
    if out and call.arguments["self"].size <= 2 * out.size:  # two terms have only one order
        return True
    return only_moves_or_compares(call)


def by_torchs_own_function(call: Call) -> Statements:
    """Even torch's square root is not the nearest number, so only its own code can match it."""
    out = call.results[0] if call.results else None
    if out is None or not (address := _address_of(call.name, out.dtype)):
        return None
    kind = f"void (*)(int, {C_TYPES[out.dtype]}*, {C_TYPES[out.dtype]}*, long long)"
    body = f"(({kind})(unsigned long long)p2)({out.size}, p1, p0, {_MKL_MODE});"
    return as_one_row(body, out, call.arguments["self"], address)


@cache
def _address_of(name: str, dtype: torch.dtype) -> int | None:
    """Of MKL's function, if this build of torch has it and gives the same numbers."""
    letter = {torch.float32: "s", torch.float64: "d"}.get(dtype)
    function = letter and name in _IN_MKL and vector_math_function(f"vm{letter}{_IN_MKL[name]}")
    if not function:
        return None
    sizes = torch.logspace(-3, 2, 1000, dtype=dtype)
    numbers = torch.cat([sizes, -sizes, sizes.new_tensor([0, 1e-40, 1e16, math.inf, math.nan])])
    found = torch.empty_like(numbers)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (numbers, found))
    function(len(numbers), *pointers, ctypes.c_longlong(_MKL_MODE))
    is_same = found.isclose(getattr(torch, name)(numbers), rtol=0, atol=0, equal_nan=True).all()
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    return address if is_same and float(address) == address else None  # it is passed as a double
