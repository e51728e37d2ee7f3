"""Batch renormalisation (Ioffe, 2017), and CrossQ's networks, which are made of it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rl_runner.models.layers.mlp import ACTIVATIONS, MLP, ScaleAndShift

_EPSILON, _MOMENTUM = 1e-3, 0.01
_LARGEST_RATIO, _LARGEST_SHIFT = 3.0, 5.0


class BatchRenorm(ScaleAndShift):
    """It uses the batch's statistics only while it learns: in training mode, with gradients on.

    Until it has made more than `warm_up` such passes it is plain batch norm.
    `stack` is as for an MLP.
    """

    running_mean: Tensor
    running_variance: Tensor
    passes: Tensor

    def __init__(self, size: int, stack: int | None, warm_up: int) -> None:
        super().__init__(shape := (1, size) if stack is None else (stack, 1, size))
        self.register_buffer("running_mean", torch.zeros(shape))
        self.register_buffer("running_variance", torch.ones(shape))
        self.register_buffer("passes", torch.zeros((), dtype=torch.int64))
        self.warm_up = warm_up

    def forward(self, inputs: Tensor) -> Tensor:
        running_scale = (self.running_variance + _EPSILON).rsqrt()
        if not (self.training and torch.is_grad_enabled()):
            return (inputs - self.running_mean) * (running_scale * self.weight) + self.bias
        if inputs.shape[-2] < 2:
            raise ValueError("Batch renormalisation needs two rows or more while it learns.")
        mean = inputs.mean(dim=-2, keepdim=True)
        centred = inputs - mean
        variance = centred.square().sum(dim=-2, keepdim=True) / (inputs.shape[-2] - 1)
        scale = (variance + _EPSILON).rsqrt()
        with torch.no_grad():
            is_warm = self.passes > self.warm_up  # a tensor, so that native code follows it
            ratio = (running_scale / scale).clamp(1 / _LARGEST_RATIO, _LARGEST_RATIO)
            shift = ((mean - self.running_mean) * running_scale).clamp(
                -_LARGEST_SHIFT, _LARGEST_SHIFT
            )
            ratio, shift = torch.where(is_warm, ratio, 1.0), shift * is_warm
            self.running_mean.lerp_(mean, _MOMENTUM)
            self.running_variance.lerp_(variance, _MOMENTUM)
            self.passes.add_(1)
        return centred * (ratio * scale * self.weight) + (shift * self.weight + self.bias)


class RenormalizedMLP(nn.Module):
    """An MLP with batch renormalisation before each dense layer."""

    def __init__(
        self, sizes: Sequence[int], activation: str, stack: int | None, warm_up: int
    ) -> None:
        super().__init__()
        self.norms = nn.ModuleList(BatchRenorm(size, stack, warm_up) for size in sizes[:-1])
        self.layers = MLP(sizes, activation, stack).layers
        self.activation = ACTIVATIONS[activation]

    def forward(self, inputs: Tensor, member: int | None = None) -> Tensor:
        if inputs.ndim > 2 and next(self.parameters()).ndim == 2:  # steps, and no stack
            return self.forward(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])
        for index, (norm, layer) in enumerate(zip(self.norms, self.layers, strict=True)):
            inputs = layer(norm(self.activation(inputs) if index else inputs))
        return inputs if member is None else inputs[member]
