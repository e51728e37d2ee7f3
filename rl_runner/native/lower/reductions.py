"""Lowerings of what sums over axes, or compares along them."""

from dataclasses import replace
from typing import Any

import torch

from rl_runner.native.lower.rules import Statements, axes_of, lowers
from rl_runner.native.lower.statements import C_TYPES, Statement, assign, fold, loop, summed
from rl_runner.native.trace.graph import View

_MEAN, _SUM = 1, 2  # torch's codes for a loss's reduction
_LONGEST_SORTED = 256  # each pair is compared


def _keeping(out: View, x: View, axes: list[int]) -> View:
    """A reduction's result, with the reduced axes there at length 1."""
    return out if len(out.shape) == len(x.shape) else out.with_new_axes(axes)


def _temporary_over(x: View, axes: list[int]) -> View:
    shape = [1 if axis in axes else side for axis, side in enumerate(x.shape)]
    return View.contiguous("temporary", shape, x.dtype)


def _mean(out: View, x: View) -> list[Statement]:
    return [*summed(out, "{0}", x), assign(out, f"{{0}} / {x.size // out.size}", out)]


def _extreme(name: str, out: View, x: View) -> list[Statement]:
    first = replace(x, shape=out.shape)
    is_largest = "max" in name or name == "any"
    return [assign(out, "{0}", first), fold(out, "larger" if is_largest else "smaller", "{0}", x)]


@lowers("sum", "mean", "amax", "amin", "any", "all")
def _reduction(name: str, out: View, x: View, dim: Any = None, **_: Any) -> Statements:
    if name in ("any", "all") and (out.dtype != torch.bool or dim == []):
        return None
    out = _keeping(out, x, axes_of(x, dim))
    if name == "sum":
        return summed(out, "{0}", x)
    return _mean(out, x) if name == "mean" else _extreme(name, out, x)


@lowers("argmax", "argmin", "max", "min")
def _position_of_extreme(
    name: str, *results: View, x: View, dim: Any = None, **rest: Any
) -> Statements:
    if dim is None and name in ("max", "min") and not rest:
        return _reduction(f"a{name}", results[0], x)
    if dim is None or not x.shape:
        return None
    (axis,) = axes = axes_of(x, dim)
    extreme = _keeping(results[0], x, axes) if len(results) == 2 else _temporary_over(x, axes)
    positions = _keeping(results[-1], x, axes)
    # From the last to the first, so that the first of equals stays. A NaN counts as extreme.
    search = (
        f"long long found = 0; UNROLLED for (long k = {x.shape[axis] - 1}; k >= 0; k--) {{{{ "
        f"{C_TYPES[x.dtype]} value = (&{{1}})[k * {x.strides[axis]}]; "
        "found = (value == {2}) | (value != value) ? k : found; }} {0} = found;"
    )
    found = loop(positions.shape, search, positions, x.narrow(axis, 0, 1), extreme)
    return [*_extreme(name, extreme, x), found]


