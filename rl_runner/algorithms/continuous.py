"""What TD3, SAC and their kin share: an actor for continuous actions, and its critics."""

from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn import functional

from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.off_policy import OffPolicySettings, OneStepAlgorithm
from rl_runner.algorithms.settings import ActorCriticSettings, NetworkSize, Reasons
from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.errors import InputError
from rl_runner.models.critics import StackedCritics
from rl_runner.models.custom import custom_actor, custom_critics
from rl_runner.models.encoders import behind
from rl_runner.models.layers.mlp import MLP
from rl_runner.spaces import ActionLayout, ObservationLayout

_OF_HIDDEN_LAYERS = ("activation", "layer_norm")


@dataclass(frozen=True, kw_only=True)
class ContinuousSettings(OffPolicySettings, ActorCriticSettings):
    n_critics: int = setting(2, "critics in the ensemble", at_least=1)
    actor_arch: str | None = setting(None, "your own actor network, as module:Class")
    critic_arch: str | None = setting(None, "your own critic network, as module:Class")
    critic_hidden_sizes: tuple[int, ...] | None = setting(
        None, "units in the critics' hidden layers; null: hidden_sizes", at_least=1
    )
    critic_dropout: float = setting(
        0.0, "dropout in the critics' hidden layers, always on", at_least=0, at_most=0.99
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("critic_hidden_sizes", "critic_dropout", "layer_norm"):
            if self.critic_arch is not None and getattr(self, name):
                raise InputError(
                    f"algo.{name} shapes our critics, and algo.critic_arch replaces them."
                )

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        if task.has_images:
            return defaults
        if task.is_small and "gradient_steps" not in chosen:
            # It is learned in some 25,000 updates, so further steps only bring data.
            defaults["train_frequency"] = min(task.total_timesteps // 25_000 or 1, 4)
        if task.has_data and "layer_norm" not in cls.refused and not chosen.get("critic_arch"):
            defaults["layer_norm"] = True  # which bounds the values of actions that the data lacks
        width = 64 if task.is_small else 128
        return defaults | {
            "hidden_sizes": (width, width),
            "batch_size": 128,
            "learning_rate": 2e-3,
            "learning_rate_schedule": "linear",
            "tau": 0.02,
            "learning_starts": task.learning_starts(1000 if task.is_small else 2000),
        }

    def search_space(self) -> SearchSpace:
        space = super().search_space() | {"tau": Range(0.002, 0.05, is_log=True)}
        if self._replaces_hidden_sizes:
            del space["hidden_sizes"]
        return space

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        idle = super().idle_settings(observations, actions)
        if self._replaces_hidden_sizes:
            critics = "critic_arch" if self.critic_arch else "critic_hidden_sizes"
            idle["hidden_sizes"] = f"algo.actor_arch and algo.{critics} shape the networks"
        if self.critic_layers and not self.critic_arch:
            return {name: why for name, why in idle.items() if name not in _OF_HIDDEN_LAYERS}
        if self.actor_arch:
            idle["activation"] = "no hidden layer is one of ours"
        why = "the critics have no hidden layer"
        return idle | dict.fromkeys(("layer_norm", "critic_dropout"), why)

    @property
    def _replaces_hidden_sizes(self) -> bool:
        return bool(self.actor_arch and (self.critic_arch or self.critic_hidden_sizes is not None))

    @property
    def critic_layers(self) -> tuple[int, ...]:
        return self.hidden_sizes if self.critic_hidden_sizes is None else self.critic_hidden_sizes

    def network_size(self, inputs: int, outputs: int) -> NetworkSize:
        actor = super().network_size(inputs, outputs)
        critics = NetworkSize.of(inputs, *self.critic_layers, outputs).times(self.n_critics)
        return NetworkSize(actor.weights + critics.weights, actor.units + critics.units)


SettingsT = TypeVar("SettingsT", bound=ContinuousSettings)


class ContinuousAlgorithm(OneStepAlgorithm[SettingsT]):
    """An actor and an ensemble of critics. Each of the two has an encoder of its own, if any."""

    settings_class: type = ContinuousSettings
    action_kinds = ("bounded",)
    can_imitate = True
    actor: Any

    def with_imitation(self, loss: Tensor, batch: ReplayBatch) -> Tensor:
        """The actor's loss. Nothing else stops it from trusting values that no step has tested."""
        if self.imitation is None:
            return loss
        actions = self.actor.act(batch.observations)
        return loss + self.imitation * functional.mse_loss(actions, batch.actions)

    def build_actor_network(self, outputs: int) -> nn.Module:
        encoder, size = self.build_sight(for_critic=False)
        if (own := self.settings.actor_arch) is not None:
            network = custom_actor(own, size, outputs)
        else:
            network = self.build_actor_layers(size, outputs)
        return behind(encoder, network).to(self.device)

    def build_critic_network(self) -> nn.Module:
        settings, actions = self.settings, self.action_layout.size
        encoder, size = self.build_sight(for_critic=True)
        if settings.critic_arch is not None:
            network = custom_critics(settings.critic_arch, size, actions, settings.n_critics)
        else:
            network = StackedCritics(self.build_critic_layers(size + actions, 1))
        return behind(encoder, network).to(self.device)

    def build_actor_layers(self, inputs: int, outputs: int) -> nn.Module:
        return MLP([inputs, *self.settings.hidden_sizes, outputs], self.settings.activation)

    def build_critic_layers(self, inputs: int, outputs: int) -> nn.Module:
        """All the critics as one stack, from [batch, inputs] to [critics, batch, outputs]."""
        settings = self.settings
        return MLP(
            [inputs, *settings.critic_layers, outputs],
            settings.activation,
            settings.n_critics,
            layer_norm=settings.layer_norm,
            dropout=settings.critic_dropout,
        )
