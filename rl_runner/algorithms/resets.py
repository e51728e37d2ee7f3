"""New first weights for a network that has learned, in the tensors that it has."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.errors import RunError


@torch.no_grad()
def reset_weights(network: nn.Module, keep: float, holders: Iterable[Any]) -> list[Tensor]:
    """Gives those that it has reset. The `target` of any of the `holders` follows its `network`."""
    fresh = _fresh_copy(network).state_dict(keep_vars=True)
    goals = {
        id(tensor): (tensor, fresh[name])
        for name, tensor in network.state_dict(keep_vars=True).items()
        if isinstance(tensor, Tensor) and (tensor.requires_grad or not tensor.equal(fresh[name]))
    }
    moves = list(goals.values())
    for holder in holders:
        leading, target = getattr(holder, "network", None), getattr(holder, "target", None)
        if isinstance(leading, nn.Module) and isinstance(target, nn.Module):
            trailing = target.state_dict(keep_vars=True)
            moves += [
                (trailing[name], goals[id(tensor)][1])
                for name, tensor in leading.state_dict(keep_vars=True).items()
                if id(tensor) in goals and name in trailing
            ]
    for tensor, goal in {id(move[0]): move for move in moves}.values():
        if not keep:
            tensor.copy_(goal)
        elif tensor.is_floating_point():
            tensor.lerp_(goal, 1 - keep)
    return [tensor for tensor, _ in goals.values()]


def _fresh_copy(network: nn.Module) -> nn.Module:
    """What is frozen stays. A weight that no `reset_parameters` sets shows by staying NaN."""
    fresh = deepcopy(network)
    frozen = {
        n: weight.clone() for n, weight in fresh.named_parameters() if not weight.requires_grad
    }
    for weight in fresh.parameters():
        weight.fill_(torch.nan)
    parts: list[Any] = list(fresh.modules())
    for part in reversed(parts):  # so that a module has the last word on its layers
        if hasattr(part, "reset_parameters") and any(p.requires_grad for p in part.parameters()):
            part.reset_parameters()
    for name, weight in fresh.named_parameters():
        if name in frozen:
            weight.copy_(frozen[name])
        elif weight.isnan().any():
            raise RunError(
                f"reinitialize cannot draw {name} anew. Give the module that holds it a method "
                "reset_parameters"
            )
    return fresh
