"""Optimisers whose step is a few calls, whatever the network.

torch.optim is left alone because its first use costs seconds of imports, and its step has
Python control flow that cannot be traced.
"""

from collections.abc import Iterable
from itertools import accumulate
from operator import is_

import torch
from torch import Tensor, nn

from rl_runner.core.torch_internals import adam_step
from rl_runner.errors import RunError
from rl_runner.models.modules import holds_foreign_code, parameters_in
from rl_runner.models.targets import parameters_outside_targets

Gradients = list[Tensor | None]
"""One for each parameter: None if it is frozen, and zeros if the loss does not depend on it."""


class Optimizer:
    """Given a module, it follows parameters that are replaced there. They must be on their device.

    Its moments are flat vectors. Our own networks' weights are views of one too, which saves two
    copies a step, but any parameter may leave that vector at any time.
    """

    def __init__(
        self,
        parameters: nn.Module | Iterable[Tensor],
        learning_rate: Tensor | float,
        max_grad_norm: float | None,
        weight_decay: float,
    ) -> None:
        self.module = parameters if isinstance(parameters, nn.Module) else None
        named = {} if self.module is None else parameters_outside_targets(self.module)
        given = named.values() if isinstance(parameters, nn.Module) else parameters
        self.names, self.parameters = list(named), list({id(p): p for p in given}.values())
        self._held = [] if self.module is None else parameters_in(self.module)
        self.weights = _joined(self.parameters)
        sizes = [_real(parameter).numel() for parameter in self.parameters]
        self._offsets = list(accumulate(sizes, initial=0))
        if self.module is not None and not holds_foreign_code(self.module):
            for parameter, view in zip(self.parameters, self.split(self.weights), strict=True):
                parameter.data = view
        self.learning_rate = torch.as_tensor(learning_rate, device=self.weights.device)
        self.max_grad_norm, self.weight_decay = max_grad_norm, weight_decay
        self.state: dict[str, Tensor] = {}

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`, a single number."""
        gradients = self._gradients(loss)
        if any(gradient is not None for gradient in gradients):
            if self.weight_decay:
                self._decay()
            self._apply(gradients)

    def current_parameters(self) -> list[Tensor]:
        """Those that its next step moves: whichever now have the names of its own."""
        if self.module is None:
            return self.parameters
        named, ours = dict(self.module.named_parameters()), set(map(id, self.parameters))
        pairs = zip(self.parameters, map(named.get, self.names, self.parameters), strict=True)
        return [old if id(new) in ours else new for old, new in pairs]

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of `vector` in the parameters' shapes."""
        return [
            vector.as_strided(real.shape, real.contiguous().stride(), offset)
            for real, offset in zip(map(_real, self.parameters), self._offsets, strict=False)
        ]

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self.state)

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            if state[name].shape == tensor.shape:
                tensor.copy_(state[name])
            else:  # format 1 kept no moments for frozen parameters
                learns = [p.new_full(p.shape, p.requires_grad) for p in self.parameters]
                tensor[_joined(learns).bool()] = state[name].to(tensor.device)

    def _step(self, weights: Tensor, gradient: Tensor) -> None:
        """Change `weights` in place. Both are flat."""
        raise NotImplementedError

    def _apply(self, gradients: Gradients) -> None:
        pairs = list(zip(self.parameters, gradients, strict=True))
        gradient = _joined([torch.zeros_like(p) if g is None else g for p, g in pairs])
        if self.max_grad_norm is not None:
            norm = gradient.dot(gradient).sqrt()
            gradient = gradient * (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
        if self._all_lie_in_weights() and not any(g is None for g in gradients):
            return self._step(self.weights, gradient)
        self._step(weights := _joined(self.parameters), gradient)
        for (parameter, own), stepped in zip(pairs, self.split(weights), strict=True):
            if own is not None:
                _real(parameter.detach()).copy_(stepped)

    @torch.no_grad()
    def _decay(self) -> None:
        """Apart from the gradient, as in AdamW (Loshchilov and Hutter, 2019)."""
        learning = [parameter for parameter in self.parameters if parameter.requires_grad]
        is_whole = len(learning) == len(self.parameters) and self._all_lie_in_weights()
        factor = 1 - self.learning_rate * self.weight_decay
        for weights in [self.weights] if is_whole else learning:
            weights.mul_(factor)

    def _all_lie_in_weights(self) -> bool:
        storage = self.weights.untyped_storage()
        return all(
            parameter.untyped_storage() is storage and parameter.storage_offset() == offset
            for parameter, offset in zip(self.parameters, self._offsets, strict=False)
        )

    def _gradients(self, loss: Tensor) -> Gradients:
        if self.module is not None:
            self._follow(self.module)
        learning = [parameter for parameter in self.parameters if parameter.requires_grad]
        if not (learning and loss.requires_grad):
            return [None] * len(self.parameters)
        found = iter(torch.autograd.grad(loss, learning, materialize_grads=True))
        return [next(found) if p.requires_grad else None for p in self.parameters]

    def _follow(self, module: nn.Module) -> None:
        held = parameters_in(module)
        if len(held) == len(self._held) and all(map(is_, held, self._held)):
            return
        current = self.current_parameters()
        for name, old, new in zip(self.names, self.parameters, current, strict=True):
            if new.shape != old.shape:
                raise RunError(f"{name} has changed its shape, so it needs a new optimiser")
        self.parameters[:], self._held = current, held


class Adam(Optimizer):
    def __init__(
        self,
        parameters: nn.Module | Iterable[Tensor],
        learning_rate: Tensor | float,
        max_grad_norm: float | None = None,
        eps: float = 1e-8,
        *,
        weight_decay: float = 0.0,
        beta1: float = 0.9,
    ) -> None:
        super().__init__(parameters, learning_rate, max_grad_norm, weight_decay)
        self.eps, self.beta1 = eps, beta1
        self.state = {
            "steps": self.weights.new_zeros(()),
            "mean": torch.zeros_like(self.weights),
            "square": torch.zeros_like(self.weights),
        }
        self._one = self.weights.new_ones(())
        self._moments = [self.split(self.state[name]) for name in ("mean", "square")]

    def _apply(self, gradients: Gradients) -> None:
        dtype, parameters = self.weights.dtype, self.parameters
        parts = [
            gradient.contiguous()
            for gradient, parameter in zip(gradients, parameters, strict=True)
            if gradient is not None and parameter.dtype == dtype and parameter.is_contiguous()
        ]
        if self.max_grad_norm is None and len(parts) == len(parameters):  # nothing need be joined
            self._step_each(parameters, parts, *self._moments)
        else:
            super()._apply(gradients)

    def _step(self, weights: Tensor, gradient: Tensor) -> None:
        self._step_each([weights], [gradient], [self.state["mean"]], [self.state["square"]])

    @torch.no_grad()
    def _step_each(self, weights: list[Tensor], *others: list[Tensor]) -> None:
        gradients, means, squares = others
        steps = self.state["steps"].add_(self._one)
        adam_step(
            weights, gradients, means, squares, steps, self.learning_rate, self.eps, self.beta1
        )


class RMSprop(Optimizer):
    """TensorFlow's variant starts the mean square at 1, and has eps inside the root."""

    def __init__(
        self,
        parameters: nn.Module | Iterable[Tensor],
        learning_rate: Tensor | float,
        max_grad_norm: float | None = None,
        like_tensorflow: bool = False,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, learning_rate, max_grad_norm, weight_decay)
        self.like_tensorflow = like_tensorflow
        self.state = {"square": torch.full_like(self.weights, float(like_tensorflow))}

    def _step(self, weights: Tensor, gradient: Tensor) -> None:
        square = self.state["square"].lerp_(gradient * gradient, 0.01)
        root = (square + 1e-5).sqrt() if self.like_tensorflow else square.sqrt() + 1e-5
        weights.addcdiv_(gradient * self.learning_rate, root, value=-1)


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@torch.no_grad()
def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([_real(tensor).flatten() for tensor in tensors])
