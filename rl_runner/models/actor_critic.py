"""The policy and state-value networks of PPO and A2C."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

from torch import Tensor, nn

from rl_runner.core.batches import Inputs
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations, leaves_of
from rl_runner.errors import InputError
from rl_runner.models.distributions import Distribution
from rl_runner.models.encoders import Encoder
from rl_runner.models.layers.mlp import MLP
from rl_runner.models.layers.recurrent import Cell, Recurrence
from rl_runner.models.policy import ActingNetwork


class _Features(NamedTuple):
    for_actor: Tensor
    for_critic: Tensor
    mask: Tensor | None
    carry: Tensor | None


class ActorCritic(ActingNetwork):
    """Two separate MLPs. Behind an encoder, the two share all but their last layer.

    With memory, each has a recurrent layer before its MLP, and its `Inputs` have a carry.
    """

    def __init__(
        self,
        encoder: nn.Module | None,
        size: int,
        distribution: Distribution,
        hidden_sizes: Sequence[int],
        activation: str,
        layer_norm: bool = False,
        is_masked: bool = False,
        cell: Cell | None = None,
        cell_size: int = 0,
    ) -> None:
        """`size` is that of the encoder's output, or without one of the observation."""
        super().__init__()
        self.distribution = distribution
        self.encoder = encoder
        make = partial(MLP, activation=activation, layer_norm=layer_norm)
        self.trunk = None
        if self.encoder is not None and hidden_sizes:
            self.trunk = make([size, *hidden_sizes], activate_last=True)
            size, hidden_sizes = hidden_sizes[-1], ()
        self.is_masked, self.memory = is_masked, None
        if cell is not None:
            self.memory = Recurrence(cell, size, cell_size)
            size, self.remembered = cell_size, self.memory.state_size
        self.actor = make([size, *hidden_sizes, distribution.size])
        self.critic = make([size, *hidden_sizes, 1])

    def initialize_orthogonally(self) -> None:
        for module in self.encoder.modules() if isinstance(self.encoder, Encoder) else ():
            if isinstance(module, nn.Conv2d) and module.bias is not None:
                nn.init.orthogonal_(module.weight, math.sqrt(2))
                nn.init.zeros_(module.bias)
        if self.trunk is not None:
            self.trunk.initialize_orthogonally(last_gain=math.sqrt(2))
        self.actor.initialize_orthogonally(last_gain=0.01)
        self.critic.initialize_orthogonally(last_gain=1.0)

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

    def act(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        found = self._features(observations, 1)
        return self.distribution.choose(self._outputs(found.for_actor, found.mask), noise)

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
            return _Features(features, features, inputs.mask, None)
        has_more = len(leaves_of(observations)) > 2 + self.is_masked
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
        return _Features(for_actor, for_critic, inputs.mask, carry)

    def _shared(self, seen: Observations) -> Tensor:
        features = seen if self.encoder is None else self.encoder(seen)
        return features if self.trunk is None else self.trunk(features)

    def _outputs(self, features: Tensor, mask: Tensor | None) -> Tensor:
        outputs = self.actor(features)
        return outputs if mask is None else self.distribution.restrict(outputs, mask)
