"""Runs a kernel natively and eagerly from the same state, and compares the two."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import chain, starmap
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rl_runner.core.torch_internals import OperationWatcher
from rl_runner.native.trace.graph import Graph
from rl_runner.native.trace.nesting import UntraceableError, collect_tensors

_SHARE_OF_A_CHANGE = 1e-3
_SHARE_OF_A_VALUE = 2e-6
# Where rounding tips a choice, or Adam scales up a gradient that is only noise, eager differs as
# much from itself once its numbers are nudged. That tells rounding from a fault.
_NUDGE, _NUDGED_RUNS, _MARGIN = 1e-5, 16, 4
_LAST_BITS = 2e-7
_NUMBERS_AT_ONCE, _LARGE = 2**16, 2**19
_MIXING = torch.tensor([1, -0.83, 1.13, 0.91, -1.07, -0.97, 1.19, -0.89], dtype=torch.float32)

Call = Callable[[list[Tensor]], Any]


def verified(native: Call, eager: Call, inputs: list[Tensor], graph: Graph) -> Any:
    """The native result. If it is not eager's, all is put back and UntraceableError is raised."""
    trial = _Trial(graph, inputs)
    expected = trial.run(eager)
    try:
        found = trial.run(native, against=expected)
    except Exception as error:  # whatever it is, eager did without it
        raise UntraceableError(f"native code raised {type(error).__name__}: {error}") from None
    if found.kinds != expected.kinds:
        raise UntraceableError("it gives other results than when it was traced")
    allowed, diverges = trial.allowance(expected), expected.has_nan and found.has_nan
    noise = torch.Generator().manual_seed(0)
    for _ in range(_NUDGED_RUNS):
        if (found.distances <= allowed).all() or diverges:  # which stops the run
            return native(inputs)
        spread = trial.run(eager, noise, against=expected).distances
        allowed = torch.fmax(allowed, _MARGIN * spread)
    raise UntraceableError("native code gave other numbers than torch from the same state")


class _Outcome:
    """It keeps either its tensors or their distances from another's: the state may be large."""

    def __init__(self, result: Any, changes: Iterable[Tensor], against: "_Outcome | None") -> None:
        outputs: list[Tensor] = []
        collect_tensors((result,), outputs, [])
        self.kinds = [(tensor.shape, tensor.dtype) for tensor in outputs]
        self.has_nan = any(tensor.isnan().any() for tensor in outputs)
        tensors = chain((tensor.detach().clone() for tensor in outputs), changes)
        if against is None:
            self.tensors = list(tensors)
        elif against.kinds == self.kinds:
            pairs = zip(tensors, against.tensors, strict=True)
            self.distances = torch.tensor(list(starmap(_distance, pairs)), dtype=torch.float64)
        else:
            self.distances = torch.zeros(len(against.tensors), dtype=torch.float64)


class _Trial:
    """Each run leaves the kernel's state and its generators as it found them."""

    def __init__(self, graph: Graph, inputs: list[Tensor]) -> None:
        self.inputs, self.generators = inputs, graph.generators
        self.state = [torch.empty(0, dtype=dtype).set_(storage) for storage, dtype in graph.state]
        self.before = [tensor.clone() for tensor in self.state]
        self.generator_states = [generator.get_state() for generator in self.generators]
        self.streams = {draw.stream: draw.stream.state_dict() for draw in graph.draws}

    def run(
        self, call: Call, noise: torch.Generator | None = None, against: _Outcome | None = None
    ) -> _Outcome:
        start = [_nudged(tensor, noise) for tensor in self.before]
        try:
            self._set(start)
            inputs = [_nudged(tensor, noise) for tensor in self.inputs]
            with nullcontext() if noise is None else _RoundingOtherwise(noise):
                result = call(inputs)
            draws = [generator.get_state() for generator in self.generators]
            draws += [torch.tensor(stream.generator.integers(2**31)) for stream in self.streams]
            return _Outcome(result, chain(map(_change, self.state, start), draws), against)
        finally:
            self._set(self.before)

    def allowance(self, expected: _Outcome) -> Tensor:
        sizes = _norms(expected.tensors)
        values = torch.zeros_like(sizes)
        held = slice(len(expected.kinds), len(expected.kinds) + len(self.before))
        values[held] = _norms(self.before)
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


def _change(now: Tensor, then: Tensor) -> Tensor:
    """That of a large tensor is mixed down, which keeps its norm and drops no element."""
    if now.dtype != torch.float32 or len(now) < _LARGE:
        return _numbers(now) - _numbers(then)
    pieces = zip(now.split(_NUMBERS_AT_ONCE), then.split(_NUMBERS_AT_ONCE), strict=True)
    padded = (functional.pad(new - old, (0, -len(new) % len(_MIXING))) for new, old in pieces)
    return torch.cat([piece.view(-1, len(_MIXING)) @ _MIXING for piece in padded])


def _numbers(tensor: Tensor) -> Tensor:
    """Real and finite, with what is not finite far from all else."""
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.double().nan_to_num(1e100, 2e100, -2e100)


def _in_pieces(tensor: Tensor) -> Iterable[Tensor]:
    return map(_numbers, tensor.flatten().split(_NUMBERS_AT_ONCE))


def _norms(tensors: list[Tensor]) -> Tensor:
    sizes = [
        math.hypot(
            *(piece.masked_fill(piece.abs() >= 1e100, 0).norm() for piece in _in_pieces(tensor))
        )
        for tensor in tensors
    ]
    return torch.tensor(sizes, dtype=torch.float64)


def _distance(one: Tensor, other: Tensor) -> float:
    return math.hypot(
        *(piece.norm() for piece in map(torch.sub, _in_pieces(one), _in_pieces(other)))
    )
