"""From prepared observations to one vector: images through convolutions, the rest as it is."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from rl_runner.core.tensors import Observations, from_leaves, leaves_of
from rl_runner.errors import InputError
from rl_runner.models.custom import custom_encoder
from rl_runner.models.layers.mlp import MLP
from rl_runner.models.preprocessing import Preprocessor
from rl_runner.spaces import Leaf, ObservationLayout

# Each layer is (channels, kernel, stride). The first network is Mnih et al.'s (2015).
_NATURE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_LAYERS = ((16, 4, 2), (32, 3, 2))
_GRID_LAYERS = ((16, 3, 1), (32, 3, 1))
_TINY_LAYERS = ((32, 2, 1),)
_LAYERS_FROM_SIDE = {36: _NATURE_LAYERS, 16: _SMALL_LAYERS, 5: _GRID_LAYERS, 2: _TINY_LAYERS}

SHIPPED_ENCODERS = ("auto", "mlp", "cnn")


def convolved_leaves(layout: ObservationLayout, choice: str) -> list[Leaf]:
    """The leaves that the shipped encoder `choice` takes in their own shape."""
    if choice != "cnn":
        return [] if choice == "mlp" else layout.images
    if grids := [leaf for leaf in layout.leaves if leaf.grid_axes]:
        return grids
    raise InputError(
        "algo.encoder=cnn needs an image or a grid, which is a Box or MultiBinary of 2 to 4 axes, "
        f"and the observation space is {layout.space}."
    )


def _design_for(leaf: Leaf) -> tuple[tuple[int, int, int], Sequence[tuple[int, int, int]], int]:
    """The image as (channels, height, width), the layers for it, and the size of their output."""
    *planes, height, width = (leaf.space.shape[axis] for axis in leaf.grid_axes or ())
    shape = (math.prod(planes), height, width)
    layers = next(each for side, each in _LAYERS_FROM_SIDE.items() if min(height, width) >= side)
    for _, kernel, stride in layers:
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return shape, layers, layers[-1][0] * height * width


def encoded_size(layout: ObservationLayout, choice: str = "auto") -> int:
    """For a user's own encoder it is only a guess."""
    convolved = convolved_leaves(layout, choice)
    return sum(
        _design_for(leaf)[2] if leaf in convolved else leaf.vector_size for leaf in layout.leaves
    )


class ImageEncoder(nn.Module):
    is_orthogonal = False

    def __init__(self, leaf: Leaf, is_normalized: bool) -> None:
        super().__init__()
        self.axes = (0, *(axis + 1 for axis in leaf.grid_axes or ()))
        self.shape, layers, _ = _design_for(leaf)
        self.scale = 1.0 if is_normalized else leaf.scale
        # A small grid's bytes may be pixels, or codes from 0 to 10 as in MiniGrid.
        self.standardizes = self.scale != 1 and not leaf.image_axes
        inputs = [self.shape[0], *(channels for channels, _, _ in layers)]
        pairs = zip(inputs, layers, strict=False)
        self.convolutions = nn.ModuleList(nn.Conv2d(count, *layer) for count, layer in pairs)

    def reset_parameters(self) -> None:
        for layer in cast(list[nn.Conv2d], self.convolutions):
            if self.is_orthogonal and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)
            else:
                layer.reset_parameters()

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim > len(self.axes):
            return self(images.flatten(0, 1)).unflatten(0, images.shape[:2])
        planes = images.permute(self.axes).reshape(-1, *self.shape)
        planes = planes.to(torch.float32, memory_format=torch.channels_last, copy=True)
        if self.standardizes:
            planes = functional.layer_norm(planes, self.shape)
        elif torch.compiler.is_exporting():  # torch 2.7 exports no change of a copy in place
            planes = planes * self.scale
        else:
            planes = planes.mul_(self.scale)
        for convolution in self.convolutions:
            planes = convolution(planes).relu_()
        return planes.permute(0, 2, 3, 1).flatten(1)


