"""Matrix products, with the bias and a ReLU or an activation's gradient folded in."""

import math
from collections import defaultdict
from typing import NamedTuple

import torch

from rl_runner.native.lower.statements import Statement
from rl_runner.native.trace.graph import Call, Graph, Memory, View

_FACTORS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
}
_GRADIENTS = {"threshold_backward": ("MASK", "self"), "tanh_backward": ("SLOPE", "output")}
_NARROW = 8  # fewer columns than this cannot fill a vector
_MOST_PLAIN_SUMS = 8  # they wait for no other, and fit any processor's registers

Axis = list[tuple[int, int]]
"""The lengths and strides of some of a tensor's axes, which count as one. The last runs fastest."""


class Matrices(NamedTuple):
    """A stack of them, in a view's memory."""

    view: View
    layers: Axis
    rows: Axis
    columns: Axis

    @classmethod
    def of(cls, view: View, rows: int = 1, columns: int = 1) -> "Matrices":
        """So many of the view's last axes make the rows and the columns."""
        axes, first = list(zip(view.shape, view.strides, strict=True)), -rows - columns
        return cls(view, *map(_merged, (axes[:first], axes[first:-columns], axes[-columns:])))

    def transposed(self) -> "Matrices":
        return self._replace(rows=self.columns, columns=self.rows)

    def layout(self) -> str:
        return f"Layout<{_axis_type(self.rows)}, {_axis_type(self.columns)}>"


def _merged(axes: Axis) -> Axis:
    merged: Axis = []
    for side, step in [axis for axis in axes if axis[0] != 1] or axes[-1:] or [(1, 0)]:
        if merged and merged[-1][1] == side * step:
            side *= merged.pop()[0]
        merged.append((side, step))
    return merged


def _axis_type(axes: Axis) -> str:
    *outer, (side, step) = axes
    return f"Axis<{step}, {side}, {_axis_type(outer)}>" if outer else f"Axis<{step}>"


def _length(axes: Axis) -> int:
    return math.prod(side for side, _ in axes)


def _place(*indices: tuple[str, Axis]) -> str:
    """The expression for an element's place, from its index along each axis."""
    terms = []
    for index, axes in indices:
        for position, (side, step) in enumerate(axes):
            inner = _length(axes[position + 1 :])
            term = index + f" / {inner}" * (inner > 1) + f" % {side}" * (position > 0)
            terms += [f"{term} * {step}"] if side > 1 and step else []
    return " + ".join(terms) or "0"


def _in_plain_loops(start: str, finish: str, *matrices: Matrices) -> str:
    """What `Products.statement` does, for a few neighbouring columns at a time."""
    out, left, *_ = matrices
    layers, rows, columns = map(_length, (out.layers, out.rows, out.columns))
    width = max(count for count in range(1, _MOST_PLAIN_SUMS + 1) if columns % count == 0)

    def element(operand: int, row: str, column: str) -> str:
        _, *axes = matrices[operand]
        return f"p{operand}[{_place(*zip(('layer', row, column), axes, strict=True))}]"

    sums = {f"sum{n}": f"(column + {n})" if n else "column" for n in range(width)}
    terms, stores = [], []
    for name, column in sums.items():
        terms.append(f"{name} += factor * {element(2, 'k', column)};")
        other = element(3, "row", column)
        total = f"{name} + {other}" if start == "BIAS" else name
        finished = {
            "PLAIN": total,
            "RELU": f"larger({total}, 0)",
            "MASK": f"{other} <= 0 ? 0 : {total}",
            "SLOPE": f"{total} * (1 - {other} * {other})",
        }[finish]
        stores.append(f"{element(0, 'row', column)} {'+=' if start == 'KEPT' else '='} {finished};")
    outer = {"layer": layers, "row": rows}
    return (
        "using T = float; "
        + "".join(f"for (long {i} = 0; {i} < {n}; {i}++) " for i, n in outer.items() if n > 1)
        + f"for (long column = 0; column < {columns}; column += {width}) {{ "
        f"float {', '.join(f'{name} = 0' for name in sums)}; "
        f"for (long k = 0; k < {_length(left.columns)}; k++) {{ "
        f"float factor = {element(1, 'row', 'k')}; {' '.join(terms)} }} {' '.join(stores)} }}"
    )


