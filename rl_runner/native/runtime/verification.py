"""Runs a kernel natively and eagerly from the same state, and compares the two."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from rl_runner.core.torch_internals import OperationWatcher
from rl_runner.native.trace.graph import Graph
from rl_runner.native.trace.nesting import UntraceableError, collect_tensors

_SHARE_OF_A_CHANGE = 1e-3
_SHARE_OF_A_VALUE = 2e-6
# Where rounding tips a choice, or Adam scales up a gradient that is only noise, eager differs as
# much from itself once its numbers are nudged. That tells rounding from a fault.
_NUDGE, _NUDGED_RUNS, _MARGIN = 1e-5, 16, 4
_LAST_BITS = 2e-7

Call = Callable[[list[Tensor]], Any]


def verified(native: Call, eager: Call, inputs: list[Tensor], graph: Graph) -> Any:
    """The native result. If it is not eager's, all is put back and UntraceableError is raised."""
    trial = _Trial(graph, inputs)
    expected = trial.run(eager)
    try:
        found = trial.run(native)
    except Exception as error:  # whatever it is, eager did without it
        raise UntraceableError(f"native code raised {type(error).__name__}: {error}") from None
    if [(t.shape, t.dtype) for t in found.tensors] != [
        (t.shape, t.dtype) for t in expected.tensors
    ]:
        raise UntraceableError("it gives other results than when it was traced")
    errors, allowed = _distances(found, expected), trial.allowance(expected)
    diverges = expected.returns_nan() and found.returns_nan()  # which stops the run
    noise = torch.Generator().manual_seed(0)
    for _ in range(_NUDGED_RUNS):
        if (errors <= allowed).all() or diverges:
            return native(inputs)
        spread = _distances(trial.run(eager, noise), expected)
        allowed = torch.fmax(allowed, _MARGIN * spread)
    raise UntraceableError("native code gave other numbers than torch from the same state")


class _Outcome:
    def __init__(self, result: Any, changes: list[Tensor]) -> None:
        tensors: list[Tensor] = []
        collect_tensors((result,), tensors, [])
        self.outputs = len(tensors)
        self.tensors = [*(tensor.detach().clone() for tensor in tensors), *changes]

    def returns_nan(self) -> bool:
        return any(tensor.isnan().any() for tensor in self.tensors[: self.outputs])


class _Trial:
    """Each run leaves the kernel's state and its generators as it found them."""

    def __init__(self, graph: Graph, inputs: list[Tensor]) -> None:
        self.inputs, self.generators = inputs, graph.generators
        self.state = [torch.empty(0, dtype=dtype).set_(storage) for storage, dtype in graph.state]
        self.before = [tensor.clone() for tensor in self.state]
        self.generator_states = [generator.get_state() for generator in self.generators]
        self.streams = {draw.stream: draw.stream.state_dict() for draw in graph.draws}

    def run(self, call: Call, noise: torch.Generator | None = None) -> _Outcome:
        start = [_nudged(tensor, noise) for tensor in self.before]
        try:
            self._set(start)
            inputs = [_nudged(tensor, noise) for tensor in self.inputs]
            with nullcontext() if noise is None else _RoundingOtherwise(noise):
                result = call(inputs)
            pairs = zip(self.state, start, strict=True)
            changes = [_numbers(now) - _numbers(then) for now, then in pairs]
            changes += [generator.get_state() for generator in self.generators]
            changes += [torch.tensor(stream.generator.integers(2**31)) for stream in self.streams]
            return _Outcome(result, changes)
        finally:
            self._set(self.before)

    def allowance(self, expected: _Outcome) -> Tensor:
        sizes = _norms([_numbers(tensor) for tensor in expected.tensors])
        values = torch.zeros_like(sizes)
        held = slice(expected.outputs, expected.outputs + len(self.before))
        values[held] = _norms([_numbers(tensor) for tensor in self.before])
        is_exact = torch.tensor([not _is_inexact(tensor) for tensor in expected.tensors])
        allowed = _SHARE_OF_A_CHANGE * sizes + _SHARE_OF_A_VALUE * values + 1e-30
        return allowed.masked_fill(is_exact, 0)

    def _set(self, values: list[Tensor]) -> None:
        for tensor, value in zip(self.state, values, strict=True):
            tensor.copy_(value)
        for generator, state in zip(self.generators, self.generator_states, strict=True):
            generator.set_state(state)
        for stream, saved in self.streams.items():
            stream.load_state_dict(saved)


class _RoundingOtherwise(OperationWatcher):
    """Our tanh may differ from torch's in the last bit, which near 1 no nudge of its input does."""

    def __init__(self, noise: torch.Generator) -> None:
        super().__init__()
        self.noise = noise

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__.removesuffix("_") in ("tanh", "sigmoid"):
            result.mul_(1 - _LAST_BITS * torch.rand(result.shape, generator=self.noise))
        return result


def _nudged(tensor: Tensor, noise: torch.Generator | None) -> Tensor:
    if noise is None or not _is_inexact(tensor):
        return tensor
    return tensor * (1 + _NUDGE * torch.randn(tensor.shape, generator=noise)).to(tensor.dtype)


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _numbers(tensor: Tensor) -> Tensor:
    """Real and finite, with what is not finite far from all else."""
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.double().nan_to_num(1e100, 2e100, -2e100)


def _norms(tensors: list[Tensor]) -> Tensor:
    sizes = [float(t.masked_fill(t.abs() >= 1e100, 0).norm()) for t in tensors]
    return torch.tensor(sizes, dtype=torch.float64)


def _distances(one: _Outcome, other: _Outcome) -> Tensor:
    pairs = zip(one.tensors, other.tensors, strict=True)
    sizes = [float((_numbers(a) - _numbers(b)).norm()) for a, b in pairs]
    return torch.tensor(sizes, dtype=torch.float64)
