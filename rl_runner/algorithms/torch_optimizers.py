"""An optimiser of torch.optim as one of ours, which follows the run's schedule and limit."""

import math
from collections.abc import Callable, Collection
from copy import deepcopy
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rl_runner.algorithms.optimizers import Gradients, Optimizer
from rl_runner.core.torch_internals import count_as_stepped, has_step_hooks
from rl_runner.errors import InputError
from rl_runner.models.targets import parameters_outside_targets
from rl_runner.system.signatures import signature_of

Group = dict[str, Any]


class _Moments(NamedTuple):
    """Of one group of parameters."""

    steps: Tensor
    """In float64, since 1 - 0.999^t loses most of its digits."""
    mean: Tensor
    square: Tensor
    third: Tensor
    """AMSGrad's largest square, or RMSprop's momentum."""


def _adam(group: Group, own: _Moments, gradient: Tensor) -> Tensor:
    mean, correction = _corrected(group, own, gradient)
    square = own.third.copy_(own.third.maximum(own.square)) if group["amsgrad"] else own.square
    return mean / (square.sqrt() / correction.sqrt().to(mean.dtype) + group["eps"])


def _radam(group: Group, own: _Moments, gradient: Tensor) -> Tensor:
    """Liu et al. (2020). Until the variance can be trusted, it is SGD with momentum."""
    mean, correction = _corrected(group, own, gradient)
    beta2 = group["betas"][1]
    longest = 2 / (1 - beta2) - 1
    length = (longest - 2 * own.steps * (1 - correction) / correction).clamp(min=5)
    trust = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
    rectified = (
        mean * (trust * correction).sqrt().to(mean.dtype) / (own.square.sqrt() + group["eps"])
    )
    return torch.where(own.steps < _first_rectified_step(beta2), mean, rectified)


@cache
def _first_rectified_step(beta2: float) -> float:
    longest = 2 / (1 - beta2) - 1
    steps = (t for t in count(1) if longest - 2 * t * beta2**t / (1 - beta2**t) > 5)
    return next(steps) if longest > 5 else math.inf


