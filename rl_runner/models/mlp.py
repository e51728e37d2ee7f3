"""Dense networks, alone or several stacked."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["relu", "tanh", "elu", "silu"]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,  # in place: a layer's output is nobody else's
    "tanh": torch.tanh_,
    "elu": functional.elu,
    "silu": functional.silu,
}


class Dense(nn.Module):
    """`inputs @ weight + bias`, initialised like nn.Linear. `stack` adds a first axis."""

    def __init__(self, inputs: int, outputs: int, stack: int | None = None) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        weight_shape = (inputs, outputs) if stack is None else (stack, inputs, outputs)
        bias_shape = (outputs,) if stack is None else (stack, 1, outputs)
        weight = torch.empty(weight_shape).uniform_(-bound, bound)
        if stack is not None and outputs == 1:
            # The same memory, with strides for which MKL's batched product is twice as fast.
            weight = weight.view(stack, 1, inputs).mT
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.empty(bias_shape).uniform_(-bound, bound))


class MLP(nn.Module):
    """Dense layers with an activation between them. `sizes` runs from input to output."""

    def __init__(
        self, sizes: Sequence[int], activation: str = "relu", stack: int | None = None
    ) -> None:
        super().__init__()
        layers = [Dense(inputs, outputs, stack) for inputs, outputs in pairwise(sizes)]
        self.layers = nn.ModuleList(layers)
        self.activation = ACTIVATIONS[activation]
        self.stack = stack
        # At these sizes, calling modules and looking up their parameters outweighs the arithmetic.
        self.weights_and_biases = [(layer.weight, layer.bias) for layer in layers]

    def forward(self, inputs: Tensor, member: int | None = None) -> Tensor:
        """[batch, in] to [batch, out]. A stack gives [stack, batch, out], or only `member`."""
        layers: Sequence[tuple[Tensor, Tensor]] = self.weights_and_biases
        affine: Callable[..., Tensor] = torch.addmm
        if member is not None:
            layers = [(weight[member], bias[member]) for weight, bias in layers]
        elif self.stack is not None:
            affine, inputs = torch.baddbmm, inputs.expand(self.stack, -1, -1)
        for weight, bias in layers[:-1]:
            inputs = self.activation(affine(bias, inputs, weight))
        weight, bias = layers[-1]
        return affine(bias, inputs, weight)

    def initialize_orthogonally(self, last_gain: float) -> None:
        for weight, bias in self.weights_and_biases:
            is_last = weight is self.weights_and_biases[-1][0]
            nn.init.orthogonal_(weight, last_gain if is_last else math.sqrt(2))
            nn.init.zeros_(bias)
