"""An algorithm's weights wherever it keeps them, and what must hold of them all through a run."""

import math
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl_runner.algorithms.base import Algorithm, attributes_in
from rl_runner.algorithms.optimizers import Optimizer
from rl_runner.errors import RunError
from rl_runner.models.layers.mlp import MLP
from rl_runner.system.object_graph import walk

_OPTIMIZERS = (Optimizer, torch.optim.Optimizer)


def held_by(attributes: dict[str, Any], *skipped: Any) -> dict[str, Any]:
    """Tensors, arrays and optimisers, each under its shortest path as Python writes it."""
    held: dict[str, Any] = {}
    for _, path, value, _ in walk(attributes, skipped, ends=(*_OPTIMIZERS, MLP)):
        if type(value) is MLP:  # which hides nothing, and would be most of a walk
            held |= dict(value.named_parameters(_as_written(path)))
        elif isinstance(value, MLP):
            held |= held_by({f"{path}.{n}": v for n, v in vars(value).items()}, value, *skipped)
        elif isinstance(value, (Tensor, np.ndarray, *_OPTIMIZERS)):
            held[_as_written(path)] = value
    return held


def held_by_algorithm(algorithm: Algorithm, with_policy: bool = False) -> dict[str, Any]:
    acting = {"policy.network": algorithm.policy.network} if with_policy else {}
    skipped = algorithm, algorithm.policy, algorithm.observation_layout
    return held_by(attributes_in(algorithm) | acting, *skipped)


def _as_written(path: str) -> str:
    return re.sub(r"\._(?:modules|parameters|buffers)\['(.*?)'\]", r".\1", path)


def is_weight(value: Any) -> bool:
    is_learnable = isinstance(value, Tensor) and value.requires_grad and value.is_leaf
    return is_learnable or isinstance(value, nn.Parameter)


class Inventory:
    """What an algorithm holds now."""

    def __init__(self, algorithm: Algorithm) -> None:
        policy, own = algorithm.policy, held_by_algorithm(algorithm)
        self.own = {name: value for name, value in own.items() if is_weight(value)}
        self.acting = {f"policy.{name}": weight for name, weight in policy.named_parameters()}
        self.optimizers = [_weights_of(v) for v in own.values() if isinstance(v, _OPTIMIZERS)]
        """The weights of each."""
        self.optimized = {id(weight) for weights in self.optimizers for weight in weights}

    def is_left_out(self, weight: Tensor) -> bool:
        return weight.requires_grad and id(weight) not in self.optimized


def _weights_of(optimizer: Any) -> list[Tensor]:
    if isinstance(optimizer, Optimizer):
        return optimizer.current_parameters()
    return [weight for group in optimizer.param_groups for weight in group["params"]]


class WeightWatch:
    """Follows an algorithm from its start. It is asked before every evaluation and checkpoint."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm, first = algorithm, Inventory(algorithm)
        self.acting_names = set(first.acting)
        named = first.own | first.acting
        self.trained = {name: w for name, w in named.items() if id(w) in first.optimized}
        own_names = {id(weight): name for name, weight in first.own.items()}
        self.own_names = {name: own_names.get(id(w), "") for name, w in first.acting.items()}

    def require_sound(self) -> None:
        now = Inventory(self.algorithm)
        if name := self.find_non_finite(now):
            raise RunError(f"the weights in {name} hold NaN or infinity: training diverged")
        if fault := self.find_fault(now):
            raise RunError(fault)

    def find_non_finite(self, now: Inventory | None = None) -> str | None:
        """A broken gradient shows in a loss only one update later: too late for a checkpoint."""
        now = now or Inventory(self.algorithm)
        for name, weight in (now.own | now.acting).items():
            if math.isfinite(abs(weight.detach().sum().item())):
                continue
            # A frozen one may be a mask, with infinities on purpose.
            if (~weight.isfinite() if weight.requires_grad else weight.isnan()).any():
                return name
        return None

    def find_fault(self, now: Inventory) -> str | None:
        """A network that was put in another's place, without all that goes with that."""
        for name, weight in (now.own | now.acting).items():
            if not now.is_left_out(weight):
                continue
            if name in now.acting and name not in self.acting_names:
                return (
                    f"{name} was added in the course of the run, and no optimiser trains it. "
                    "Make it in `build`, before the optimiser"
                )
            if name in self.trained and weight is not self.trained[name]:
                return (
                    f"{name} was replaced, and no optimiser trains the new one. Make its "
                    "optimiser anew too, or freeze it with requires_grad_(False)"
                )
            was_trained = name in now.acting and name in self.trained
            if was_trained and now.own.get(self.own_names[name]) is not weight:
                return (
                    f"evaluation acts with {name}, which training has left behind. Keep the "
                    "network that `build` returns as an attribute, and assign its successor to that"
                )
        return None