class Products:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.absorbed: set[Call] = set()
        """The later calls that the products so far do as well."""
        self._scratch = Memory("temporary", 0)  # one for all, of which little leaves the cache
        self._readers: dict[Memory, list[int]] = defaultdict(list)
        for position, call in enumerate(graph.calls):
            for memory in {view.memory for view in call.views()}:
                self._readers[memory].append(position)

    def lower(self, position: int) -> list[Statement] | None:
        call = self.graph.calls[position]
        arguments, out = call.arguments, call.results[0] if call.results else None
        if call.name not in _FACTORS or out is None or out.dtype != torch.float32:
            return None
        left, right = (arguments[name] for name in _FACTORS[call.name])
        is_plain = (
            arguments.get("alpha", 1) == arguments.get("beta", 1) == 1 and "out" not in arguments
        )
        if not is_plain or call.is_in_place or call.is_exact or 0 in (left.size, right.size):
            return None

        bias = arguments["self"] if "beta" in arguments else None
        out, finish, extra = self.absorb_activation(position, out, may_mask=bias is None)
        extra = (bias or extra or out).broadcast_to(out.shape)
        factors = [Matrices.of(view) for view in (out, left, right, extra)]
        if out.shape[-1] < _NARROW <= out.shape[-2] and left.strides[-2] == 1:
            factors = [Matrices.of(view).transposed() for view in (out, right, left, extra)]
        return [self.statement("ZERO" if bias is None else "BIAS", finish, *factors)]

    def statement(self, start: str, finish: str, *matrices: Matrices) -> Statement:
        """As products.hpp has it. The axes of the right factor and of `extra` are even."""
        out, left, _right, _extra = matrices
        layers, *sizes = map(_length, (out.layers, out.rows, out.columns, left.columns))
        stack = ", ".join(map(str, [layers, *(each.layers[0][1] for each in matrices)]))
        layouts = [each.layout() for each in matrices]
        arguments = ", ".join(map(str, [*sizes, start, finish, *layouts]))
        rows, _, depth = sizes
        is_turned = left.rows == [(rows, 1)] and len(left.columns) == 1
        size = layers * rows * depth if is_turned else 1  # for a copy, by rows
        self._scratch.nbytes = max(self._scratch.nbytes, 4 * size)
        scratch = View(self._scratch, torch.float32, (size,), (1,))
        views = [each.view for each in matrices]
        body = f"Stack<{stack}, Product<{arguments}>>::run(p0, p1, p2, p3, p4);"
        plain = _in_plain_loops(start, finish, *matrices)
        return Statement(body, [*views, scratch], [out.view.memory], plain=plain)

    def absorb_activation(
        self, position: int, out: View, may_mask: bool
    ) -> tuple[View, str, View | None]:
        """Where the product then goes, how it is finished, and the activations that that takes."""
        if (absorbed := self._activation_of(position, out, may_mask)) is None:
            return out, "PLAIN", None
        self.absorbed.add(absorbed)
        finish, activations = _GRADIENTS.get(absorbed.name, ("RELU", ""))
        return absorbed.results[0] or out, finish, absorbed.arguments.get(activations)

    def _activation_of(self, position: int, out: View, may_mask: bool) -> Call | None:
        """The ReLU, or activation's gradient, that alone reads `out` and can be done at once."""
        graph, places = self.graph, self._readers[out.memory]
        readers = [graph.calls[place] for place in places]
        if not readers or (result := readers[0].results[0] if readers[0].results else None) is None:
            return None
        first = readers[0]
        if first.name == "relu" and first.arguments["self"] == result == out:
            return first  # in place
        is_returned = any(view.memory is out.memory for view in graph.outputs)
        is_gradient = first.name in _GRADIENTS and first.arguments.get("threshold", 0) == 0
        if not (may_mask and is_gradient) or len(readers) > 1 or is_returned:
            return None
        if first.is_in_place:  # its result may be in use until then
            return None
        mask = first.arguments[_GRADIENTS[first.name][1]]
        mask_is_ready = not any(
            call.is_in_place or mask.memory in [v.memory for v in call.results if v]
            for call in graph.calls[position + 1 : places[0]]
        )
        fits = first.arguments["grad_output"] == out and mask.memory is not out.memory
        fits = fits and result.shape == out.shape and result.dtype == mask.dtype == out.dtype
        return first if mask_is_ready and fits else None