@lowers("std", "var", "std_mean", "var_mean")
def _spread(
    name: str, out: View, *means: View, x: View, dim: Any = None, **rest: Any
) -> Statements:
    if "correction" not in rest:
        return None
    axes, correction = axes_of(x, dim), rest["correction"]
    out = _keeping(out, x, axes)
    mean = _keeping(means[0], x, axes) if means else _temporary_over(x, axes)
    freedom = max(x.size // out.size - (1 if correction is None else correction), 0)
    return [
        *_mean(mean, x),
        *summed(out, "({0} - {1}) * ({0} - {1})", x, mean),
        assign(out, "root({0} / {1})" if "std" in name else "{0} / {1}", out, freedom),
    ]


@lowers("_softmax")
def _softmax(name: str, out: View, x: View, dim: int, **_: Any) -> Statements:
    largest, total = (_temporary_over(x, axes_of(x, dim)) for _ in range(2))
    return [
        *_extreme("max", largest, x),
        assign(out, "exponential({0} - {1})", x, largest),
        *summed(total, "{0}", out),
        assign(out, "{0} / {1}", out, total),
    ]


@lowers("_log_softmax")
def _log_softmax(name: str, out: View, x: View, dim: int, **_: Any) -> Statements:
    largest, total = (_temporary_over(x, axes_of(x, dim)) for _ in range(2))
    powers = _temporary_over(x, [])
    return [
        *_extreme("max", largest, x),
        assign(out, "{0} - {1}", x, largest),
        assign(powers, "exponential({0})", out),
        *summed(total, "{0}", powers),
        assign(total, "logarithm({0})", total),
        assign(out, "{0} - {1}", out, total),
    ]


@lowers("_softmax_backward_data")
def _softmax_backward(
    name: str, out: View, grad_output: View, output: View, dim: int, **_: Any
) -> Statements:
    total = _temporary_over(output, axes_of(output, dim))
    return [
        *summed(total, "{0} * {1}", grad_output, output),
        assign(out, "({0} - {2}) * {1}", grad_output, output, total),
    ]


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(
    name: str, out: View, grad_output: View, output: View, dim: int, **_: Any
) -> Statements:
    total = _temporary_over(output, axes_of(output, dim))
    return [
        *summed(total, "{0}", grad_output),
        assign(out, "{0} - exponential({1}) * {2}", grad_output, output, total),
    ]


@lowers("mse_loss", "huber_loss")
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


@lowers("mse_loss_backward", "huber_loss_backward")
def _loss_backward(
    name: str, out: View, grad_output: View, x: View, target: View, reduction: int, **rest: Any
) -> Statements:
    share = 1 / x.size if reduction == _MEAN else 1.0
    if name == "mse_loss_backward":
        return [assign(out, "({0} - {1}) * {2} * {3}", x, target, 2 * share, grad_output)]
    slope = "smaller(larger({0} - {1}, -{4}), {4})"
    return [assign(out, slope + " * {2} * {3}", x, target, share, grad_output, rest["delta"])]


@lowers("dot")
def _dot(name: str, out: View, x: View, tensor: View) -> Statements:
    if out.dtype != torch.float32 or {x.strides, tensor.strides} != {(1,)}:
        return None
    plain = f"p0[0] = 0; for (long i = 0; i < {x.size}; i++) p0[0] += p1[i] * p2[i];"
    return [Statement(f"*p0 = dot<{x.size}>(p1, p2);", [out, x, tensor], [out.memory], plain=plain)]


@lowers("cumsum")
def _running_sum(name: str, out: View, x: View, dim: int, **_: Any) -> Statements:
    if not x.shape or out == x:
        return None
    (axis,) = axes_of(x, dim)
    line = (
        f"{C_TYPES[out.dtype]} total = {{0}} = {{1}}; for (long k = 1; k < {x.shape[axis]}; k++) "
        f"(&{{0}})[k * {out.strides[axis]}] = total += (&{{1}})[k * {x.strides[axis]}];"
    )
    first = out.narrow(axis, 0, 1)
    return [loop(first.shape, line, first, x.narrow(axis, 0, 1))]


@lowers("sort")
def _sort(
    name: str, values: View, positions: View, x: View, dim: int, descending: bool, **_: Any
) -> Statements:
    if not x.shape or x.shape[dim] > _LONGEST_SORTED:
        return None
    (axis,), views = axes_of(x, dim), (values, positions, x)
    sizes = ", ".join(map(str, (x.shape[axis], int(descending), *(v.strides[axis] for v in views))))
    firsts = [view.narrow(axis, 0, 1) for view in views]
    line, kind = f"sort<{sizes}>(&{{0}}, &{{1}}, &{{2}});", C_TYPES[x.dtype]
    low, high = ("own", "other") if descending else ("other", "own")
    plain = (
        f"for (long k = 0; k < {x.shape[axis]}; k++) {{{{ long place = 0; "
        f"{kind} own = (&{{2}})[k * {x.strides[axis]}]; "
        f"for (long n = 0; n < {x.shape[axis]}; n++) {{{{ "
        f"{kind} other = (&{{2}})[n * {x.strides[axis]}]; "
        "bool is_equal = other == own || (other != other && own != own); "
        f"place += is_equal ? n < k : {low} < {high} || {high} != {high}; }}}} "
        f"(&{{0}})[place * {values.strides[axis]}] = own; "
        f"(&{{1}})[place * {positions.strides[axis]}] = k; }}}}"
    )
    return [loop(firsts[0].shape, line, *firsts, written=2, plain=plain)]
