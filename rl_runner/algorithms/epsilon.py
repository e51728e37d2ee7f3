"""Exploring by a share of random actions that falls, as DQN and PQN do."""

from dataclasses import dataclass
from typing import Any

from rl_runner.algorithms.settings import AlgorithmSettings, Reasons
from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.config.settings import setting
from rl_runner.spaces import ActionLayout, ObservationLayout


@dataclass(frozen=True, kw_only=True)
class EpsilonSettings(AlgorithmSettings):
    epsilon_start: float = setting(1.0, "first share of random actions", at_least=0, at_most=1)
    epsilon_end: float = setting(0.05, "last share of random actions", at_least=0, at_most=1)
    exploration_fraction: float = setting(
        0.1, "share of the run over which epsilon falls", at_least=0, at_most=1
    )

    def search_space(self) -> SearchSpace:
        exploring = {"exploration_fraction": Range(0.05, 0.5), "epsilon_end": Range(0.01, 0.15)}
        return {**super().search_space(), **exploring}

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        idle = super().idle_settings(observations, actions)
        if self.epsilon_start == self.epsilon_end:
            idle["exploration_fraction"] = "algo.epsilon_start equals algo.epsilon_end"
        elif not self.exploration_fraction:
            idle["epsilon_start"] = "algo.exploration_fraction is 0"
        return idle

    def defaults_from_a_parent(self) -> dict[str, Any]:
        return {"epsilon_start": self.epsilon_end}

    def epsilon_at(self, progress: float) -> float:
        if progress >= self.exploration_fraction:
            return self.epsilon_end
        fall = self.epsilon_start - self.epsilon_end
        return self.epsilon_start - fall * progress / self.exploration_fraction
