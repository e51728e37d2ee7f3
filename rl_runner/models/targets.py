"""Target networks: frozen copies that trail the networks that learn."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import nn

from rl_runner.core.torch_internals import children_of, tensors_of

M = TypeVar("M", bound=nn.Module)


def frozen_copy(network: M) -> M:
    """A target for `network`. An optimiser of a module that holds it passes over it."""
    target = deepcopy(network).requires_grad_(False)
    vars(target)["_is_target"] = True
    return target


def parameters_outside_targets(module: nn.Module) -> dict[str, nn.Parameter]:
    targets = [
        part for part in module.modules() if part is not module and vars(part).get("_is_target")
    ]
    trailing = {id(p) for target in targets for p in target.parameters() if not p.requires_grad}
    return {name: p for name, p in module.named_parameters() if id(p) not in trailing}


@torch.no_grad()
def move_toward(target: nn.Module, network: nn.Module, tau: float) -> None:
    """Polyak averaging. Buffers, such as batch statistics, are copied."""
    moved, pending = set(), [(target, network)]
    while pending:
        trailing, leading = pending.pop()
        (parameters, buffers), (goals, statistics) = tensors_of(trailing), tensors_of(leading)
        for name, parameter in parameters.items():
            if parameter is not None and id(parameter) not in moved:  # a shared one moves once
                moved.add(id(parameter))
                parameter.lerp_(goals[name] if name in goals else getattr(leading, name), tau)
        for name, buffer in buffers.items():
            if buffer is not None:
                buffer.copy_(statistics[name])
        followed = children_of(leading)
        pending += [(c, followed[n]) for n, c in children_of(trailing).items() if c is not None]
