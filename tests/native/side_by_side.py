"""Runs plain functions of tensors natively and eagerly, side by side."""

from types import SimpleNamespace

import torch

from rl_runner.native.emit.cpp import Code
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.native.runtime.program import Program
from rl_runner.native.trace.nesting import builder_like
from rl_runner.native.trace.tracing import trace
from tests.native import emulation


class Cases:
    """Many functions as one kernel, since each compile is slow. Each takes `draw()`'s tensors.

    They are traced on one draw and compared on later ones, over an arena full of NaNs.
    """

    def __init__(self, cases, draw, draws=2, exact=False):
        def together(tensors):
            return {name: case(SimpleNamespace(**tensors)) for name, case in cases.items()}

        self.native, self.eager = [], []
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.graph, result = trace(together, (draw(),))
            for call in self.graph.calls:
                call.is_exact, call.author = exact, "library"
            self.code = Code(self.graph)
            self.program = program = Program(self.code, find_compiler())
            if emulation.IS_ON:
                emulation.emulate(program)
            for _ in range(draws):
                tensors = draw()
                program.arena.fill_(255)
                with torch.random.fork_rng():
                    outputs = program(list(tensors.values()))
                self.native.append(builder_like(result)(iter(outputs)))
                self.eager.append(together(tensors))

    def expect_elu_by_expm1(self):
        """Older torches take exp(x) - 1, which has no right digit near 0."""
        for eager in self.eager:
            eager["elu"] = torch.where(eager["expm1"] > 0, eager["elu"], eager["expm1"])

    def check(self, name, rtol=2e-5, atol=2e-6):
        for native, eager in zip(self.native, self.eager, strict=True):
            torch.testing.assert_close(
                native[name], eager[name], rtol=rtol, atol=atol, equal_nan=True
            )


def gradients(function, *tensors):
    """The function's result, and the gradients of a weighted sum of it."""
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    return result.detach(), *torch.autograd.grad(result, leaves, result.detach().tanh() + 2)
