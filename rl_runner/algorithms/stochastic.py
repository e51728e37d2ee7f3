"""A policy that gives a distribution of actions, in one shape for PPO and for cloning."""

from typing import Any, get_args

from torch import nn

from rl_runner.algorithms.base import Algorithm, SettingsT
from rl_runner.models.actor_critic import ActorCritic, Layers
from rl_runner.models.distributions import Distribution, distribution_for
from rl_runner.models.layers.mlp import MLP
from rl_runner.spaces import ActionKind


class StochasticPolicy(Algorithm[SettingsT]):
    """Its settings have `log_std_init`."""

    action_kinds = get_args(ActionKind)

    def build_model(
        self, distribution: Distribution, make_critic: Layers | None = None, **memory: Any
    ) -> ActorCritic:
        settings, (encoder, size), trunk = self.settings, self.build_encoder(), None
        self._own_sizes = settings.hidden_sizes
        if encoder is not None and settings.hidden_sizes:  # the two share all but a last layer
            trunk = self._layers(size, *settings.hidden_sizes, activate_last=True)
            size, self._own_sizes = settings.hidden_sizes[-1], ()
        return ActorCritic(
            encoder,
            trunk,
            size,
            distribution,
            self.build_actor_layers,
            make_critic or nn.Identity,
            self.observation_layout.is_masked,
            critic_only_size=self.preprocessor.critic_only_size,
            **memory,
        )

    def build_distribution(self) -> Distribution:
        return distribution_for(self.action_layout, self.settings.log_std_init)  # type: ignore[attr-defined]

    def build_actor_layers(self, inputs: int, outputs: int) -> nn.Module:
        return self._layers(inputs, *self._own_sizes, outputs)

    def _layers(self, *sizes: int, activate_last: bool = False) -> MLP:
        activation, norm = self.settings.activation, self.settings.layer_norm
        return MLP(sizes, activation, layer_norm=norm, activate_last=activate_last)
