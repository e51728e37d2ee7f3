"""Target networks: frozen copies that trail the networks that learn."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def frozen_copy(network: M) -> M:
    return deepcopy(network).requires_grad_(False)


class Polyak:
    """Moves a target toward its network. Buffers, such as batch statistics, are copied."""

    def __init__(self, network: nn.Module, target: nn.Module) -> None:
        self.sources: list[Tensor] = list(network.parameters())
        self.targets: list[Tensor] = list(target.parameters())
        pairs = zip(network.modules(), target.modules(), strict=True)
        self.with_buffers = [pair for pair in pairs if list(pair[0].buffers(recurse=False))]

    @torch.no_grad()
    def step(self, tau: float) -> None:
        for trailing, leading in zip(self.targets, self.sources, strict=True):
            trailing.lerp_(leading, tau)
        for source, target in self.with_buffers:
            for name, buffer in source.named_buffers(recurse=False):
                target.get_buffer(name).copy_(buffer)
