"""Questions about any module, which may be a user's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from rl_runner.core.torch_internals import children_of, tensors_of

_PLAIN_LAYERS = (nn.ModuleList, nn.Conv2d)


def is_shipped(code: object) -> bool:
    """Of a class or a function."""
    return str(getattr(code, "__module__", "")).startswith("rl_runner.")


def holds_foreign_code(network: nn.Module) -> bool:
    """Such a network may read `self.training`, or care where in memory its weights lie."""
    return not all(
        type(module) in _PLAIN_LAYERS or is_shipped(type(module)) for module in network.modules()
    )


def parameters_in(module: nn.Module) -> list[Tensor]:
    """Quickly, and so with a shared parameter as often as it appears."""
    found = list(tensors_of(module)[0].values())
    for child in children_of(module).values():
        if child is not None:
            found += parameters_in(child)
    return found


def attributes_within(module: nn.Module, path: str, attributes: dict[str, Any]) -> dict[str, str]:
    """The names of the outermost parts of `module` that are also attributes, by their path."""
    if name := next((name for name, part in attributes.items() if part is module), None):
        return {path: name}
    found: dict[str, str] = {}
    for place, child in module.named_children():
        found |= attributes_within(child, f"{path}.{place}", attributes)
    return found


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Evaluation mode, and afterwards each module's own mode again."""
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    for module, training in modes:
        if isinstance(module, nn.RNNBase) and not module.dropout:
            module.training = training  # cuDNN gives it no gradient in evaluation mode
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def training(network: nn.Module) -> Iterator[None]:
    """Training mode, for a network that is otherwise in evaluation mode."""
    network.train()
    try:
        yield
    finally:
        network.eval()
