"""Every use of torch's private names, each with its reason. Look here when a new torch breaks."""

import ctypes
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode


class OperationWatcher(TorchDispatchMode):
    """Sees each operation as it runs, those of the backward pass too, which nothing public does."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it imports it, which takes seconds


def schema_of(operation: Any) -> Any:
    """An operation's argument names and defaults, and which it writes to. Nothing public says."""
    return operation._schema


def decomposition_of(operation: Any) -> Any:
    """The operation in terms of smaller ones, or None. The public table leaves out the norms."""
    from torch._decomp import decomposition_table  # which takes half a second

    if torch.__version__ < "2.13":  # else a decomposition imports it, which may fail in a trace
        import_module("torch._dynamo")
    return decomposition_table.get(operation)


def meaning_of_primitive(operation: Any) -> Any:
    """Decompositions end in primitives, each of which wraps an ordinary operation."""
    return operation.impl_aten if operation.namespace == "prims" else None


def adam_step(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: Tensor,
    learning_rate: Tensor,
    eps: float,
    beta1: float,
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
        beta1=beta1,
        beta2=0.999,
        weight_decay=0.0,
        eps=eps,
        amsgrad=False,
        maximize=False,
    )


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    """Nothing public lists them."""
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def count_as_stepped(optimizer: torch.optim.Optimizer) -> None:
    """Or a scheduler would warn that its `step` has not been called yet."""
    vars(optimizer)["_opt_called"] = True


def vector_math_function(name: str) -> Any:
    """One of the MKL that torch is linked with, or None. Nothing public leads there."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


def address_of(subject: Tensor | torch.UntypedStorage) -> int:
    """Of the C++ object behind it, which a guard can read far sooner than it can ask torch."""
    return subject._cdata


GRADIENT_HOOKS = "_backward_hooks"
"""The attribute of a tensor that `register_hook` fills. Nothing public lists such hooks."""

MODULE_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
"""Every module has these attributes, and keeps the same objects under them for life."""
MODULE_MEMBERS = ("_parameters", "_buffers", "_modules")
"""Those of them whose items a user takes for the module's own attributes."""


# A module's public accessors take longer than the arithmetic of a small layer, so the three
# functions below read its dicts.


def children_of(module: nn.Module) -> dict[str, Any]:
    return module._modules


def tensors_of(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its own parameters, and its own buffers."""
    return module._parameters, module._buffers


def parameters_if_unhooked(module: nn.Module) -> dict[str, Any] | None:
    """None if a hook waits for the module to be called."""
    if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks:
        return None
    return module._parameters
