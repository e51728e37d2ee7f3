"""Dense networks, alone or several stacked."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from rl_runner.core.torch_internals import children_of, parameters_if_unhooked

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

    def forward(self, inputs: Tensor, member: int | None = None) -> Tensor:
        return _affine(inputs, self.weight, self.bias, member)


def _affine(inputs: Tensor, weight: Tensor, bias: Tensor, member: int | None) -> Tensor:
    if member is not None:
        return torch.addmm(bias[member], inputs, weight[member])
    return (torch.addmm if weight.ndim == 2 else torch.baddbmm)(bias, inputs, weight)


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

    def forward(self, inputs: Tensor, member: int | None = None) -> Tensor:
        """[batch, in] to [batch, out]. A stack gives [stack, batch, out], or only `member`."""
        if self.stack is not None and member is None:
            inputs = inputs.expand(self.stack, -1, -1)
        for index, layer in enumerate(children_of(children_of(self)["layers"]).values()):
            inputs = self.activation(inputs) if index else inputs
            # At these sizes, calling a module outweighs its arithmetic.
            if type(layer) is Dense and (own := parameters_if_unhooked(layer)):
                inputs = _affine(inputs, own["weight"], own["bias"], member)
            else:  # a copy, since the activation works in place and a hook may keep the output
                inputs = (layer(inputs) if member is None else layer(inputs, member)).clone()
        return inputs

    def initialize_orthogonally(self, last_gain: float) -> None:
        layers = [layer for layer in self.layers if isinstance(layer, Dense)]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, last_gain if layer is layers[-1] else math.sqrt(2))
            nn.init.zeros_(layer.bias)
