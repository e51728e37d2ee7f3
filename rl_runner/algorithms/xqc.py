"""XQC: Palenicek et al. (2025), "XQC: Well-conditioned Optimization Accelerates Deep
Reinforcement Learning"."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.loss_terms import Metrics
from rl_runner.algorithms.off_policy import priorities_for, weighted_mean
from rl_runner.algorithms.sac import SAC, SACSettings
from rl_runner.algorithms.settings import NetworkSize, Reasons, Schedule
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import joined_rows
from rl_runner.errors import InputError
from rl_runner.models.categorical import expected_values, project
from rl_runner.models.layers.normalized import Norm, NormalizedMLP
from rl_runner.models.modules import training
from rl_runner.spaces import ActionLayout, ObservationLayout


@dataclass(frozen=True, kw_only=True)
class XQCSettings(SACSettings):
    meaning_of_weights = (*SACSettings.meaning_of_weights, "norm", "v_max")
    refused: ClassVar = dict.fromkeys(
        ("layer_norm", "critic_dropout", "critic_arch"),
        "XQC, whose critics have norms of their own and give distributions",
    )

    learning_rate_schedule: Schedule = "linear"
    hidden_sizes: tuple[int, ...] = (256, 256, 256, 256)
    critic_hidden_sizes: tuple[int, ...] | None = (512, 512, 512, 512)
    normalize_rewards: bool = True
    batch_size: int = setting(256, "transitions in a gradient step", at_least=2)
    gradient_steps: int = 2
    policy_delay: int = 3
    alpha: float | Literal["auto"] = "auto"
    alpha_init: float = 0.01
    entropy_per_action: float = -0.5
    loss: Literal["cross_entropy"] = setting(  # type: ignore[assignment]
        "cross_entropy", "the only loss between two distributions here"
    )
    norm: Norm = setting("batch", "what normalises each hidden layer: batch or rms")
    n_atoms: int = setting(
        101, "points that a return's distribution lies on", at_least=2, at_most=10_000
    )
    v_max: float = setting(5.0, "the atoms run from minus this to this", above=0, at_most=1e12)
    final_rate_share: float = setting(
        0.1, "share of the learning rate that a falling schedule ends at", at_least=0, at_most=1
    )

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        # A bound that is given is in the unit of the env's rewards, and so is a fixed alpha.
        is_in_their_unit = "v_max" in chosen or chosen.get("alpha", "auto") != "auto"
        is_normalized = chosen.get("normalize_rewards", not is_in_their_unit)
        if not is_normalized and "v_max" not in chosen:
            cause = (
                "normalize_rewards=false" if "normalize_rewards" in chosen else "alpha, if fixed,"
            )
            raise InputError(
                f"algo.{cause} leaves rewards in the env's unit, so XQC needs algo.v_max, the size "
                "of the largest discounted return. Set that, or algo.normalize_rewards=true."
            )
        width = 64 if task.is_small else 128
        return super().defaults_for(task, chosen) | {
            "normalize_rewards": is_normalized,
            "alpha_init": cls.alpha_init,
            "norm": "rms",
            "hidden_sizes": (64, 64),
            "critic_hidden_sizes": None if "hidden_sizes" in chosen else (width, width),
            "n_atoms": 48,  # native code takes 16 numbers at a time
            "n_step": task.n_step(3, chosen),
            "gradient_steps": 1,
            "policy_delay": 2,
            "final_rate_share": 0.0,
        }

    def falling_rate(self, share: float) -> float:
        return super().falling_rate((1 - self.final_rate_share) * share)

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        idle = super().idle_settings(observations, actions)
        if self.learning_rate_schedule == "constant":
            idle["final_rate_share"] = "algo.learning_rate_schedule is constant"
        return idle

    def network_size(self, inputs: int, outputs: int) -> NetworkSize:
        weights, units = super().network_size(inputs, outputs)
        last = NetworkSize.of((inputs, *self.critic_layers)[-1], self.n_atoms).times(self.n_critics)
        return NetworkSize(weights + last.weights, 2 * units + last.units)  # each has a norm


class XQC(SAC[XQCSettings]):
    """SAC on normalised networks, whose critics classify the return where SAC's regress on it."""

    settings_class = XQCSettings

    def compute_critic_loss(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor) -> Metrics:
        with torch.no_grad():
            next_actions, log_probs = self.actor.sample(batch.next_observations, noise)
        logits, next_logits = self.logits_of(batch, next_actions)  # [critics, batch, atoms]
        with torch.no_grad():
            lowest = expected_values(next_logits, self.atoms).argmin(dim=0)
            index = lowest[None, :, None].expand(1, -1, len(self.atoms))
            probabilities = next_logits.softmax(dim=-1).gather(0, index).squeeze(0)
            soft_values = self.atoms - alpha * log_probs[:, None]  # [batch, atoms]
            returns = batch.rewards[:, None] + batch.discounts[:, None] * soft_values
            target = project(returns, probabilities, self.atoms)
        losses = -(target * logits.log_softmax(dim=-1)).sum(dim=-1).sum(dim=0)  # [batch]
        return {
            "critic_loss": weighted_mean(losses, batch.weights),
            "target_q_mean": (target * self.atoms).sum(dim=-1).mean(),
            **priorities_for(batch, lambda: losses / len(logits)),
        }

    def compute_actor_loss(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor) -> Metrics:
        actions, log_probs = self.actor.sample(batch.observations, noise)
        values = expected_values(self.critic(batch.observations, actions), self.atoms)
        entropy, value = -log_probs.mean(), values.min(dim=0).values.mean()
        bonus = alpha * entropy
        return {"actor_loss": -(value + bonus), "entropy_term": bonus, "entropy": entropy}

    def logits_of(self, batch: ReplayBatch, next_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The critics' for the batch's actions, and their targets' for the next ones."""
        critic, target = self.critic, self.critic.target
        if self.settings.norm != "batch":
            next_logits = target(batch.next_observations, next_actions)
            return critic(batch.observations, batch.actions), next_logits
        # Each sees both halves, so that both are normalised by the same statistics.
        observations = joined_rows(batch.observations, batch.next_observations)
        actions, size = torch.cat([batch.actions, next_actions]), len(next_actions)
        return critic(observations, actions)[:, :size], target(observations, actions)[:, size:]

    def learning(self, network: nn.Module) -> AbstractContextManager[None]:
        return training(network)

    def build(self) -> Any:
        settings = self.settings
        atoms = torch.linspace(-settings.v_max, settings.v_max, settings.n_atoms)
        self.atoms = atoms.to(self.device)
        actor = super().build()
        self.critic.eval()
        return actor.eval()

    def build_actor_layers(self, inputs: int, outputs: int) -> nn.Module:
        settings = self.settings
        sizes = [inputs, *settings.hidden_sizes, outputs]
        return NormalizedMLP(sizes, settings.activation, norm=settings.norm)

    def build_critic_layers(self, inputs: int, outputs: int) -> nn.Module:
        settings = self.settings
        sizes = [inputs, *settings.critic_layers, settings.n_atoms]
        return NormalizedMLP(sizes, settings.activation, settings.n_critics, norm=settings.norm)
