"""How much arithmetic a run does, and how much a core can."""

import math
import time
from pathlib import Path

_ROUNDS, _SUMS = 5_000_000, 12
_LOOP = f"""
extern "C" int lanes() {{ return LANES; }}
extern "C" int multiply_and_add(float* numbers) {{
    Vector sums[{_SUMS}], *given = (Vector*)numbers, factor = given[0], term = given[1];
    UNROLLED for (int n = 0; n < {_SUMS}; n++) sums[n] = given[2 + n];
    for (long round = 0; round < {_ROUNDS}; round++)
        UNROLLED for (int n = 0; n < {_SUMS}; n++) sums[n] = sums[n] * factor + term;
    UNROLLED for (int n = 0; n < {_SUMS}; n++) given[2 + n] = sums[n];
    return 0;
}}"""


def core_rate():
    """Operations a second in a loop that only multiplies and adds, in its registers."""
    import ctypes

    from rl_runner.native import emit
    from rl_runner.native.runtime.compiler import find_compiler

    headers = [
        Path(emit.__file__).with_name(f"{n}.hpp").read_text() for n in ("scalars", "vectors")
    ]
    library, seconds = find_compiler().load("\n".join([*headers, _LOOP])), []
    for _ in range(9):
        started = time.process_time()
        library.multiply_and_add((ctypes.c_float * 256)(*[0.5] * 256))
        seconds.append(time.process_time() - started)
    return 2 * _ROUNDS * _SUMS * library.lanes() / sorted(seconds)[4]


def operations_so_far(backend):
    """In native matrix products and convolutions, counting the terms that are 0 too."""
    kernels = [*backend.kernels.values(), *backend.routines.values()]
    return sum(kernel.calls * sum(map(_operations_in, kernel.graph.calls)) for kernel in kernels)


def _operations_in(call):
    given = call.arguments
    if getattr(call, "condition", None) is not None:
        return 0
    if call.name in ("mm", "bmm", "addmm", "baddbmm"):
        return 2 * call.results[0].size * given.get("mat2", given.get("batch2")).shape[-2]
    if call.name in ("convolution", "convolution_backward"):
        out, products = given.get("grad_output", call.results[0]), given.get("output_mask", [1])[:2]
        return 2 * out.size * math.prod(given["weight"].shape[1:]) * sum(products)
    return 0
