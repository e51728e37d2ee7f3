"""Networks that give one value for each discrete action."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from rl_runner.models.mlp import ACTIVATIONS, MLP
from rl_runner.models.noisy import NoisyLinear
from rl_runner.models.policy import ActingNetwork
from rl_runner.randomness import Stream
from rl_runner.tensors import Observations


class QNetwork(ActingNetwork):
    """`forward(observations, noise)` gives [batch, actions]."""

    def act(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        """The index of the best action, [batch]."""
        return self(observations, noise).argmax(dim=-1)


class MLPQNetwork(QNetwork):
    """With an `encoder`, `observation_size` is the size of its output."""

    def __init__(
        self,
        observation_size: int,
        num_actions: int,
        hidden_sizes: Sequence[int] = (64, 64),
        activation: str = "relu",
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.mlp = MLP([observation_size, *hidden_sizes, num_actions], activation)

    def forward(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        return self.mlp(observations if self.encoder is None else self.encoder(observations))


class MLPNoisyQNetwork(QNetwork):
    """MLPQNetwork with every dense layer a NoisyLinear."""

    def __init__(
        self,
        observation_size: int,
        num_actions: int,
        hidden_sizes: Sequence[int] = (64, 64),
        activation: str = "relu",
        encoder: nn.Module | None = None,
        sigma_init: float = 0.5,
    ) -> None:
        super().__init__()
        sizes = [observation_size, *hidden_sizes, num_actions]
        layers = [NoisyLinear(inputs, outputs, sigma_init) for inputs, outputs in pairwise(sizes)]
        self.encoder = encoder
        self.layers = nn.ModuleList(layers)
        self.activation = ACTIVATIONS[activation]
        self.noise_sizes = [layer.noise_size for layer in layers]

    def forward(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        """`noise` is each layer's noise, one after another."""
        values = observations if self.encoder is None else self.encoder(observations)
        noises = None if noise is None else noise.split(self.noise_sizes)
        for index, layer in enumerate(self.layers):
            inputs = self.activation(values) if index else values
            values = layer(inputs, None if noises is None else noises[index])
        return values

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        return stream.normal(sum(self.noise_sizes))
