"""Networks that give one value for each discrete action."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from rl_runner.core.batches import Inputs
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations
from rl_runner.models.categorical import expected_values
from rl_runner.models.distributions import best_allowed
from rl_runner.models.layers.mlp import MLP
from rl_runner.models.layers.noisy import NoisyMLP
from rl_runner.models.policy import ActingNetwork


class MLPQNetwork(ActingNetwork):
    """With an `encoder`, `observation_size` is the size of its output.

    `dueling` (Wang et al., 2016) has the last hidden layer twice: in a stream for the state's
    value, and in one for the actions' advantages.
    """

    outputs_per_action = 1
    is_masked = False

    def __init__(
        self,
        observation_size: int,
        num_actions: int,
        hidden_sizes: Sequence[int] = (64, 64),
        activation: str = "relu",
        *,
        encoder: nn.Module | None = None,
        dueling: bool = False,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.encoder, self.num_actions, self.layer_norm = encoder, num_actions, layer_norm
        sizes, width = [observation_size, *hidden_sizes], self.outputs_per_action
        shared, own = (sizes[:-1], sizes[-2:]) if dueling else ([], sizes)
        self.trunk = self._make_mlp(shared, activation, True) if len(shared) > 1 else None
        self.action_stream = self._make_mlp([*own, num_actions * width], activation)
        self.value_stream = self._make_mlp([*own, width], activation) if dueling else None

    def forward(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        """The actions' values, [batch, actions]."""
        return self._outputs(observations, noise)

    def act(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        """The index of the best action that is allowed, [batch]."""
        return best_allowed(self(observations, noise), Inputs.of(observations, self.is_masked).mask)

    def best(self, observations: Observations) -> tuple[Tensor, Tensor]:
        """The value of the best action that is allowed, and its index."""
        values = self(observations)
        actions = best_allowed(values, Inputs.of(observations, self.is_masked).mask)
        return values.gather(-1, actions[..., None]).squeeze(-1), actions

    def _outputs(self, observations: Observations, noise: Tensor | None) -> Tensor:
        observations = Inputs.of(observations, self.is_masked).seen
        features = observations if self.encoder is None else self.encoder(observations)
        if self.trunk is not None:
            features = self._run(self.trunk, features, noise)
        outputs = self._run(self.action_stream, features, noise)
        if self.value_stream is None:
            return outputs
        advantages = outputs.unflatten(-1, (self.num_actions, self.outputs_per_action))
        values = self._run(self.value_stream, features, noise).unsqueeze(-2)
        return (values + advantages - advantages.mean(dim=-2, keepdim=True)).flatten(-2)

    def _make_mlp(self, sizes: Sequence[int], activation: str, is_trunk: bool = False) -> nn.Module:
        return MLP(sizes, activation, layer_norm=self.layer_norm, activate_last=is_trunk)

    def _run(self, mlp: nn.Module, inputs: Tensor, noise: Tensor | None) -> Tensor:
        return mlp(inputs)


class MLPNoisyQNetwork(MLPQNetwork):
    """MLPQNetwork with every dense layer a NoisyLinear. `noise` is each layer's, in a row."""

    def __init__(
        self,
        observation_size: int,
        num_actions: int,
        hidden_sizes: Sequence[int] = (64, 64),
        activation: str = "relu",
        *,
        encoder: nn.Module | None = None,
        dueling: bool = False,
        sigma_init: float = 0.5,
        layer_norm: bool = False,
    ) -> None:
        self.sigma_init, self.noise_size = sigma_init, 0
        super().__init__(
            observation_size,
            num_actions,
            hidden_sizes,
            activation,
            encoder=encoder,
            dueling=dueling,
            layer_norm=layer_norm,
        )

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        return stream.normal(self.noise_size)

    def _make_mlp(self, sizes: Sequence[int], activation: str, is_trunk: bool = False) -> nn.Module:
        options = {"layer_norm": self.layer_norm, "activate_last": is_trunk}
        mlp = NoisyMLP(sizes, activation, self.sigma_init, self.noise_size, **options)
        self.noise_size = mlp.noise_end
        return mlp

    def _run(self, mlp: nn.Module, inputs: Tensor, noise: Tensor | None) -> Tensor:
        return mlp(inputs, noise)


class CategoricalQNetwork(MLPNoisyQNetwork):
    """For each action, a distribution of the return over `atoms`. Its value is the mean."""

    atoms: Tensor

    def __init__(self, atoms: Tensor, **keywords: Any) -> None:
        self.outputs_per_action = len(atoms)
        super().__init__(**keywords)
        self.register_buffer("atoms", atoms)

    def forward(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        return expected_values(self.logits(observations, noise), self.atoms)

    def logits(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        """[batch, actions, atoms]"""
        return self._outputs(observations, noise).unflatten(-1, (self.num_actions, len(self.atoms)))