def _corrected(group: Group, own: _Moments, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The mean without its bias, and the share of the square that is there."""
    beta1, beta2 = group["betas"]
    own.mean.lerp_(gradient, 1 - beta1)
    own.square.lerp_(gradient * gradient, 1 - beta2)
    return own.mean / (1 - beta1**own.steps).to(gradient.dtype), 1 - beta2**own.steps


def _rmsprop(group: Group, own: _Moments, gradient: Tensor) -> Tensor:
    square = own.square.lerp_(gradient * gradient, 1 - group["alpha"])
    if group["centered"]:
        square = square - own.mean.lerp_(gradient, 1 - group["alpha"]).square()
    direction = gradient / (square.sqrt() + group["eps"])
    return own.third.mul_(group["momentum"]).add_(direction) if group["momentum"] else direction


def _sgd(group: Group, own: _Moments, gradient: Tensor) -> Tensor:
    if not (momentum := group["momentum"]):
        return gradient
    dampened = torch.where(own.steps > 1, gradient * (1 - group["dampening"]), gradient)
    own.mean.mul_(momentum).add_(dampened)
    return gradient.add(own.mean, alpha=momentum) if group["nesterov"] else own.mean


_DIRECTIONS: dict[type, Callable[[Group, _Moments, Tensor], Tensor]] = {
    torch.optim.Adam: _adam,
    torch.optim.AdamW: _adam,
    torch.optim.RAdam: _radam,
    torch.optim.RMSprop: _rmsprop,
    torch.optim.SGD: _sgd,
}


class FromTorch(Optimizer):
    """It reads the groups of `given` at each step, so a scheduler of torch's takes effect too."""

    def __init__(
        self,
        given: torch.optim.Optimizer,
        network: nn.Module,
        learning_rate: Tensor,
        first_rate: float,
        max_grad_norm: float | None,
    ) -> None:
        """`learning_rate` is the run's, which starts at `first_rate`. Every group follows it."""
        learning = set(map(id, parameters_outside_targets(network).values()))
        targets = set(map(id, network.parameters())) - learning
        groups = [[p for p in g["params"] if id(p) not in targets] for g in given.param_groups]
        chosen = [parameter for group in groups for parameter in group]
        super().__init__(network, learning_rate, max_grad_norm, 0.0, chosen)
        self.given, self.first_rate = given, first_rate or 1.0
        self._counts = list(map(len, groups))
        for group in given.param_groups:
            if group.get("lr") is learning_rate:  # which is not to fall twice
                group["lr"] = first_rate

    def rates(self) -> dict[str, float]:
        return rates_of(self.given, float(self.learning_rate) / self.first_rate)


class Translated(FromTorch):
    """The rule of `given`, on flat vectors and without a branch on a tensor."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state = {name: torch.zeros_like(self.weights) for name in _Moments._fields}
        self.state["steps"] = self.weights.new_zeros((), dtype=torch.float64)
        count_as_stepped(self.given)

    @torch.no_grad()
    def _step(self, weights: Tensor, gradient: Tensor) -> None:
        steps, first = self.state["steps"].add_(1), 0
        for group, size in zip(self.given.param_groups, self._counts, strict=True):
            part = slice(self._offsets[first], self._offsets[first := first + size])
            if size:
                moments = _Moments(steps, *(self.state[n][part] for n in _Moments._fields[1:]))
                self._step_group(group, moments, weights[part], gradient[part])

    def _step_group(self, group: Group, own: _Moments, weights: Tensor, gradient: Tensor) -> None:
        rate, kind = self.learning_rate * (group["lr"] / self.first_rate), type(self.given)
        gradient = -gradient if group["maximize"] else gradient
        if decay := group["weight_decay"]:
            if kind is torch.optim.AdamW or group.get("decoupled_weight_decay"):
                weights.mul_(1 - rate * decay)
            else:
                gradient = gradient.add(weights, alpha=decay)
        weights.sub_(rate * _DIRECTIONS[kind](group, own, gradient))

    def state_dict(self) -> dict[str, Any]:
        """With the rates, which a scheduler may have moved."""
        return super().state_dict() | {"rates": [g["lr"] for g in self.given.param_groups]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for group, rate in zip(self.given.param_groups, state["rates"], strict=True):
            if isinstance(group["lr"], Tensor):  # which its owner may go on changing
                group["lr"].copy_(rate)
            else:
                group["lr"] = rate


class Foreign(FromTorch):
    """Any other, which takes its own steps."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        name, step = type(self.given).__name__, signature_of(self.given.step)
        if any(
            each.default is each.empty and each.name == "closure"
            for each in step.parameters.values()
        ):
            raise InputError(
                f"build_optimizer gave {name}, whose step needs a closure. Use another."
            )
        self.obstacle = (
            f"the optimiser {name} is not one of torch's plain "
            f"{', '.join(kind.__name__ for kind in _DIRECTIONS)}"
        )

    def current_parameters(self) -> list[Tensor]:
        return self.parameters

    def forget(self, parameters: Collection[Tensor]) -> None:
        for parameter in parameters:
            self.given.state.pop(parameter, None)

    def _apply(self, gradients: Gradients) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = None if gradient is None else gradient.clone()  # two may be one tensor
        limit = math.inf if self.max_grad_norm is None else self.max_grad_norm
        self.gradient_norm.copy_(nn.utils.clip_grad_norm_(self.parameters, limit))
        share = float(self.learning_rate) / self.first_rate
        rates = [(group, group["lr"]) for group in self.given.param_groups if group.get("lr")]
        for group, rate in rates:
            group["lr"] = rate * share
        self.given.step()
        for group, rate in rates:
            group["lr"] = rate
        self.given.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"given": self.given.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.given.load_state_dict(deepcopy(state["given"]))  # or it would keep those very tensors


def adapted(given: Any, *arguments: Any) -> Optimizer:
    """What `build_optimizer` gave. The `arguments` are the others of `FromTorch`."""
    if isinstance(given, Optimizer):
        return given
    if not isinstance(given, torch.optim.Optimizer):
        raise InputError(
            "build_optimizer must return an optimiser of torch.optim, or what `self.build_adam` "
            f"gives, and not {type(given).__name__}."
        )
    is_known = type(given) in _DIRECTIONS and not has_step_hooks(given)
    return (Translated if is_known else Foreign)(given, *arguments)


def rates_of(optimizer: torch.optim.Optimizer, share: float = 1.0) -> dict[str, float]:
    """One that finds its own step size has none."""
    return {
        "learning_rate" + f"_{number}" * bool(number): float(group["lr"]) * share
        for number, group in enumerate(optimizer.param_groups)
        if group.get("lr") is not None
    }
