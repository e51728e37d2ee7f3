"""Lowerings of what moves elements: joining, slicing, and picking by index."""

from dataclasses import replace
from typing import Any

import torch

from rl_runner.native.lower.rules import Statements, axes_of, lowers
from rl_runner.native.lower.statements import Piece, Statement, assign, loop
from rl_runner.native.trace.graph import View

_LONG_ROW = 8


@lowers("cat", "stack")
def _join(name: str, out: View, tensors: list[View], dim: int) -> Statements:
    (axis,), start, statements = axes_of(out, dim), 0, []
    for part in tensors:
        part = part.with_new_axes([axis]) if name == "stack" else part
        copy = assign(out.narrow(axis, start, part.shape[axis]), "{0}", part)
        statements.append(Piece(copy.body, copy.operands, copy.writes))
        start += part.shape[axis]
    return statements


def _indexed(x: View, axis: int, shape: tuple[int, ...], place: int) -> tuple[View, str]:
    """`x` at position 0 of `axis`, and the element that operand 2 picks along that axis."""
    first = replace(x, shape=(*shape[:axis], 1, *shape[axis + 1 :]))
    return first, f"(&{{{place}}})[checked({{2}}, {x.shape[axis]}) * {x.strides[axis]}]"


def _has_long_rows(view: View) -> bool:
    row = replace(view, shape=view.shape[1:], strides=view.strides[1:])
    return row.size >= _LONG_ROW and row.is_in_order


@lowers("gather", "index_select")
def _gather(name: str, out: View, x: View, dim: int, index: View, **_: Any) -> Statements:
    if not (x.shape and index.shape):
        return None
    (axis,) = axes_of(x, dim)
    if name == "index_select" and axis == 0 and _has_long_rows(x) and _has_long_rows(out):
        start = f"&{{1}} + checked({{2}}, {x.shape[0]}) * {x.strides[0]}"
        length = out.size // index.size
        line = f"__builtin_memcpy(&{{0}}, {start}, {length * x.dtype.itemsize});"
        plain = f"for (long k = 0; k < {length}; k++) (&{{0}})[k] = ({start})[k];"
        rows = replace(out, shape=index.shape, strides=out.strides[:1])
        return [loop(index.shape, line, rows, replace(x, shape=(), strides=()), index, plain=plain)]
    if name == "index_select":
        index = index.with_new_axes([other for other in range(len(x.shape)) if other != axis])
    first, element = _indexed(x, axis, out.shape, 1)
    return [loop(out.shape, f"{{0}} = {element};", out, first, index)]


@lowers("scatter", "scatter_add")
def _scatter(name: str, out: View, x: View, dim: int, index: View, **rest: Any) -> Statements:
    if set(rest) != {"src"} or not (x.shape and index.shape and rest["src"].shape):
        return None
    first, element = _indexed(out, axes_of(x, dim)[0], index.shape, 0)
    line = f"{element} {'+=' if name == 'scatter_add' else '='} {{1}};"
    source = replace(rest["src"], shape=index.shape)
    return [assign(out, "{0}", x), loop(index.shape, line, first, source, index)]


@lowers("select_backward", "slice_backward")
def _among_zeros(name: str, out: View, grad_output: View, dim: int, **place: Any) -> Statements:
    (axis,) = axes_of(out, dim)
    if name == "select_backward":
        chosen = out.narrow(axis, place["index"] % out.shape[axis], 1)
        return [assign(out, "0"), assign(chosen, "{0}", grad_output.with_new_axes([axis]))]
    taken = range(out.shape[axis])[place["start"] : place["end"] : place["step"]]
    chosen = out.narrow(axis, taken.start, len(taken))
    strides = tuple(s * taken.step if n == axis else s for n, s in enumerate(chosen.strides))
    return [assign(out, "0"), assign(replace(chosen, strides=strides), "{0}", grad_output)]


def _picked(x: View, indices: list[View | None], place: int) -> tuple[View, list[View], str] | None:
    """For `x[indices]`: its first elements, the indices, and the element that they lead to.

    The first two are in the result's shape. The indices are the operands from 2 on.
    """
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, last = min(given), max(given)
    if last - first >= len(given) or any(index.dtype != torch.int64 for index in given.values()):
        return None
    middle = tuple(
        torch.broadcast_tensors(*(torch.empty(i.shape) for i in given.values()))[0].shape
    )
    after = x.shape[last + 1 :]
    shape = (*x.shape[:first], *middle, *after)
    start = replace(
        x, shape=shape, strides=(*x.strides[:first], *[0] * len(middle), *x.strides[last + 1 :])
    )
    spread = [
        index.with_new_axes(range(len(index.shape), len(index.shape) + len(after)))
        for index in given.values()
    ]
    steps = (f"wrapped({{{n}}}, {x.shape[a]}) * {x.strides[a]}" for n, a in enumerate(given, 2))
    return start, spread, f"(&{{{place}}})[{' + '.join(steps)}]"


@lowers("index")
def _index(name: str, out: View, x: View, indices: list[View | None]) -> Statements:
    if (picked := _picked(x, indices, 1)) is None:
        return None
    start, spread, element = picked
    return [loop(out.shape, f"{{0}} = {element};", out, start, *spread)]


@lowers("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(
    name: str, out: View, x: View, indices: list[View | None], values: View, **rest: Any
) -> Statements:
    picked = _picked(out, indices, 0)
    if picked is None or len(values.shape) > len(picked[0].shape) or values.memory is out.memory:
        return None
    start, spread, element = picked
    line = f"{element} {'+=' if rest['accumulate'] else '='} {{1}};"
    return [assign(out, "{0}", x), loop(start.shape, line, start, values, *spread)]


@lowers("embedding")
def _embedding(name: str, out: View, weight: View, indices: View, **_: Any) -> Statements:
    rows = replace(weight, shape=weight.shape[1:], strides=weight.strides[1:])
    line = f"{{0}} = (&{{1}})[checked({{2}}, {weight.shape[0]}) * {weight.strides[0]}];"
    return [loop(out.shape, line, out, rows, indices.with_new_axes([len(indices.shape)]))]


@lowers("arange")
def _arange(name: str, out: View, start: float = 0, step: float = 1, **_: Any) -> Statements:
    return [counting(out, start, step)]


def counting(out: View, start: float = 0, step: float = 1) -> Statement:
    body = f"for (long i = 0; i < {out.size}; i++) p0[i] = p1 + i * p2;"
    return Statement(body, [out, start, step], [out.memory])
