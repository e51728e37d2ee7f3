"""The named tensors that a loss gives, and the checks on them."""

from typing import NamedTuple

import torch
from torch import Tensor

from rl_runner.errors import RunError

Metrics = dict[str, Tensor]
CLASHING = "clashing_"
"""Goes before the name of a user's metric where one of ours has that name too."""


def require_shape(shape: torch.Size, **tensors: Tensor) -> None:
    """Refuse what would broadcast: [batch, 1] against [batch] gives a wrong loss silently."""
    for name, tensor in tensors.items():
        if tensor.shape != shape:
            raise ValueError(f"{name} has the shape {list(tensor.shape)}, not {list(shape)}.")


def loss_in(metrics: Metrics, name: str) -> Tensor:
    """From what a `compute_*` method gave, which may be a user's."""
    if not isinstance(metrics, dict) or name not in metrics:
        found = f"only {', '.join(metrics)}" if isinstance(metrics, dict) else "no dict"
        raise RunError(f"a loss method must give a dict of tensors with {name!r}, and gave {found}")
    return metrics[name]


def merged(first: Metrics, second: Metrics) -> Metrics:
    """Neither overwrites the other's."""
    return {CLASHING * (name in second) + name: value for name, value in first.items()} | second


def without_priorities(metrics: Metrics) -> tuple[Metrics, Tensor | None]:
    """What is logged, and apart from it what goes back to replay."""
    return metrics, metrics.pop("priorities", None)


def detached(metrics: Metrics) -> Metrics:
    return {name: value.detach() for name, value in metrics.items()}


class PackedMetrics(NamedTuple):
    """As one vector, since each tensor that a kernel gives out costs time."""

    names: dict[str, None]
    values: Tensor

    @classmethod
    def of(cls, metrics: Metrics) -> "PackedMetrics":
        floats = [metric.detach().float() for metric in metrics.values()]
        means = [each.mean() if each.ndim else each for each in floats]
        return cls(dict.fromkeys(metrics), torch.stack(means))
