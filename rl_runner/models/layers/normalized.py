"""Networks that stay well conditioned: normalised features, and weights of a fixed length."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from rl_runner.models.layers.mlp import ACTIVATIONS, Dense, ScaleAndShift

Norm = Literal["batch", "rms"]

_BATCH_EPSILON, _MOMENTUM, _RMS_EPSILON = 1e-3, 0.01, 1e-6


class UnitDense(nn.Module):
    """A dense layer whose units' incoming weights have length 1. A bias counts as one of them."""

    def __init__(self, inputs: int, outputs: int, stack: int | None, has_bias: bool) -> None:
        super().__init__()
        first = () if stack is None else (stack,)
        self.weight = nn.Parameter(torch.empty(*first, inputs, outputs))
        self.bias = nn.Parameter(torch.empty(*first, 1, outputs)) if has_bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.normal_(parameter)
        self.rescale()

    def forward(self, inputs: Tensor) -> Tensor:
        if self.bias is None:
            return inputs @ self.weight
        multiply = torch.addmm if self.weight.ndim == 2 else torch.baddbmm
        return multiply(self.bias, inputs, self.weight)

    @torch.no_grad()
    def rescale(self) -> None:
        squares = self.weight.square().sum(dim=-2, keepdim=True)
        if self.bias is None:
            self.weight.mul_(squares.rsqrt())
        else:
            factor = (squares + self.bias.square()).rsqrt()
            self.weight.mul_(factor)
            self.bias.mul_(factor)


def rescale_weights(network: nn.Module) -> None:
    """After a step that has moved the weights off their length. Our optimisers call it."""
    for part in network.modules():
        if isinstance(part, UnitDense) and part.weight.requires_grad:  # and so is no target
            part.rescale()


class RMSNorm(ScaleAndShift):
    """Each row over its root mean square, and then a learned scale and shift."""

    def __init__(self, size: int, stack: int | None) -> None:
        super().__init__((1, size) if stack is None else (stack, 1, size))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self.bias, self.normalized(inputs), self.weight)

    def normalized(self, inputs: Tensor) -> Tensor:
        return inputs * ((inputs * inputs).mean(dim=-1, keepdim=True) + _RMS_EPSILON).rsqrt()


class BatchNorm(RMSNorm):
    """It uses the batch's statistics only while it learns: in training mode, with gradients on."""

    running_mean: Tensor
    running_variance: Tensor

    def __init__(self, size: int, stack: int | None) -> None:
        super().__init__(size, stack)
        self.register_buffer("running_mean", torch.zeros_like(self.bias))
        self.register_buffer("running_variance", torch.ones_like(self.bias))

    def normalized(self, inputs: Tensor) -> Tensor:
        if not (self.training and torch.is_grad_enabled()):
            return (inputs - self.running_mean) * (self.running_variance + _BATCH_EPSILON).rsqrt()
        mean = inputs.mean(dim=-2, keepdim=True)
        centred = inputs - mean
        variance = centred.square().mean(dim=-2, keepdim=True)
        self.running_mean.lerp_(mean.detach(), _MOMENTUM)
        self.running_variance.lerp_(variance.detach(), _MOMENTUM)
        return centred * (variance + _BATCH_EPSILON).rsqrt()


class NormalizedMLP(nn.Module):
    """A hidden layer is dense with weights of length 1, then a norm, then the activation.

    With batch norm, as in XQC's paper, the inputs are normalised too, and the last layer's weights
    also have length 1. `sizes` and `stack` are as for an MLP.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "relu",
        stack: int | None = None,
        *,
        norm: Norm = "rms",
    ) -> None:
        super().__init__()
        is_batch, hidden = norm == "batch", list(pairwise(sizes[:-1]))
        kind = BatchNorm if is_batch else RMSNorm
        self.input_norm = BatchNorm(sizes[0], stack) if is_batch else None
        # Batch norm would cancel a bias. Without one, RMS norm would hide an input's size.
        self.layers = nn.ModuleList(UnitDense(*pair, stack, not is_batch) for pair in hidden)
        self.norms = nn.ModuleList(kind(outputs, stack) for _, outputs in hidden)
        self.last = (_UnitOutput if is_batch else Dense)(sizes[-2], sizes[-1], stack)
        self.activation, self.stack = ACTIVATIONS[activation], stack

    def forward(self, inputs: Tensor, member: int | None = None) -> Tensor:
        if self.stack is None and inputs.ndim > 2:
            return self.forward(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])
        if self.stack is not None:
            inputs = inputs.expand(self.stack, -1, -1)
        if self.input_norm is not None:
            inputs = self.input_norm(inputs)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            inputs = self.activation(norm(layer(inputs)))
        outputs = self.last(inputs)
        return outputs if member is None else outputs[member]


class _UnitOutput(nn.Module):
    def __init__(self, inputs: int, outputs: int, stack: int | None) -> None:
        super().__init__()
        self.dense = UnitDense(inputs, outputs, stack, has_bias=False)
        self.bias = nn.Parameter(torch.zeros_like(self.dense.weight[..., :1, :]))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.dense(inputs) + self.bias
