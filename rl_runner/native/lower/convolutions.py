"""Convolutions and their gradients, as matrix products over an input's windows."""

from typing import Any

import torch

from rl_runner.native.lower.products import Matrices, Products
from rl_runner.native.lower.statements import Statement, assign, summed
from rl_runner.native.lower.windows import Windows, channels_last, temporary_like
from rl_runner.native.trace.graph import View

_MOST_GROUPS = 64  # each is a product of its own


def lower_convolution(products: Products, position: int) -> list[Statement] | None:
    call = products.graph.calls[position]
    given, views = call.arguments, [*call.views(), *filter(None, call.results)]
    if call.name not in ("convolution", "convolution_backward") or call.is_exact:
        return None
    is_usual = given["groups"] <= _MOST_GROUPS and not given["transposed"] and "out" not in given
    if not is_usual or any(view.dtype != torch.float32 or not view.size for view in views):
        return None
    if call.name == "convolution_backward":
        return _Convolution(products, given["grad_output"], given).backward(*call.results)
    out, finish, _ = products.absorb_activation(position, views[-1], may_mask=False)
    return _Convolution(products, out, given).forward(given["bias"], finish)


class _Convolution:
    def __init__(self, products: Products, out: View, given: dict[str, Any]) -> None:
        """`out` is the result, or its gradient."""
        self.products, self.weight, self.groups = products, given["weight"], given["groups"]
        self.out, kernel = channels_last(out), self.weight.shape[2:]
        self.windows = Windows(channels_last(given["input"]), self.out, kernel, given)
        self.axes = len(kernel) + 1
        """Of a window with its channels, and of the windows' places with the batch."""

    def forward(self, bias: View | None, finish: str) -> list[Statement]:
        padding, windows = self.windows.read()
        copying, weight = _in_order(self.weight)
        # Channels before the kernel's places, as the weights have them.
        *others, channels = range(len(windows.shape))
        windows = windows.permuted([*others[: self.axes], channels, *others[self.axes :]])
        out = self.out if self.out.is_in_order else temporary_like(self.out)
        extra = (bias or out).broadcast_to(out.shape)
        products = [
            self.products.statement(
                "ZERO" if bias is None else "BIAS",
                finish,
                Matrices.of(self._of(group, out), self.axes),
                Matrices.of(self._of(group, windows, self.axes), self.axes, self.axes),
                Matrices.of(self._of(group, weight, 0), 1, self.axes).transposed(),
                Matrices.of(self._of(group, extra), self.axes),
            )
            for group in range(self.groups)
        ]
        return [*padding, *copying, *products, *[assign(self.out, "{0}", out)] * (out != self.out)]

    def backward(self, x: View | None, weight: View | None, bias: View | None) -> list[Statement]:
        """Each of the three gradients that is wanted."""
        statements, gradient = _in_order(self.out)
        if x is not None:
            statements += self._to_the_input(gradient, channels_last(x))
        if weight is not None:
            statements += self._to_the_weight(gradient, channels_last(weight))
        if bias is not None:
            statements += summed(bias.with_new_axes(range(self.axes)), "{0}", gradient)
        return statements

    def _to_the_input(self, gradient: View, found: View) -> list[Statement]:
        """Each window's share is added where it lies. Threads take whole images."""
        copying, weight = _in_order(channels_last(self.weight))
        padded, statements = self.windows.padded(), []
        for group in range(self.groups):
            out = Matrices.of(self._of(group, self.windows.over(padded)), self.axes - 1, self.axes)
            left = Matrices.of(self._of(group, gradient), self.axes - 1)
            right = Matrices.of(self._of(group, weight, 0), 1, self.axes)
            statements.append(self.products.statement("KEPT", "PLAIN", out, left, right, left))
        cropping = assign(found, "{0}", self.windows.inside(padded))
        return [*copying, assign(padded, "0"), *statements, cropping]

    def _to_the_weight(self, gradient: View, found: View) -> list[Statement]:
        statements, windows = self.windows.read()
        found = found.permuted([*range(1, self.axes + 1), 0])
        sums = temporary_like(found)
        for group in range(self.groups):
            out = Matrices.of(self._of(group, sums), self.axes)
            left = Matrices.of(self._of(group, windows), self.axes, self.axes).transposed()
            right = Matrices.of(self._of(group, gradient), self.axes)
            statements.append(self.products.statement("ZERO", "PLAIN", out, left, right, right))
        return [*statements, assign(found, "{0}", sums)]

    def _of(self, group: int, view: View, axis: int = -1) -> View:
        """The group's channels."""
        count = view.shape[axis] // self.groups
        return view.narrow(axis % len(view.shape), group * count, count)


def _in_order(view: View) -> tuple[list[Statement], View]:
    """The view, or else a copy that has no gaps and whose last axis runs fastest."""
    if view.is_in_order:
        return [], view
    return [assign(copy := temporary_like(view), "{0}", view)], copy
