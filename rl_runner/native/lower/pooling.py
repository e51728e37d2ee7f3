"""Lowerings of pooling over two sides, to which torch also brings that over one."""

import math
from typing import Any

from rl_runner.native.lower.indexing import counting
from rl_runner.native.lower.rules import Statements, lowers
from rl_runner.native.lower.statements import C_TYPES, Statement, assign, loop, summed
from rl_runner.native.lower.windows import Windows, channels_last, temporary_like
from rl_runner.native.trace.graph import View

_KERNEL_AXES = (3, 4)


def _images(view: View) -> View:
    return channels_last(view if len(view.shape) == 4 else view.with_new_axes([0]))


def _with_places(view: View, axis: int) -> tuple[Statement, View]:
    """The numbers from 0 along one of the view's axes."""
    places = View.contiguous("temporary", view.shape[axis : axis + 1], view.dtype)
    return counting(places), places.with_new_axes(range(1, len(view.shape) - axis))


@lowers("max_pool2d_with_indices")
def _max_pool(
    name: str, out: View, positions: View, x: View, kernel_size: list[int], **settings: Any
) -> Statements:
    if not x.dtype.is_floating_point:
        return None
    x, out, positions = map(_images, (x, out, positions))
    windows = Windows(x, out, kernel_size, settings)
    (down, rows), (across, columns) = (_with_places(positions, axis) for axis in (1, 2))
    ys, xs = (
        f"for (long {n} = {{{3 + side}}} * {windows.stride[side]} - {windows.padding[side]}, "
        f"k{n} = 0; k{n} < {windows.kernel[side]}; k{n}++, {n} += {windows.dilation[side]}) "
        f"if ({n} >= 0 && {n} < {x.shape[1 + side]})"
        for side, n in enumerate("yx")
    )
    # As in torch, the first of equals counts, and the last NaN.
    kind = C_TYPES[x.dtype]
    line = (
        f"{kind} best = {{2}}; long found = -1; {ys} {xs} {{{{ "
        f"{kind} value = (&{{2}})[y * {x.strides[1]} + x * {x.strides[2]}]; "
        "bool is_better = (found < 0) | (value > best) | (value != value); "
        f"best = is_better ? value : best; found = is_better ? y * {x.shape[2]} + x : found; }}}} "
        "{0} = best; {1} = found;"
    )
    corners = x.narrow(1, 0, 1).narrow(2, 0, 1)
    return [down, across, loop(out.shape, line, out, positions, corners, rows, columns, written=2)]


@lowers("max_pool2d_with_indices_backward")
def _max_pool_backward(
    name: str, out: View, grad_output: View, indices: View, **_: Any
) -> Statements:
    out, gradient, indices = map(_images, (out, grad_output, indices))
    sums = temporary_like(out)
    line = f"(&{{0}})[checked({{2}}, {out.shape[1] * out.shape[2]}) * {sums.strides[2]}] += {{1}};"
    adding = loop(gradient.shape, line, sums.narrow(1, 0, 1).narrow(2, 0, 1), gradient, indices)
    return [assign(sums, "0"), adding, assign(out, "{0}", sums)]


def _mean_windows(x: View, out: View, settings: dict[str, Any]) -> Windows | None:
    """None if they would count different numbers of elements."""
    if not x.dtype.is_floating_point:
        return None
    if "kernel_size" in settings:
        is_partial = any(settings["padding"]) and not settings["count_include_pad"]
        if is_partial or settings["ceil_mode"] or settings["divisor_override"]:
            return None
        return Windows(x, out, settings["kernel_size"], settings)
    sizes, rests = zip(*map(divmod, x.shape[1:3], out.shape[1:3]), strict=True)
    return None if any(rests) else Windows(x, out, sizes, {"stride": sizes, "padding": [0]})


@lowers("avg_pool2d", "_adaptive_avg_pool2d")
def _mean_pool(name: str, out: View, x: View, **settings: Any) -> Statements:
    x, out = map(_images, (x, out))
    if (windows := _mean_windows(x, out, settings)) is None:
        return None
    padding, view = windows.read()
    sums = summed(out.with_new_axes(_KERNEL_AXES), "{0}", view)
    return [*padding, *sums, assign(out, f"{{0}} / {math.prod(windows.kernel)}", out)]


@lowers("avg_pool2d_backward", "_adaptive_avg_pool2d_backward")
def _mean_pool_backward(
    name: str, out: View, grad_output: View, x: View, **settings: Any
) -> Statements:
    out, gradient = map(_images, (out, grad_output))
    if (windows := _mean_windows(out, gradient, settings)) is None:
        return None
    view = windows.over(padded := windows.padded())
    line = f"{{0}} += {{1}} / {math.prod(windows.kernel)};"
    adding = loop(view.shape, line, view, gradient.with_new_axes(_KERNEL_AXES))
    return [assign(padded, "0"), adding, assign(out, "{0}", windows.inside(padded))]