class Encoder(nn.Module):
    """Takes what `Preprocessor` gives: the images, then the vector if there is one."""

    def __init__(self, images: Sequence[Leaf], are_normalized: bool) -> None:
        super().__init__()
        self.images = nn.ModuleList(ImageEncoder(leaf, are_normalized) for leaf in images)

    def forward(self, observations: Observations) -> Tensor:
        leaves = leaves_of(observations)
        parts = [encode(leaf) for encode, leaf in zip(self.images, leaves, strict=False)]
        parts += leaves[len(parts) :]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


class Sight(nn.Module):
    """An encoder, if any, of all leaves but the last. Only a critic gets that, after the rest."""

    def __init__(self, encoder: nn.Module | None, for_critic: bool) -> None:
        super().__init__()
        self.encoder, self.for_critic = encoder, for_critic

    def forward(self, observations: Observations) -> Tensor:
        *others, hidden = observations
        seen = from_leaves(others)
        features = seen if self.encoder is None else self.encoder(seen)
        return torch.cat([features, hidden], dim=-1) if self.for_critic else features


class FirstLeafMLP(MLP):
    """For observations that come with a mask or a recurrent state, for which it has no use."""

    def forward(self, inputs: Observations, member: int | None = None) -> Tensor:
        vector, *_ = leaves_of(inputs)
        return super().forward(vector, member)


class Encoded(nn.Module):
    """`network`, with an encoder before its first argument."""

    leaf_count: int | None = None
    """If it is set, a mask or a recurrent state after so many leaves is left out."""

    def __init__(self, encoder: nn.Module, network: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.network = network

    def forward(self, observations: Observations, *others: object) -> Tensor:
        if self.leaf_count is not None:
            observations = from_leaves(leaves_of(observations)[: self.leaf_count])
        return self.network(self.encoder(observations), *others)


def make_encoder(
    layout: ObservationLayout, choice: str, normalize_pixels: bool
) -> tuple[nn.Module | None, int]:
    """An encoder if one is needed, and the size of the vector that dense layers get."""
    if choice not in SHIPPED_ENCODERS:
        return custom_encoder(choice, layout)
    convolved = convolved_leaves(layout, choice)
    return Encoder(convolved, normalize_pixels) if convolved else None, encoded_size(layout, choice)


def make_preprocessor(
    layout: ObservationLayout,
    choice: str,
    normalize: bool,
    normalize_pixels: bool,
    is_robust: bool,
    for_actor: ObservationLayout,
) -> Preprocessor:
    """It gives what the encoder `choice` takes. A user's takes every leaf in its own shape."""
    plain = layout.plain
    paths = {leaf.path for leaf in for_actor.leaves}
    seen = [leaf for leaf in plain.leaves if leaf.path in paths]
    hidden = [leaf for leaf in plain.leaves if leaf not in seen]
    images = [leaf for leaf in convolved_leaves(plain, choice) if leaf in seen]
    if normalize_pixels and not images:
        raise InputError(
            f"algo.normalize_pixels has no effect, since algo.encoder={choice} takes nothing in "
            f"{plain.space} as an image. Use algo.normalize_observations."
        )
    shaped = images if choice in SHIPPED_ENCODERS else seen
    standardized = [
        leaf
        for leaf in shaped
        if (normalize_pixels if leaf in images else normalize and not leaf.is_categorical)
    ]
    preprocessor = Preprocessor(plain, normalize, shaped, standardized, is_robust, hidden)
    if hidden:
        preprocessor.for_critics = Preprocessor(plain, normalize, [], [], is_robust, seen)
    preprocessor.is_masked = layout.is_masked
    return preprocessor


def describe_encoder(layout: ObservationLayout, choice: str) -> str:
    if choice not in SHIPPED_ENCODERS:
        return choice
    shapes = ["x".join(map(str, _design_for(leaf)[0])) for leaf in convolved_leaves(layout, choice)]
    return f"cnn on {', '.join(shapes)}" if shapes else "mlp"


def behind(encoder: nn.Module | None, network: nn.Module) -> nn.Module:
    return network if encoder is None else Encoded(encoder, network)
