"""From prepared observations to one vector: images through convolutions, the rest as it is."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rl_runner.core.tensors import Observations, leaves_of
from rl_runner.spaces import Leaf, ObservationLayout

# Each layer is (channels, kernel, stride). The first network is Mnih et al.'s (2015).
_NATURE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_LAYERS = ((16, 4, 2), (32, 3, 2))
_SMALLEST_NATURE_SIDE = 36


def _design_for(leaf: Leaf) -> tuple[tuple[int, int, int], Sequence[tuple[int, int, int]], int]:
    """The image as (channels, height, width), the layers for it, and the size of their output."""
    *planes, height, width = (leaf.space.shape[axis] for axis in leaf.image_axes or ())
    shape = (math.prod(planes), height, width)
    layers = _NATURE_LAYERS if min(height, width) >= _SMALLEST_NATURE_SIDE else _SMALL_LAYERS
    for _, kernel, stride in layers:
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return shape, layers, layers[-1][0] * height * width


def encoded_size(layout: ObservationLayout) -> int:
    return layout.vector_size + sum(_design_for(leaf)[2] for leaf in layout.images)


class ImageEncoder(nn.Module):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.axes = (0, *(axis + 1 for axis in leaf.image_axes or ()))
        self.shape, layers, _ = _design_for(leaf)
        self.scale = leaf.scale
        inputs = [self.shape[0], *(channels for channels, _, _ in layers)]
        pairs = zip(inputs, layers, strict=False)
        self.convolutions = nn.ModuleList(nn.Conv2d(count, *layer) for count, layer in pairs)

    def forward(self, images: Tensor) -> Tensor:
        planes = images.permute(self.axes).reshape(-1, *self.shape)
        planes = planes.to(torch.float32, memory_format=torch.channels_last, copy=True)
        planes = planes.mul_(self.scale)
        for convolution in self.convolutions:
            planes = convolution(planes).relu_()
        return planes.permute(0, 2, 3, 1).flatten(1)


class Encoder(nn.Module):
    """Takes what `Preprocessor` gives: the images, then the vector if there is one."""

    def __init__(self, layout: ObservationLayout) -> None:
        super().__init__()
        self.images = nn.ModuleList(ImageEncoder(leaf) for leaf in layout.images)

    def forward(self, observations: Observations) -> Tensor:
        leaves = leaves_of(observations)
        parts = [encode(leaf) for encode, leaf in zip(self.images, leaves, strict=False)]
        parts += leaves[len(parts) :]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


class Encoded(nn.Module):
    """`network`, with an encoder before its first argument."""

    def __init__(self, encoder: Encoder, network: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.network = network

    def forward(self, observations: Observations, *others: object) -> Tensor:
        return self.network(self.encoder(observations), *others)


def make_encoder(layout: ObservationLayout) -> tuple[Encoder | None, int]:
    """An encoder if there are images, and the size of the vector that dense layers get."""
    return Encoder(layout) if layout.images else None, encoded_size(layout)


def behind(encoder: Encoder | None, network: nn.Module) -> nn.Module:
    return network if encoder is None else Encoded(encoder, network)
