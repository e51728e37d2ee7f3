"""The policy and state-value networks of PPO and A2C."""

import math
from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations
from rl_runner.models.distributions import Distribution
from rl_runner.models.encoders import Encoder
from rl_runner.models.mlp import MLP
from rl_runner.models.policy import ActingNetwork


class ActorCritic(ActingNetwork):
    """Two separate MLPs. Behind an encoder, the two share all but their last layer."""

    def __init__(
        self,
        encoder: nn.Module | None,
        size: int,
        distribution: Distribution,
        hidden_sizes: Sequence[int],
        activation: str,
        layer_norm: bool = False,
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

    def forward(self, observations: Observations) -> tuple[Tensor, Tensor]:
        """The distribution's inputs, [batch, size], and the values, [batch]."""
        features = self._shared(observations)
        return self.actor(features), self.critic(features).squeeze(-1)

    def act(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        return self.distribution.choose(self.actor(self._shared(observations)), noise)

    def value(self, observations: Observations) -> Tensor:
        return self.critic(self._shared(observations)).squeeze(-1)

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        return self.distribution.draw_noise(stream, batch_size)

    def _shared(self, observations: Observations) -> Tensor:
        features = observations if self.encoder is None else self.encoder(observations)
        return features if self.trunk is None else self.trunk(features)
