"""The user's own networks, named in the config, and checked against what will call them."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rl_runner.core.tensors import Observations, leaves_of, mapped, to_tensors
from rl_runner.errors import InputError
from rl_runner.models.modules import evaluating, parameters_in
from rl_runner.spaces import ObservationLayout
from rl_runner.system.imports import import_class
from rl_runner.system.signatures import signature_of

M = TypeVar("M", bound=nn.Module)


class SeparateCritics(nn.Module):
    """What StackedCritics does, with one module for each critic."""

    def __init__(self, critics: list[nn.Module]) -> None:
        super().__init__()
        self.critics = nn.ModuleList(critics)

    def forward(self, observations: Tensor, actions: Tensor, member: int | None = None) -> Tensor:
        rows, shape = (observations.flatten(0, -2), actions.flatten(0, -2)), actions.shape[:-1]
        if member is not None:
            return self.critics[member](*rows).reshape(shape)
        return torch.stack([critic(*rows).reshape(shape) for critic in self.critics])


class OwnEncoder(nn.Module):
    """Gives the user's module observations in the env's own structure."""

    def __init__(self, module: nn.Module, layout: ObservationLayout) -> None:
        super().__init__()
        self.module, self._layout = module, layout

    def forward(self, observations: Observations) -> Tensor:
        if (first := leaves_of(observations)[0]).ndim > len(self._layout.leaves[0].space.shape) + 1:
            rows = mapped(lambda leaf: leaf.flatten(0, 1), observations)
            return self(rows).unflatten(0, first.shape[:2])
        leaves = [x.float() if x.dtype == torch.uint8 else x for x in leaves_of(observations)]
        given, module = self._layout.join(leaves), self.module
        # Dropout and batch statistics are for learning: not for acting, nor for targets.
        if torch.is_grad_enabled() and any(
            p is not None and p.requires_grad for p in parameters_in(module)
        ):
            return module(given)
        with evaluating(module):
            return module(given)


def custom_encoder(reference: str, layout: ObservationLayout) -> tuple[nn.Module, int]:
    """The encoder, and how many features it gives."""
    key = "algo.encoder"
    encoder_class = import_class(reference, nn.Module, key)
    _require_parameters(key, reference, encoder_class.__init__, ["observation_space"])
    _require_parameters(key, reference, encoder_class.forward, ["observations"])
    encoder = OwnEncoder(encoder_class(deepcopy(layout.space)), layout)
    with torch.no_grad():
        output = encoder(to_tensors(layout.lowest(2)))
    if not (isinstance(output, Tensor) and output.ndim == 2 and len(output) == 2):
        given = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"{key}: for a batch of 2, {reference} must give a tensor of the shape "
            f"[2, features], and it gave {given}."
        )
    return encoder, output.shape[1]


def custom_actor(reference: str, observation_size: int, output_size: int) -> nn.Module:
    sizes = {"observation_size": observation_size, "output_size": output_size}
    inputs = {"observations": observation_size}
    return _build("algo.actor_arch", reference, sizes, inputs, [(output_size,)])


def custom_critics(
    reference: str, observation_size: int, action_size: int, count: int
) -> nn.Module:
    sizes = {"observation_size": observation_size, "action_size": action_size}
    inputs = {"observations": observation_size, "actions": action_size}
    critics = [
        _build("algo.critic_arch", reference, sizes, inputs, [(), (1,)]) for _ in range(count)
    ]
    return SeparateCritics(critics)


def custom_subclass(key: str, reference: str | None, base: type[M]) -> type[M]:
    """The user's subclass of `base`, which is made with the same arguments, or else `base`."""
    if reference is None:
        return base
    subclass = import_class(reference, base, key)
    _, *names = signature_of(base.__init__).parameters
    _require_parameters(key, reference, subclass.__init__, names)
    return subclass


def _build(
    key: str,
    reference: str,
    sizes: dict[str, int],
    inputs: dict[str, int],
    row_shapes: list[tuple[int, ...]],
) -> nn.Module:
    network_class = import_class(reference, nn.Module, key)
    _require_parameters(key, reference, network_class.__init__, sizes)
    _require_parameters(key, reference, network_class.forward, inputs)
    network = network_class(*sizes.values())
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise InputError(f"{key}: {reference} has no parameters to learn.")
    with torch.no_grad():
        output = network.eval()(*(torch.zeros(2, size) for size in inputs.values()))
    if not isinstance(output, Tensor) or output.shape not in [(2, *row) for row in row_shapes]:
        given = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"{key}: for a batch of 2, {reference} must give a tensor of the shape "
            f"{[2, *row_shapes[0]]}, and it gave {given}."
        )
    return network.train()


def _require_parameters(key: str, reference: str, method: Any, names: Collection[str]) -> None:
    try:
        signature_of(method).bind("self", *names)
    except TypeError:
        expected = f"{method.__name__}(self, {', '.join(names)})"
        raise InputError(f"{key}: {reference} must have the method {expected}.") from None
