"""Lowerings of the two operations that carry state from step to step: Adam, and dropout's mask."""

import math
from functools import cache
from typing import Any

import torch

from rl_runner.native.lower.rules import Statements, lowers
from rl_runner.native.lower.statements import Statement, assign
from rl_runner.native.trace.graph import Memory, View

GENERATOR = Memory("state", len(torch.get_rng_state()))
"""The state of torch's generator, which a program fetches before it runs and then hands back."""


@lowers("_fused_adam")
def _adam(name: str, *results: Any, x: list[View], lr: Any, **given: Any) -> Statements:
    unusual = ("weight_decay", "amsgrad", "maximize", "grad_scale", "found_inf")
    steps, *other_steps = dict.fromkeys(given["state_steps"])
    beta1, beta2 = given["beta1"], given["beta2"]
    if any(results) or other_steps or 0 in (beta1, beta2) or any(map(given.get, unusual)):
        return None
    step_size, correction = (View.contiguous("temporary", (), x[0].dtype) for _ in range(2))
    decayed, wide = "(1 - __builtin_exp({0} * {1}))", torch.float64
    statements = [
        assign(step_size, "{2} / " + decayed, math.log(beta1), steps, lr, dtype=wide),
        assign(correction, "1 / root" + decayed, math.log(beta2), steps, dtype=wide),
    ]
    tensors = zip(x, given["exp_avgs"], given["exp_avg_sqs"], given["grads"], strict=True)
    for weight, mean, square, gradient in tensors:
        moved = weight, step_size, mean, square, correction, given["eps"]
        statements += [
            assign(mean, "{0} + ({1} - {0}) * {2}", mean, gradient, 1 - beta1),
            assign(square, "{0} * {2} + {3} * {1} * {1}", square, gradient, beta2, 1 - beta2),
            assign(weight, "{0} - {1} * {2} / (root({3}) * {4} + {5})", *moved),
        ]
    return statements


@lowers("bernoulli")
def _bernoulli(name: str, out: View, x: View, p: Any = None, generator: Any = None) -> Statements:
    if generator is not None or not (
        isinstance(p, float) and out.is_in_order and _draws_as_we_do()
    ):
        return None
    state = View(GENERATOR, torch.uint8, (GENERATOR.nbytes,), (1,))
    body = f"bernoulli<{out.size}>(p0, p1, (Twister*)p2);"
    return [Statement(body, [out, p, state], [out.memory, GENERATOR])]


@cache
def _draws_as_we_do() -> bool:
    """Some builds of torch leave masks to MKL, whose generator is another."""
    one, other = (torch.Generator().manual_seed(0) for _ in range(2))
    mask = torch.empty(64).bernoulli_(0.5, generator=one)
    return mask.bool().equal(torch.rand(64, dtype=torch.float64, generator=other) < 0.5)
