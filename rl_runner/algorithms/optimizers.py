"""Optimisers over one flat vector of weights: a step is a few calls, whatever the network.

torch.optim is left alone because its first use costs seconds of imports, and its step has
Python control flow that cannot be traced.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from rl_runner.core.torch_internals import adam_step


class Optimizer:
    """Makes `parameters` views of its own vector, so they must be on their device already."""

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: Tensor, max_grad_norm: float | None
    ) -> None:
        self.parameters = tuple(parameter for parameter in parameters if parameter.requires_grad)
        self.weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        for parameter, view in zip(self.parameters, self.split(self.weights), strict=True):
            parameter.data = view
        self.learning_rate = learning_rate
        self.max_grad_norm = max_grad_norm
        self.state: dict[str, Tensor] = {}
        self._one = self.weights.new_ones(())

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`, a single number."""
        raise NotImplementedError

    def gradients(self, loss: Tensor) -> list[Tensor]:
        found = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        pairs = zip(found, self.parameters, strict=True)
        return [torch.zeros_like(p) if gradient is None else gradient for gradient, p in pairs]

    def flat_gradient(self, loss: Tensor) -> Tensor:
        """All gradients as one vector, within `max_grad_norm`."""
        gradient = torch.cat([part.flatten() for part in self.gradients(loss)])
        if self.max_grad_norm is None:
            return gradient
        norm = gradient.dot(gradient).sqrt()
        return gradient * (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of `vector` in the parameters' shapes."""
        parts = vector.split([parameter.numel() for parameter in self.parameters])
        pairs = zip(parts, self.parameters, strict=True)
        return [part.as_strided(p.shape, p.contiguous().stride()) for part, p in pairs]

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
        self._vectors = (self.weights, self.state["mean"], self.state["square"])
        self._views = [self.split(vector) for vector in self._vectors]

    def minimize(self, loss: Tensor) -> None:
        if self.max_grad_norm is None:  # then the gradients need not be copied into one vector
            self._step([gradient.contiguous() for gradient in self.gradients(loss)], *self._views)
        else:
            self._step([self.flat_gradient(loss)], *([vector] for vector in self._vectors))

    def _step(self, gradients: list[Tensor], *state: list[Tensor]) -> None:
        weights, means, squares = state
        steps = self.state["steps"].add_(self._one)
        adam_step(weights, gradients, means, squares, steps, self.learning_rate, self.eps)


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

    def minimize(self, loss: Tensor) -> None:
        gradient = self.flat_gradient(loss)
        square = self.state["square"].lerp_(gradient * gradient, 0.01)
        root = (square + 1e-5).sqrt() if self.like_tensorflow else square.sqrt() + 1e-5
        self.weights.addcdiv_(gradient * self.learning_rate, root, value=-1)
