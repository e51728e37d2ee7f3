"""The lowerings as plain C against eager torch, and what freezing does to a graph."""

import ctypes
import math
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rl_runner.native.emit.c99 import PlainC
from rl_runner.native.emit.c_dialect import c_type
from rl_runner.native.trace.freezing import frozen
from rl_runner.native.trace.nesting import UntraceableError, collect_tensors
from rl_runner.native.trace.tracing import trace
from tests.native.test_lowering import LOWERED, draw

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
NARROWED = {torch.float64: torch.float32, torch.int64: torch.int32}
# Two have no form in C, and the others test digits that only doubles have.
LEFT_OUT = {"dropout", "bits of another type", "correction", "comparing mixed types"}


def in_c(function, *given):
    graph, _ = trace(function, given)
    graph = frozen(graph)
    inputs = [f"in{n}" for n in range(len(graph.inputs))]
    return PlainC(graph, inputs, [f"out{n}" for n in range(len(graph.outputs))])


def narrowed(tensor):
    return tensor.to(NARROWED.get(tensor.dtype, tensor.dtype)).contiguous()


def source_of(code, inputs):
    parameters = [f"const {c_type(each.dtype)} *in{n}" for n, each in enumerate(inputs)]
    parameters += [f"{c_type(view.dtype)} *out{n}" for n, view in enumerate(code.outputs)]
    start = "#include <math.h>\n#include <stdbool.h>\n#define POLICY_SCRATCH static"
    head = f"void run({', '.join(parameters)}) {{"
    return "\n".join(
        [start, "typedef bool policy_bool;", *code.functions, head, *code.lines, "}\n"]
    )


def run(code, inputs, folder, others=()):
    (source := folder / "case.c").write_text(source_of(code, inputs))
    for compiler, *flags in [("gcc", "-std=c99", "-shared", "-fPIC", "-lm"), *others]:
        if shutil.which(compiler):
            command = [compiler, *flags, *WARNINGS, source, "-o", folder / f"{compiler}.so"]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    outputs = [narrowed(torch.empty(view.shape, dtype=view.dtype)) for view in code.outputs]
    tensors = [*map(narrowed, inputs), *outputs]
    ctypes.CDLL(str(folder / "gcc.so")).run(*(ctypes.c_void_p(t.data_ptr()) for t in tensors))
    return outputs


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in LOWERED if name not in LEFT_OUT])
def test_a_lowered_operation_builds_cleanly_and_agrees_with_torch(tmp_path, name):
    def case(tensors):
        return LOWERED[name](SimpleNamespace(**tensors | {"wide": tensors["wide"].double()}))

    with torch.random.fork_rng():
        torch.manual_seed(0)
        traced, tensors = (each | {"wide": each["wide"].float()} for each in (draw(), draw()))
    code, expected = in_c(case, traced), []
    collect_tensors((case(tensors),), expected, [])
    others = [("clang", "-std=c99", "-c"), ("g++", "-x", "c++", "-c")]
    found = run(code, list(tensors.values()), tmp_path, others)
    wanted = list(map(narrowed, expected))
    torch.testing.assert_close(found, wanted, rtol=2e-5, atol=2e-5, equal_nan=True)


def test_a_constant_that_changes_is_read_as_it_was_at_the_time(tmp_path):
    def function(x):
        changing, filled = torch.arange(3.0), torch.ones(3)
        before = x * changing
        changing.add_(10)
        filled[1:] = x[:2]
        return before, x * changing, filled, changing.exp()

    x = torch.tensor([2.0, 3.0, 4.0])
    torch.testing.assert_close(run(in_c(function, x * 0), [x], tmp_path), list(function(x)))


def test_only_what_is_read_is_kept_and_what_is_constant_is_worked_out():
    stack, variance = torch.randn(2, 3, 8), torch.rand(4, dtype=torch.float64)

    def function(x):
        mean, log_std = torch.addmm(stack[1, 0], x, stack[0]).chunk(2, dim=1)
        log_std.exp()
        return mean * variance.cumprod(0).rsqrt()

    code = in_c(function, torch.zeros(1, 3))
    assert code.constant_bytes == 4 * (3 * 4 + 4 + 4)
    assert "sqrt" not in "".join(code.lines)


def test_every_float_is_written_to_the_last_bit(tmp_path):
    bits = np.random.default_rng(0).integers(2**32, size=500, dtype=np.uint32)
    numbers = torch.tensor([*bits.view(np.float32), 1e-45, 1e16, 3, -math.inf], dtype=torch.float32)
    (found,) = run(in_c(lambda x: x * numbers, torch.ones(())), [torch.ones(())], tmp_path)
    torch.testing.assert_close(found, numbers, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x + torch.rand(3), "random numbers, with rand"),
        (lambda x, total=torch.zeros(3): (x + total, total.add_(1))[0], "changes a tensor"),  # noqa: B008
        (lambda x: (x + 1).view(torch.int32) + 1, "another dtype"),
        (lambda x: x.long() * 2**40, "32 bits"),
    ],
)
def test_what_a_pure_function_of_32_bit_numbers_cannot_do_is_refused(function, cause):
    with pytest.raises(UntraceableError, match=cause):
        in_c(function, torch.zeros(3))
