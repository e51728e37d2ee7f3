"""From traced operations to statements. What is not lowered here is left to torch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from rl_runner.native.elementwise import lower_elementwise
from rl_runner.native.graph import Call, Graph, View
from rl_runner.native.products import lower_product
from rl_runner.native.statements import (
    C_TYPES,
    Statement,
    TorchStatement,
    assign,
    loop,
    reduce,
)

Statements = list[Statement] | None
_LOWERINGS: dict[str, Callable[..., Statements]] = {}
_MEAN, _SUM = 1, 2  # torch's codes for a loss's reduction


def lower(graph: Graph) -> Iterator[Statement | TorchStatement]:
    done: set[Call | None] = set()
    for position, call in enumerate(graph.calls):
        if call not in done:
            statements, absorbed = lower_product(graph, position) or (_lower_call(call), None)
            done.add(absorbed)
            yield from [TorchStatement(call)] if statements is None else statements


def _lower_call(call: Call) -> Statements:
    views = [view for view in [*call.views(), *call.results] if view]
    if "out" in call.arguments or any(v.dtype not in C_TYPES or v.size == 0 for v in views):
        return None
    # Pointers are `restrict`, so what is written must not be read through another view.
    if any(v.memory is out.memory and v != out for out in call.results if out for v in views):
        return None
    if call.name in _LOWERINGS:
        return _LOWERINGS[call.name](call.name, *call.results, **_renamed(call.arguments))
    return lower_elementwise(call)


def _renamed(arguments: dict[str, Any]) -> dict[str, Any]:
    return {"x" if name == "self" else name: value for name, value in arguments.items()}


def _lowers(*names: str) -> Callable[[Callable[..., Statements]], Callable[..., Statements]]:
    """The function gets the operation's name, its results, and its arguments by keyword."""

    def register(function: Callable[..., Statements]) -> Callable[..., Statements]:
        _LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def _axes(x: View, dim: int | list[int] | None) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(axis % len(x.shape) for axis in dims) if x.shape else []


def _keeping(out: View, x: View, axes: list[int]) -> View:
    """A reduction's result, with the reduced axes there at length 1."""
    return out if len(out.shape) == len(x.shape) else out.with_new_axes(axes)


def _temporary_over(x: View, axes: list[int]) -> View:
    shape = [1 if axis in axes else side for axis, side in enumerate(x.shape)]
    return View.contiguous("temporary", shape, x.dtype)


def _mean(out: View, x: View) -> list[Statement]:
    total = reduce(out, "0", "{0} + {1}", x)
    return [*total, assign(out, f"{{0}} / {x.size // out.size}", out)]


def _extreme(name: str, out: View, x: View) -> list[Statement]:
    first = replace(x, shape=out.shape)
    choose = "larger" if "max" in name else "smaller"
    return [assign(out, "{0}", first), reduce(out, "0", choose + "({0}, {1})", x)[1]]


@_lowers("sum", "mean", "amax", "amin")
def _reduction(name: str, out: View, x: View, dim: Any = None, **_: Any) -> Statements:
    out = _keeping(out, x, _axes(x, dim))
    if name == "sum":
        return reduce(out, "0", "{0} + {1}", x)
    return _mean(out, x) if name == "mean" else _extreme(name, out, x)


@_lowers("argmax", "argmin", "max", "min")
def _position_of_extreme(
    name: str, *results: View, x: View, dim: Any = None, **_: Any
) -> Statements:
    if dim is None or not x.shape:
        return None
    (axis,) = axes = _axes(x, dim)
    extreme = _keeping(results[0], x, axes) if len(results) == 2 else _temporary_over(x, axes)
    positions = _keeping(results[-1], x, axes)
    # From the last to the first, so that the first of equals stays. A NaN counts as extreme.
    search = (
        f"for (long k = {x.shape[axis] - 1}; k >= 0; k--) {{{{ "
        f"auto value = (&{{1}})[k * {x.strides[axis]}]; "
        "if (value == {2} || value != value) {0} = k; }}"
    )
    found = loop(positions.shape, search, positions, x.narrow(axis, 0, 1), extreme)
    return [*_extreme(name, extreme, x), found]


