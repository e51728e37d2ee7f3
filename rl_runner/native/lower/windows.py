"""The windows that a convolution or a pooling slides over its input, as one strided view."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rl_runner.native.lower.statements import Statement, assign
from rl_runner.native.trace.graph import View


def channels_last(view: View) -> View:
    return view.permuted([0, *range(2, len(view.shape)), 1])


def temporary_like(view: View) -> View:
    return View.contiguous("temporary", view.shape, view.dtype)


class Windows:
    """Its views are [batch, *sides, channels]. Padding is laid round a copy of the input."""

    def __init__(self, x: View, out: View, kernel: Sequence[int], settings: dict[str, Any]) -> None:
        count = len(x.shape) - 2

        def for_each_side(given: Sequence[int]) -> list[int]:
            return list(given) * (count // len(given))

        self.x, self.places, self.kernel = x, out.shape[1:-1], for_each_side(kernel)
        self.stride = for_each_side(settings["stride"] or kernel)
        self.dilation = for_each_side(settings.get("dilation", [1]))
        self.padding = for_each_side(settings["padding"])
        reaches = zip(self.places, self.stride, self.kernel, self.dilation, strict=True)
        ends = [(n - 1) * stride + (size - 1) * gap + 1 for n, stride, size, gap in reaches]
        sides = map(max, ends, map(sum, zip(x.shape[1:-1], self.padding, strict=True)))
        self._padded_shape = (x.shape[0], *sides, x.shape[-1])

    def read(self) -> tuple[list[Statement], View]:
        """What makes the padded input, and its windows: [batch, *places, *kernel, channels]."""
        if self._padded_shape == self.x.shape:
            return [], self.over(self.x)
        padded = self.padded()
        copying = assign(self.inside(padded), "{0}", self.x)
        return [assign(padded, "0"), copying], self.over(padded)

    def padded(self) -> View:
        return View.contiguous("temporary", self._padded_shape, self.x.dtype)

    def inside(self, padded: View) -> View:
        for axis, padding in enumerate(self.padding, start=1):
            padded = padded.narrow(axis, padding, self.x.shape[axis])
        return padded

    def over(self, padded: View) -> View:
        (batch, *_, channels), (first, *steps, last) = padded.shape, padded.strides
        moves = [
            step * factor
            for factors in (self.stride, self.dilation)
            for step, factor in zip(steps, factors, strict=True)
        ]
        shape = (batch, *self.places, *self.kernel, channels)
        return replace(padded, shape=shape, strides=(first, *moves, last))
