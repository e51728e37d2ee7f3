"""Convolutions and pooling against torch, on numbers so small and whole that every sum is exact."""

import random
import re
from typing import NamedTuple

import pytest
import torch
from torch.nn import functional

from tests.native.side_by_side import Cases
from tests.quick import named


def with_gradients(function, *tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    weights = torch.arange(result.numel()).view(result.shape).float() - 3
    return result.detach(), *torch.autograd.grad(result, leaves, weights.remainder(5) - 2)


def laid_out(tensor, layout):
    if layout == "channels last":
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return tensor.repeat_interleave(2, -1)[..., ::2] if layout == "strided" else tensor


class Convolution(NamedTuple):
    images: tuple[int, ...]
    channels: int
    kernel: tuple[int, ...]
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    layout: str = "channels last"
    finish: str = "bias relu"

    def draw(self):
        filters = (self.channels, self.images[1] // self.groups, *self.kernel)
        return [torch.randint(-2, 3, s).float() for s in (self.images, filters, [self.channels])]

    def compute(self, *tensors):
        def layer(x, weight, bias=None):
            convolve = getattr(functional, f"conv{len(self.kernel)}d")
            out = convolve(laid_out(x, self.layout), weight, bias, *self[3:7])
            return out.relu_() if "relu" in self.finish else out

        return with_gradients(layer, *tensors[: 2 + ("bias" in self.finish)])


class Pooling(NamedTuple):
    images: tuple[int, ...]
    kind: str
    arguments: tuple
    layout: str = "planes"

    def draw(self):
        return [72 * torch.randint(-2, 3, self.images).float()]  # with many ties

    def compute(self, images):
        def layer(x):
            return getattr(functional, self.kind)(laid_out(x, self.layout), *self.arguments)

        return with_gradients(layer, images)


QUICK = [
    Convolution((2, 4, 20, 20), 32, (8, 8), stride=4),
    Convolution((3, 16, 7, 6), 16, (3, 3), padding=1, layout="planes", finish="plain"),
    Convolution((2, 6, 9), 4, (2,), stride=3, dilation=2, groups=2, finish="bias"),
    Pooling((2, 3, 7, 8), "max_pool2d", (3, 2, 1, 1, True)),
]
OTHERS = [
    # The layers of Atari's network and of that for grids, for a batch and for one image.
    *(Convolution((n, 32, 20, 20), 64, (4, 4), stride=2) for n in (1, 7)),
    Convolution((9, 64, 9, 9), 64, (3, 3)),
    Convolution((32, 4, 10, 10), 16, (3, 3)),
    Convolution((1, 3, 1, 1), 5, (1, 1), layout="planes"),
    Convolution((2, 80, 3, 4), 70, (1, 1), finish="relu"),
    Convolution((2, 5, 8, 8), 5, (3, 2), groups=5, padding=2, layout="strided"),
    Convolution((2, 2, 5, 4, 6), 3, (2, 3, 2), stride=2, padding=1),
    Convolution((2, 16, 5, 5), 16, (1, 1), stride=3, padding=2),
    Pooling((3, 20, 8, 8), "max_pool2d", (2,), "channels last"),
    Pooling((40, 9, 30, 30), "max_pool2d", ((2, 3), (1, 2), (1, 0), 2), "strided"),
    Pooling((3, 6, 9), "max_pool2d", (2,)),
    Pooling((2, 3, 9), "max_pool1d", (3, 2)),
    Pooling((2, 3, 9), "avg_pool1d", (2, 1)),
    Pooling((1, 40, 31, 31), "avg_pool2d", (2, 1, 1)),
    Pooling((2, 3, 9, 8), "avg_pool2d", ((4, 2), (2, 3)), "channels last"),
    Pooling((2, 3, 8, 6), "adaptive_avg_pool2d", ((2, 3),)),
]


def compiled(layers):
    def draw():
        return {f"{each} {n}": tensor for each in layers for n, tensor in enumerate(each.draw())}

    def case(layer):
        return lambda t: layer.compute(*(x for n, x in vars(t).items() if n.startswith(str(layer))))

    cases = Cases({layer: case(layer) for layer in layers}, draw)
    assert cases.code.left_to_torch == []
    return cases


@pytest.mark.parametrize("layers", named([QUICK, OTHERS], [QUICK]), ids=["few", "others"])
def test_each_layer_and_its_gradients_are_exact(layers):
    cases = compiled(layers)
    for layer in layers:
        cases.check(layer, rtol=0, atol=0)
    assert re.search(r"Product<[\d, ]+BIAS, RELU", cases.code.source)


def drawn_convolution(generator):
    count, groups = generator.choice([1, 2, 2, 2, 3]), generator.choice([1, 1, 1, 2, 3])
    inputs, outputs = (groups * n for n in generator.choices([1, 2, 3, 8, 16, 17, 32], k=2))
    kernel = tuple(generator.choices([1, 2, 3, 4], k=count))
    stride, padding, dilation = (generator.choice(n) for n in ([1, 2, 3], [0, 0, 1, 2], [1, 1, 2]))
    sides = [(size - 1) * dilation + generator.randint(1, 6) for size in kernel]
    return Convolution(
        (generator.choice([1, 2, 5]), inputs, *sides),
        outputs,
        kernel,
        *(stride, padding, dilation, groups),
        generator.choice(["channels last", "planes", "strided"]),
        generator.choice(["plain", "bias", "relu", "bias relu"]),
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_drawn_convolutions_are_exact(seed):
    generator = random.Random(seed)
    layers = [drawn_convolution(generator) for _ in range(15)]
    cases = compiled(layers)
    for layer in layers:
        cases.check(layer, rtol=0, atol=0)


def test_pooling_passes_a_nan_on_and_finds_a_place_among_infinities():
    def draw():
        images = torch.randint(-2, 3, (2, 2, 6, 6)).float()
        images[0, 0, 1, 1] = images[0, 0, 2, 2] = images[1, 1, 5, 0] = torch.nan
        images[1, 0] = -torch.inf
        return {"images": images}

    def pooled(t):
        return functional.max_pool2d(t.images, 3, 2, 1, return_indices=True)

    cases = Cases({"case": pooled}, draw)
    assert cases.code.left_to_torch == []
    cases.check("case", rtol=0, atol=0)
