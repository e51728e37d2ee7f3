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

    orthogonal_gain: float | None = None

    def __init__(self, inputs: int, outputs: int, stack: int | None = None) -> None:
        super().__init__()
        weight = torch.empty((inputs, outputs) if stack is None else (stack, inputs, outputs))
        if stack is not None and outputs == 1:
            # The same memory, with strides for which MKL's batched product is twice as fast.
            weight = weight.view(stack, 1, inputs).mT
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.empty((outputs,) if stack is None else (stack, 1, outputs)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.orthogonal_gain is None:
            bound = 1 / math.sqrt(self.weight.shape[-2])
            nn.init.uniform_(self.weight, -bound, bound)
            nn.init.uniform_(self.bias, -bound, bound)
        else:
            nn.init.orthogonal_(self.weight, self.orthogonal_gain)
            nn.init.zeros_(self.bias)

    def forward(self, inputs: Tensor, member: int | None = None) -> Tensor:
        return _affine(inputs, self.weight, self.bias, member)


def _affine(inputs: Tensor, weight: Tensor, bias: Tensor, member: int | None) -> Tensor:
    if member is not None:
        return torch.addmm(bias[member], inputs, weight[member])
    return (torch.addmm if weight.ndim == 2 else torch.baddbmm)(bias, inputs, weight)


class ScaleAndShift(nn.Module):
    """A learned scale and shift, for what a subclass has normalised."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(shape)), nn.Parameter(torch.zeros(shape))

    def reset_parameters(self) -> None:
        """And any running statistics."""
        for name, tensor in (*self.named_parameters(), *self.named_buffers()):
            nn.init.constant_(tensor, name in ("weight", "running_variance"))


class LayerNorm(ScaleAndShift):
    """nn.LayerNorm, whose scale and shift can be stacked as a Dense layer's are."""

    def __init__(self, size: int, stack: int | None = None) -> None:
        super().__init__((size,) if stack is None else (stack, 1, size))

    def forward(self, inputs: Tensor, member: int | None = None) -> Tensor:
        normal = functional.layer_norm(inputs, inputs.shape[-1:])
        if member is None:
            return torch.addcmul(self.bias, normal, self.weight)
        return torch.addcmul(self.bias[member], normal, self.weight[member])


def norms_for(sizes: Sequence[int], activate_last: bool, stack: int | None = None) -> nn.ModuleList:
    """One for each layer that an activation follows."""
    return nn.ModuleList(LayerNorm(n, stack) for n in sizes[1 : None if activate_last else -1])


class MLP(nn.Module):
    """`sizes` runs from input to output. A hidden layer is dense, dropout, norm, activation.

    With `activate_last` the last layer is such a one too. `stack` makes that many networks.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "relu",
        stack: int | None = None,
        *,
        layer_norm: bool = False,
        dropout: float = 0.0,
        activate_last: bool = False,
    ) -> None:
        super().__init__()
        layers = [Dense(inputs, outputs, stack) for inputs, outputs in pairwise(sizes)]
        self.layers = nn.ModuleList(layers)
        self.norms = norms_for(sizes, activate_last, stack) if layer_norm else None
        self.activation = ACTIVATIONS[activation]
        self.stack, self.dropout, self.activate_last = stack, dropout, activate_last

    def forward(self, inputs: Tensor, member: int | None = None) -> Tensor:
        """[batch, in] to [batch, out]. A stack gives [stack, batch, out], or only `member`."""
        if self.stack is None and inputs.ndim > 2:
            return self.forward(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])
        if self.stack is not None and member is None:
            inputs = inputs.expand(self.stack, -1, -1)
        for index, layer in enumerate(children_of(children_of(self)["layers"]).values()):
            inputs = self._activate(inputs, index - 1, member) if index else inputs
            # At these sizes, calling a module outweighs its arithmetic.
            if type(layer) is Dense and (own := parameters_if_unhooked(layer)):
                inputs = _affine(inputs, own["weight"], own["bias"], member)
            else:  # a copy, since the activation works in place and a hook may keep the output
                inputs = (layer(inputs) if member is None else layer(inputs, member)).clone()
        return self._activate(inputs, -1, member) if self.activate_last else inputs

    def _activate(self, values: Tensor, layer: int, member: int | None) -> Tensor:
        if self.dropout:
            values = functional.dropout(values, self.dropout, self.training)
        if self.norms is not None:
            values = self.norms[layer](values, member)
        return self.activation(values)

    def initialize_orthogonally(self, last_gain: float) -> None:
        layers = [layer for layer in self.layers if isinstance(layer, Dense)]
        for layer in layers:
            layer.orthogonal_gain = last_gain if layer is layers[-1] else math.sqrt(2)
            layer.reset_parameters()