@_lowers("std", "var")
def _spread(name: str, out: View, x: View, dim: Any = None, **rest: Any) -> Statements:
    if "correction" not in rest:
        return None
    axes, correction = _axes(x, dim), rest["correction"]
    out, mean = _keeping(out, x, axes), _temporary_over(x, axes)
    freedom = max(x.size // out.size - (1 if correction is None else correction), 0)
    return [
        *_mean(mean, x),
        *reduce(out, "0", "{0} + ({1} - {2}) * ({1} - {2})", x, mean),
        assign(out, "root({0} / {1})" if name == "std" else "{0} / {1}", out, freedom),
    ]


@_lowers("_softmax")
def _softmax(name: str, out: View, x: View, dim: int, **_: Any) -> Statements:
    largest, total = (_temporary_over(x, _axes(x, dim)) for _ in range(2))
    return [
        *_extreme("max", largest, x),
        assign(out, "exponential({0} - {1})", x, largest),
        *reduce(total, "0", "{0} + {1}", out),
        assign(out, "{0} / {1}", out, total),
    ]


@_lowers("_log_softmax")
def _log_softmax(name: str, out: View, x: View, dim: int, **_: Any) -> Statements:
    largest, total = (_temporary_over(x, _axes(x, dim)) for _ in range(2))
    return [
        *_extreme("max", largest, x),
        assign(out, "{0} - {1}", x, largest),
        *reduce(total, "0", "{0} + exponential({1})", out),
        assign(total, "logarithm({0})", total),
        assign(out, "{0} - {1}", out, total),
    ]


@_lowers("_log_softmax_backward_data")
def _log_softmax_backward(
    name: str, out: View, grad_output: View, output: View, dim: int, **_: Any
) -> Statements:
    total = _temporary_over(output, _axes(output, dim))
    return [
        *reduce(total, "0", "{0} + {1}", grad_output),
        assign(out, "{0} - exponential({1}) * {2}", grad_output, output, total),
    ]


@_lowers("mse_loss", "huber_loss")
def _loss(name: str, out: View, x: View, target: View, reduction: int, **rest: Any) -> Statements:
    if x.shape != target.shape:
        return None
    each = View.contiguous("temporary", x.shape, out.dtype) if reduction in (_MEAN, _SUM) else out
    if name == "mse_loss":
        losses = assign(each, "({0} - {1}) * ({0} - {1})", x, target)
    else:
        losses = assign(each, "huber({0} - {1}, {2})", x, target, rest["delta"])
    if each is out:
        return [losses]
    return [losses, *(_reduction("mean" if reduction == _MEAN else "sum", out, each) or [])]


@_lowers("mse_loss_backward", "huber_loss_backward")
def _loss_backward(
    name: str, out: View, grad_output: View, x: View, target: View, reduction: int, **rest: Any
) -> Statements:
    share = 1 / x.size if reduction == _MEAN else 1.0
    if name == "mse_loss_backward":
        return [assign(out, "({0} - {1}) * {2} * {3}", x, target, 2 * share, grad_output)]
    slope = "smaller(larger({0} - {1}, -{4}), {4})"
    return [assign(out, slope + " * {2} * {3}", x, target, share, grad_output, rest["delta"])]


@_lowers("cat", "stack")
def _join(name: str, out: View, tensors: list[View], dim: int) -> Statements:
    (axis,), start, statements = _axes(out, dim), 0, []
    for part in tensors:
        part = part.with_new_axes([axis]) if name == "stack" else part
        statements.append(assign(out.narrow(axis, start, part.shape[axis]), "{0}", part))
        start += part.shape[axis]
    return statements


def _indexed(x: View, axis: int, shape: tuple[int, ...], place: int) -> tuple[View, str]:
    """`x` at position 0 of `axis`, and the element that operand 2 picks along that axis."""
    first = replace(x, shape=(*shape[:axis], 1, *shape[axis + 1 :]))
    return first, f"(&{{{place}}})[checked({{2}}, {x.shape[axis]}) * {x.strides[axis]}]"


@_lowers("gather", "index_select")
def _gather(name: str, out: View, x: View, dim: int, index: View, **_: Any) -> Statements:
    if not (x.shape and index.shape):
        return None
    (axis,) = _axes(x, dim)
    if name == "index_select":
        index = index.with_new_axes([other for other in range(len(x.shape)) if other != axis])
    first, element = _indexed(x, axis, out.shape, 1)
    return [loop(out.shape, f"{{0}} = {element};", out, first, index)]


@_lowers("scatter", "scatter_add")
def _scatter(name: str, out: View, x: View, dim: int, index: View, **rest: Any) -> Statements:
    if set(rest) != {"src"} or not (x.shape and index.shape and rest["src"].shape):
        return None
    first, element = _indexed(out, _axes(x, dim)[0], index.shape, 0)
    line = f"{element} {'+=' if name == 'scatter_add' else '='} {{1}};"
    source = replace(rest["src"], shape=index.shape)
    return [assign(out, "{0}", x), loop(index.shape, line, first, source, index)]


@_lowers("dot")
def _dot(name: str, out: View, x: View, tensor: View) -> Statements:
    if out.dtype != torch.float32 or {x.strides, tensor.strides} != {(1,)}:
        return None
    return [Statement(f"*p0 = dot<{x.size}>(p1, p2);", [out, x, tensor], [out.memory])]


@_lowers("_fused_adam")
def _adam(name: str, *results: Any, x: list[View], lr: Any, **given: Any) -> Statements:
    unusual = ("weight_decay", "amsgrad", "maximize", "grad_scale", "found_inf")
    steps, *other_steps = dict.fromkeys(given["state_steps"])
    beta1, beta2 = given["beta1"], given["beta2"]
    if any(results) or other_steps or 0 in (beta1, beta2) or any(map(given.get, unusual)):
        return None
    step_size, correction = (View.contiguous("temporary", (), x[0].dtype) for _ in range(2))
    line = (
        f"using T = {C_TYPES[x[0].dtype]}; "
        "{1} += ({3} - {1}) * T({4}); {2} = {2} * T({5}) + T({6}) * {3} * {3}; "
        "{0} -= {7} * {1} / (root({2}) * {8} + T({9}));"
    )
    numbers = (1 - beta1, beta2, 1 - beta2, step_size, correction, given["eps"])
    tensors = zip(x, given["exp_avgs"], given["exp_avg_sqs"], given["grads"], strict=True)
    decayed, wide = "(1 - __builtin_exp({0} * {1}))", torch.float64
    return [
        assign(step_size, "{2} / " + decayed, math.log(beta1), steps, lr, dtype=wide),
        assign(correction, "1 / root" + decayed, math.log(beta2), steps, dtype=wide),
        *(loop(four[0].shape, line, *four, *numbers, written=3) for four in tensors),
    ]
