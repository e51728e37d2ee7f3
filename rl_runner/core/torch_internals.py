"""Every use of torch's private names, each with its reason. Look here when a new torch breaks."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class OperationWatcher(TorchDispatchMode):
    """Sees each operation as it runs, those of the backward pass too, which nothing public does."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it imports it, which takes seconds


def schema_of(operation: Any) -> Any:
    """An operation's argument names and defaults, and which it writes to. Nothing public says."""
    return operation._schema


def adam_step(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: Tensor,
    learning_rate: Tensor,
    eps: float,
) -> None:
    """One call in place of a dozen. Its public face, torch.optim, costs seconds of imports."""
    torch._fused_adam_(
        weights,
        gradients,
        means,
        squares,
        [],
        [steps] * len(weights),
        lr=learning_rate,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        eps=eps,
        amsgrad=False,
        maximize=False,
    )


# The families of layers that act otherwise in training mode have no public base class.
LAYERS_WITH_MODES = (torch.nn.modules.batchnorm._BatchNorm, torch.nn.modules.dropout._DropoutNd)
