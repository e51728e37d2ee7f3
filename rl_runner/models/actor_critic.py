"""The policy and state-value networks of PPO and A2C."""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from rl_runner.core.batches import Inputs
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations, from_leaves, leaves_of
from rl_runner.errors import InputError
from rl_runner.models.distributions import Distribution
from rl_runner.models.encoders import ImageEncoder
from rl_runner.models.layers.mlp import MLP
from rl_runner.models.layers.recurrent import Cell, Recurrence
from rl_runner.models.policy import ActingNetwork

Layers = Callable[[int, int], nn.Module]
"""Makes them, from so many inputs to so many outputs."""


class _Features(NamedTuple):
    for_actor: Tensor
    for_critic: Tensor
    mask: Tensor | None
    carry: Tensor | None


class ActorCritic(ActingNetwork):
    """An actor and a critic, which share the encoder and the `trunk` after it, if there are any.

    With memory, each has a recurrent layer before its own layers, and its `Inputs` have a carry.
    The critic's own layers also get the observation's last leaf, if that is `critic_only`.
    """

    def __init__(
        self,
        encoder: nn.Module | None,
        trunk: MLP | None,
        size: int,
        distribution: Distribution,
        make_actor: Layers,
        make_critic: Layers,
        is_masked: bool = False,
        cell: Cell | None = None,
        cell_size: int = 0,
        critic_only_size: int = 0,
    ) -> None:
        """`size` is that of the shared layers' output, or without any of the observation."""
        super().__init__()
        self.distribution, self.encoder, self.trunk = distribution, encoder, trunk
        self.is_masked, self.memory, self.critic_only = is_masked, None, bool(critic_only_size)
        if cell is not None:
            self.memory = Recurrence(cell, size, cell_size)
            size, self.remembered = cell_size, self.memory.state_size
        self.actor = make_actor(size, distribution.size)
        self.critic = make_critic(size + critic_only_size, 1)
        vars(self.critic)["is_critic"] = True

    def initialize_orthogonally(self) -> None:
        """Our own layers. A user's keep the weights that they were made with."""
        for module in self.encoder.modules() if self.encoder is not None else ():
            if isinstance(module, ImageEncoder):
                module.is_orthogonal = True
                module.reset_parameters()
        for layers, gain in ((self.trunk, math.sqrt(2)), (self.actor, 0.01), (self.critic, 1.0)):
            if isinstance(layers, MLP):
                layers.initialize_orthogonally(last_gain=gain)

    def forward(self, observations: Observations, steps: int = 1) -> tuple[Tensor, Tensor]:
        """The distribution's inputs, [batch, size], and the values, [batch]."""
        outputs, values, _ = self.unroll(observations, steps)
        return outputs, values

    def unroll(
        self, observations: Observations, steps: int = 1
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """As `forward`, and the next carry. The rows are `steps` steps of some sequences."""
        found = self._features(observations, steps)
        outputs = self._outputs(found.for_actor, found.mask)
        return outputs, self.critic(found.for_critic).squeeze(-1), found.carry

    def outputs(self, observations: Observations) -> Tensor:
        """The distribution's inputs alone."""
        found = self._features(observations, 1)
        return self._outputs(found.for_actor, found.mask)

    def act(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        return self.distribution.choose(self.outputs(observations), noise)

    def act_and_remember(
        self, observations: Observations, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        inputs = Inputs.of(observations, self.is_masked)
        recalled, state = cast(Recurrence, self.memory)(self._shared(inputs.seen), state)
        return self.distribution.choose(
            self._outputs(recalled.squeeze(0), inputs.mask), noise
        ), state

    def value(self, observations: Observations) -> Tensor:
        return self.critic(self._features(observations, 1).for_critic).squeeze(-1)

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        return self.distribution.draw_noise(stream, batch_size)

    def _features(self, observations: Observations, steps: int) -> _Features:
        if self.memory is None:
            inputs = Inputs.of(observations, self.is_masked)
            features = self._shared(inputs.seen)
            return _Features(features, self._for_critic(features, inputs), inputs.mask, None)
        has_more = len(leaves_of(observations)) > 2 + self.is_masked + self.critic_only
        inputs = Inputs.of(observations, self.is_masked, remembers=has_more)
        if not has_more or inputs.carry.shape[1:] != (2 * self.remembered,):
            raise InputError(
                "This network has memory, and these observations come without its state. Use "
                "`action, state = agent.act(observation, state)`, starting from state=None."
            )
        recalled, carry = self.memory(
            self._shared(inputs.seen), inputs.carry, inputs.serials, steps
        )
        for_actor, for_critic = recalled.unbind(0)
        return _Features(for_actor, self._for_critic(for_critic, inputs), inputs.mask, carry)

    def _for_critic(self, features: Tensor, inputs: Inputs) -> Tensor:
        if not self.critic_only:
            return features
        *_, hidden = inputs.seen
        return torch.cat([features, hidden], dim=-1)

    def _shared(self, seen: Observations) -> Tensor:
        if self.critic_only:
            *others, _ = seen
            seen = from_leaves(others)
        features = seen if self.encoder is None else self.encoder(seen)
        return features if self.trunk is None else self.trunk(features)

    def _outputs(self, features: Tensor, mask: Tensor | None) -> Tensor:
        outputs = self.actor(features)
        return outputs if mask is None else self.distribution.restrict(outputs, mask)
