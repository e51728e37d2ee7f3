"""The C++ statements that operations are lowered to: loop nests over views, and calls."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from rl_runner.native.graph import Call, Memory, View

C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "long long",
    torch.int32: "int",
    torch.int16: "short",
    torch.int8: "signed char",
    torch.uint8: "unsigned char",
    torch.bool: "bool",
}

Operand = View | float
"""A number is passed at run time, so runs that differ only in settings share their code."""


@dataclass
class Statement:
    """`body` names its operands p0, p1, ...: views as pointers, numbers as doubles."""

    body: str
    operands: list[Operand]
    writes: list[Memory]

    def memories(self) -> list[Memory]:
        return [operand.memory for operand in self.operands if isinstance(operand, View)]


@dataclass
class TorchStatement:
    """An operation with no lowering. torch runs it, on the same memory."""

    call: Call

    def memories(self) -> list[Memory]:
        return [view.memory for view in [*self.call.views(), *self.call.results] if view]


def loop(shape: Sequence[int], line: str, *operands: Operand, written: int = 1) -> Statement:
    """`line` at each index of `shape`, with {0}, {1}, ... the broadcast operands' elements.

    The first `written` operands are written to. One that is broadcast accumulates.
    """
    spread = [o.broadcast_to(shape) if isinstance(o, View) else o for o in operands]
    distinct: list[Operand] = []
    places = []
    for operand in spread:
        # One pointer for a view that is both read and written, as `restrict` demands.
        if not (isinstance(operand, View) and operand in distinct):
            distinct.append(operand)
            places.append(len(distinct) - 1)
        else:
            places.append(distinct.index(operand))
    axes = _loop_axes(shape, distinct)
    elements = []
    for place, operand in enumerate(distinct):
        terms = [f"i{n} * {steps[place]}" for n, (_, steps) in enumerate(axes) if steps[place]]
        is_view = isinstance(operand, View)
        elements.append(f"p{place}[{' + '.join(terms) or 0}]" if is_view else f"p{place}")
    loops = "".join(
        f"for (long i{n} = 0; i{n} < {side}; i{n}++) " for n, (side, _) in enumerate(axes)
    )
    body = loops + "{ " + line.format(*(elements[place] for place in places)) + " }"
    return Statement(body, distinct, [o.memory for o in spread[:written] if isinstance(o, View)])


def _loop_axes(shape: Sequence[int], operands: list[Operand]) -> list[tuple[int, list[int]]]:
    """Each loop's length and every operand's step in it: in memory's order, merged if possible."""
    axes = [
        (side, [operand.strides[axis] if isinstance(operand, View) else 0 for operand in operands])
        for axis, side in enumerate(shape)
        if side != 1
    ]
    axes.sort(key=lambda axis: -max(axis[1]))
    merged: list[tuple[int, list[int]]] = []
    for side, steps in axes:
        if merged and merged[-1][1] == [step * side for step in steps]:
            side *= merged.pop()[0]
        merged.append((side, steps))
    return merged


def assign(
    out: View, expression: str, *operands: Operand, dtype: torch.dtype | None = None
) -> Statement:
    """`out = expression`, computed in `dtype` (out's by default), which it may name as T."""
    kind = C_TYPES[dtype or out.dtype]
    value = expression.format(*(f"T({{{index + 1}}})" for index in range(len(operands))))
    return loop(out.shape, f"using T = {kind}; {{0}} = {value};", out, *operands)


def reduce(out: View, start: str, step: str, *operands: View) -> list[Statement]:
    """Fold the operands over the axes where `out` has length 1. In `step`, {0} is the total."""
    value = step.format("{0}", *(f"T({{{index + 1}}})" for index in range(len(operands))))
    line = f"using T = {C_TYPES[out.dtype]}; {{0}} = {value};"
    return [assign(out, start), loop(operands[0].shape, line, out, *operands)]
