"""Behaviour cloning: Pomerleau (1988), "ALVINN: An Autonomous Land Vehicle in a Neural Network"."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from rl_runner.algorithms.defaults import Task
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.off_policy import OffPolicySettings, OneStepAlgorithm
from rl_runner.algorithms.stochastic import StochasticPolicy
from rl_runner.config.search_space import Range
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch

_OF_VALUES = ("gamma", "normalize_rewards", "tau", "loss", "n_step", "prioritized")


@dataclass(frozen=True, kw_only=True)
class BCSettings(OffPolicySettings):
    refused: ClassVar = dict.fromkeys(_OF_VALUES, "cloning, which looks at no reward")

    log_std_init: float = setting(
        -2.0, "fixed log deviation of Box actions, whose range is 2", at_least=-20, at_most=20
    )
    action_mask: bool = setting(False, "choose only among the actions that the mask allows")

    @classmethod
    def defaults_for(cls, task: Task, chosen: Any) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        del defaults["gamma"], defaults["normalize_rewards"]
        if task.has_images:
            return defaults
        width = 64 if task.is_small else 256
        rates = {"learning_rate": 1e-3, "learning_rate_schedule": "cosine"}
        return defaults | rates | {"hidden_sizes": (width, width)}

    def idle_settings(self, observations: Any, actions: Any) -> dict[str, str]:
        idle = super().idle_settings(observations, actions)
        if all(part.counts for part in actions.parts or [actions]):
            idle["log_std_init"] = "no action is continuous"
        return idle

    def search_space(self) -> dict[str, Any]:
        space = {name: own for name, own in super().search_space().items() if name != "gamma"}
        return space | {"weight_decay": Range(1e-4, 0.3, is_log=True)}


class BC(StochasticPolicy[BCSettings], OneStepAlgorithm[BCSettings]):
    """Its policy has the shape of PPO's, which can therefore start from it."""

    settings_class = BCSettings
    needs_data = True

    def build(self) -> Any:
        self.model = self.build_model(self.build_distribution()).to(self.device)
        self.model.distribution.requires_grad_(False)  # a controller's own noise may be 0
        self.optimizer = self.build_optimizer(self.model)
        return self.model

    def explore(self, observations: Any) -> Tensor:
        return self.model.act(observations).detach()

    def compute_loss(self, batch: ReplayBatch) -> dict[str, Tensor]:
        """For Box actions it is their squared error, but for a factor and a constant."""
        outputs = self.model.outputs(batch.observations)
        log_probs, _ = self.model.distribution.score(outputs, batch.actions)
        return {"loss": -log_probs.mean()}

    def gradient_step(self, batch: ReplayBatch, moves_actor: bool) -> tuple[Any, None]:
        return self.update_policy(batch), None

    @kernel
    def update_policy(self, batch: ReplayBatch) -> dict[str, Tensor]:
        metrics = self.compute_loss(batch)
        self.optimizer.minimize(metrics["loss"])
        return {name: value.detach() for name, value in metrics.items()}
