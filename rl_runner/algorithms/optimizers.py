"""Optimisers over one flat vector of weights: a step is a few calls, whatever the network.

torch.optim is left alone because its first use costs seconds of imports, and its step has
Python control flow that cannot be traced.
"""

from collections.abc import Iterable

import torch
from torch import Tensor


class Optimizer:
    """Makes `parameters` views of its own vector, so they must be on their device already."""

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: Tensor, max_grad_norm: float | None
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        views = self.weights.split([parameter.numel() for parameter in self.parameters])
        for parameter, view in zip(self.parameters, views, strict=True):
            parameter.data = view.view_as(parameter)
        self.learning_rate = learning_rate
        self.max_grad_norm = max_grad_norm
        self.state: dict[str, Tensor] = {}

    def minimize(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch._C._nn.flatten_dense_tensors(list(gradients))
        if self.max_grad_norm is not None:
            norm = gradient.dot(gradient).sqrt()
            gradient = gradient * (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
        self.step(gradient.contiguous())

    def step(self, gradient: Tensor) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self.state)

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])


class Adam(Optimizer):
    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: Tensor,
        max_grad_norm: float | None = None,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(parameters, learning_rate, max_grad_norm)
        self.eps = eps
        self.state = {
            "steps": self.weights.new_zeros(()),
            "mean": torch.zeros_like(self.weights),
            "square": torch.zeros_like(self.weights),
        }

    def step(self, gradient: Tensor) -> None:
        steps = self.state["steps"].add_(1)
        torch._fused_adam_(
            [self.weights],
            [gradient],
            [self.state["mean"]],
            [self.state["square"]],
            [],
            [steps],
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )


class RMSprop(Optimizer):
    """TensorFlow's variant starts the mean square at 1, and has eps inside the root."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: Tensor,
        max_grad_norm: float | None = None,
        like_tensorflow: bool = False,
    ) -> None:
        super().__init__(parameters, learning_rate, max_grad_norm)
        self.like_tensorflow = like_tensorflow
        self.state = {"square": torch.full_like(self.weights, float(like_tensorflow))}

    def step(self, gradient: Tensor) -> None:
        square = self.state["square"].lerp_(gradient * gradient, 0.01)
        root = (square + 1e-5).sqrt() if self.like_tensorflow else square.sqrt() + 1e-5
        self.weights.addcdiv_(gradient * self.learning_rate, root, value=-1)
