"""Optimisers whose step is a few calls, whatever the network.

Our algorithms do without torch.optim, whose first use costs seconds of imports, and whose step has
Python control flow that cannot be traced.
"""

from collections.abc import Collection, Iterable
from itertools import accumulate, compress
from operator import is_
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.core.torch_internals import adam_step
from rl_runner.errors import RunError
from rl_runner.models.layers.normalized import UnitDense, rescale_weights
from rl_runner.models.modules import holds_foreign_code, parameters_in
from rl_runner.models.targets import parameters_outside_targets

Gradients = list[Tensor | None]
"""One for each parameter: None if it is frozen, and zeros if the loss does not depend on it."""


class Optimizer:
    """Given a module, it follows parameters that are replaced there. They must be on their device.

    Its moments are flat vectors. Our own networks' weights are views of one too, which saves two
    copies a step, but any parameter may leave that vector at any time.
    """

    obstacle = ""
    """Why it cannot run as native code."""
    first_square = 0.0
    critics: tuple[int, ...] = ()
    """The places of the parameters that move `critic_factor` times as far as the rule says."""
    critic_factor = 1.0

    def __init__(
        self,
        parameters: nn.Module | Iterable[Tensor],
        learning_rate: Tensor | float,
        max_grad_norm: float | None,
        weight_decay: float,
        chosen: Iterable[Tensor] | None = None,
    ) -> None:
        """The `chosen` parameters, which may lie outside the module, take the place of its own."""
        self.module = parameters if isinstance(parameters, nn.Module) else None
        named = {} if self.module is None else parameters_outside_targets(self.module)
        given = named.values() if isinstance(parameters, nn.Module) else parameters
        self.parameters = list({id(p): p for p in (given if chosen is None else chosen)}.values())
        names = {id(parameter): name for name, parameter in named.items()}
        self.names = [names.get(id(parameter), "") for parameter in self.parameters]
        self._held = [] if self.module is None else parameters_in(self.module)
        self.weights = _joined(self.parameters)
        sizes = [_real(parameter).numel() for parameter in self.parameters]
        self._offsets = list(accumulate(sizes, initial=0))
        if self.module is not None and all(self.names) and not holds_foreign_code(self.module):
            for parameter, view in zip(self.parameters, self.split(self.weights), strict=True):
                parameter.data = view
        self.learning_rate = torch.as_tensor(learning_rate, device=self.weights.device)
        self.max_grad_norm, self.weight_decay = max_grad_norm, weight_decay
        self.state: dict[str, Tensor] = {}
        self.gradient_norm = self.weights.new_full((), -1)
        """Of the latest step, before any limit. It is -1 until one has been measured."""
        parts = [] if self.module is None else self.module.modules()
        self._rescales = any(isinstance(part, UnitDense) for part in parts)

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`, a single number."""
        gradients = self._gradients(loss)
        if all(gradient is None for gradient in gradients):
            return
        critics = [self.parameters[place].detach() for place in self.critics]
        before = [weights.clone() for weights in critics]
        if self.weight_decay:
            self._decay()
        self._apply(gradients)
        for weights, start in zip(critics, before, strict=True):
            weights.lerp_(start, 1 - self.critic_factor)
        if self._rescales and self.module is not None:
            rescale_weights(self.module)

    def speed_up_critics(self, factor: float) -> None:
        """A step is proportional to its rate, so this gives them `factor` times the rate."""
        parts = [] if self.module is None else self.module.modules()
        own = {
            id(p) for part in parts if getattr(part, "is_critic", False) for p in part.parameters()
        }
        self.critics = tuple(n for n, p in enumerate(self.parameters) if id(p) in own)
        self.critic_factor = factor

    def rates(self) -> dict[str, float]:
        """The true ones, by their names in the log."""
        rate = float(self.learning_rate)
        if len(self.critics) == len(self.parameters):
            return {"learning_rate": rate * self.critic_factor}
        of_critics = {"critic_learning_rate": rate * self.critic_factor} if self.critics else {}
        return {"learning_rate": rate} | of_critics

    def forget(self, parameters: Collection[Tensor]) -> None:
        """Their moments start again, and the count of steps too if they are all that it has."""
        lost = set(map(id, parameters))
        are_lost = [id(parameter) in lost for parameter in self.current_parameters()]
        for name, tensor in self.state.items():
            if name == "steps":
                tensor.mul_(not all(are_lost))
                continue
            for part in compress(self.split(tensor), are_lost):
                part.fill_(self.first_square if name == "square" else 0)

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

    def state_dict(self) -> dict[str, Any]:
        return self.state | {"gradient_norm": self.gradient_norm}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.gradient_norm.copy_(state["gradient_norm"])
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
        self.gradient_norm.copy_(norm := gradient.dot(gradient).sqrt())
        if self.max_grad_norm is not None:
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
            if self.module is not None:
                flat = [part.view(-1) for part in parts]
                self.gradient_norm.copy_(torch.stack([g.dot(g) for g in flat]).sum().sqrt())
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
        self.like_tensorflow, self.first_square = like_tensorflow, float(like_tensorflow)
        self.state = {"square": torch.full_like(self.weights, self.first_square)}

    def _step(self, weights: Tensor, gradient: Tensor) -> None:
        square = self.state["square"].lerp_(gradient * gradient, 0.01)
        root = (square + 1e-5).sqrt() if self.like_tensorflow else square.sqrt() + 1e-5
        weights.addcdiv_(gradient * self.learning_rate, root, value=-1)


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@torch.no_grad()
def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([_real(tensor).flatten() for tensor in tensors])
