"""The C++ statements that operations are lowered to: assignments, loop nests and calls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from rl_runner.native.trace.graph import Call, Memory, View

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
_PARTIAL_TOTALS = 16
_MOST_UNROLLED = 4
_MOST_TERMS_IN_A_FLOAT = 4096  # a total that has grown further drops too much of each
_ELEMENTS_IN_A_PART = 2048
_CYCLES_FOR_TWO_THREADS = 48_000  # twice the least share of calls.hpp

Operand = View | float
"""A number is passed at run time, so runs that differ only in settings share their code."""


@dataclass(eq=False)
class Statement:
    """`body` names its operands p0, p1, ...: views as pointers, numbers as doubles."""

    body: str
    operands: list[Operand]
    writes: list[Memory]
    parts: int = 1
    """If there are several, `body` does those from `first` to `last`, and threads may share it."""
    cycles: int = 0
    """About how long all its parts take."""
    condition: View | None = None
    """It is skipped unless this is true."""
    plain: str | None = None
    """The same work in ordinary loops, for C, where `body` leans on a template of C++."""

    def memories(self) -> list[Memory]:
        return [item.memory for item in (*self.operands, self.condition) if isinstance(item, View)]


class Assignment(Statement):
    """Works on each element alone, so it can share a loop. `body` writes {0} from {1}, {2}, ..."""


class Piece(Assignment):
    """Copies its second operand into a part of a new tensor, which nothing else has written."""


@dataclass(eq=False)
class TorchStatement:
    """An operation with no lowering. torch runs it, on the same memory."""

    call: Call

    def memories(self) -> list[Memory]:
        views = [*self.call.views(), *self.call.results, self.call.condition]
        return [view.memory for view in views if view]

    @property
    def writes(self) -> list[Memory]:
        return self.memories()  # batch norm writes its statistics without declaring so


def assign(
    out: View, expression: str, *operands: Operand, dtype: torch.dtype | None = None
) -> Assignment:
    """`out = expression`, computed in `dtype` (out's by default), which it may name as T."""
    line = f"using T = {C_TYPES[dtype or out.dtype]}; {{0}} = {_of_elements(expression, operands)};"
    spread = [o.broadcast_to(out.shape).squeezed() if isinstance(o, View) else o for o in operands]
    return Assignment(line, [out.squeezed(), *spread], [out.memory])


def as_one_row(
    body: str, out: View, x: View, *numbers: float, plain: str | None = None
) -> list[Statement]:
    """`body` fills p0 from p1, which hold all of `out` and `x` without gaps and in out's dtype."""
    row, result = (View.contiguous("temporary", out.shape, out.dtype) for _ in range(2))
    whole = Statement(body, [result, row, *numbers], [result.memory], plain=plain)
    return [assign(row, "{0}", x), whole, assign(out, "{0}", result)]


def loop(
    shape: Sequence[int], line: str, *operands: Operand, written: int = 1, plain: str | None = None
) -> Statement:
    """`line` at each index of `shape`, with {0}, {1}, ... the broadcast operands' elements.

    The first `written` operands are written to. One that is broadcast accumulates.
    """
    nest = _Nest(shape, operands, written)

    def nested(text: str) -> str:
        return f"{nest.loops(len(nest.axes))}{{ {text.format(*nest.elements)} }}"

    return nest.statement(nested(line), plain and nested(plain))


def fold(
    out: View, how: Literal["plus", "larger", "smaller"], term: str, *operands: View
) -> Statement:
    """Combine `out` with the terms, over the axes where it has length 1."""
    nest = _Nest(operands[0].shape, [out, *operands])
    total, value = nest.elements[0], _of_elements(term, operands).format(*nest.elements)
    kind, depth = f"using T = {C_TYPES[out.dtype]}; ", len(nest.axes)
    side, steps = nest.axes[-1] if nest.axes else (1, [0])
    plain = f"{kind}{nest.loops(depth)}{total} = {how}<T>({total}, {value});"
    if steps[0] or side < _PARTIAL_TOTALS:
        return nest.statement(plain)
    # A compiler may not reorder a sum, so it is written in an order that fills vectors.
    body = (
        f"{kind}{nest.loops(depth - 1, unrolls=False)}{total} = {how}<T>({total}, "
        f"folded<T, {how}<T>, {side}, {_PARTIAL_TOTALS}>("
        f"[&](long i{depth - 1}) {{ return {value}; }}));"
    )
    return nest.statement(body, plain)


def summed(out: View, term: str, *operands: View) -> list[Statement]:
    nest = _Nest(operands[0].shape, [out, *operands])
    axes = nest.axes[:-1] if nest.axes and nest.axes[-1][0] >= _PARTIAL_TOTALS else nest.axes
    one_by_one = math.prod(side for side, steps in axes if not steps[0])
    if out.dtype == torch.float32 and one_by_one > _MOST_TERMS_IN_A_FLOAT:
        wide = View.contiguous("temporary", out.shape, torch.float64)
        return [*summed(wide, term, *operands), assign(out, "{0}", wide)]
    return [assign(out, "0"), fold(out, "plus", term, *operands)]


def _of_elements(expression: str, operands: Sequence[Operand]) -> str:
    return expression.format(*(f"T({{{index + 1}}})" for index in range(len(operands))))


def _outermost_first(axis: tuple[int, list[int]]) -> int:
    """A few neighbours of the result go innermost, where they are written together."""
    side, steps = axis
    return 0 if side <= _MOST_UNROLLED and steps[0] == 1 else -max(steps)


class _Nest:
    """Loops over `shape`: in memory's order, and merged where that is possible."""

    def __init__(self, shape: Sequence[int], operands: Sequence[Operand], written: int = 1) -> None:
        self.operands: list[Operand] = []
        places = []
        for operand in (o.broadcast_to(shape) if isinstance(o, View) else o for o in operands):
            # One pointer for a view that is both read and written, as `restrict` demands.
            is_known = isinstance(operand, View) and operand in self.operands
            places.append(self.operands.index(operand) if is_known else len(self.operands))
            self.operands += [] if is_known else [operand]
        axes = [
            (side, [o.strides[axis] if isinstance(o, View) else 0 for o in self.operands])
            for axis, side in enumerate(shape)
            if side != 1
        ]
        self.axes: list[tuple[int, list[int]]] = []
        for side, steps in sorted(axes, key=_outermost_first):
            if self.axes and self.axes[-1][1] == [step * side for step in steps]:
                side *= self.axes.pop()[0]
            self.axes.append((side, steps))
        self.elements = [self._element(place) for place in places]
        self.writes = [o.memory for o in operands[:written] if isinstance(o, View)]
        size, self.parts = math.prod(shape), 1
        self.cycles = size * len(self.operands) // 4
        if self.cycles >= _CYCLES_FOR_TWO_THREADS and all(map(self._is_apart, places[:written])):
            self._in_a_part = -(-_ELEMENTS_IN_A_PART * self.axes[0][0] // size)
            self.parts = -(-self.axes[0][0] // self._in_a_part)

    def statement(self, body: str, plain: str | None = None) -> Statement:
        return Statement(body, self.operands, self.writes, self.parts, self.cycles, plain=plain)

    def loops(self, depth: int, unrolls: bool = True) -> str:
        heads = [
            f"for (long i{n} = 0; i{n} < {side}; i{n}++) "
            for n, (side, _) in enumerate(self.axes[:depth])
        ]
        if self.parts > 1:  # a part has the same code in any range, and so rounds the same
            start, side = f"part * {self._in_a_part}", self.axes[0][0]
            end = f"{start} + {self._in_a_part}"
            end = f"least({end}, {side})" if side % self._in_a_part else end
            heads[0] = (
                "ROLLED for (long part = first; part < last; part++) "
                f"for (long i0 = {start}; i0 < {end}; i0++) "
            )
        if unrolls and depth > 1 and self.axes[-1][0] <= _MOST_UNROLLED:
            heads[-1] = f"UNROLLED {heads[-1]}"  # so that the loop around it fills the vectors
        return "".join(heads)

    def _is_apart(self, place: int) -> bool:
        """Whether no two turns of the outermost loop come to the same element of this operand."""
        (_, outermost), *inner = self.axes
        return outermost[place] > sum((side - 1) * steps[place] for side, steps in inner)

    def _element(self, place: int) -> str:
        if not isinstance(self.operands[place], View):
            return f"p{place}"
        terms = [f"i{n} * {steps[place]}" for n, (_, steps) in enumerate(self.axes) if steps[place]]
        return f"p{place}[{' + '.join(terms) or 0}]"
