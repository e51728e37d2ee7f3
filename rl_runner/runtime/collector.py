"""Steps the training envs. Nothing above it knows about resets."""

from typing import Any

import numpy as np

from rl_runner.data.transitions import Transitions
from rl_runner.envs.tracking import Episode, TrackedEnv
from rl_runner.randomness import stream_seed
from rl_runner.spaces import ObservationLayout
from rl_runner.tensors import array_state


class Collector:
    def __init__(self, envs: list[TrackedEnv], layout: ObservationLayout, seed: int) -> None:
        self.envs, self.layout, self.num_envs = envs, layout, len(envs)
        self.global_step = 0
        self.finished_episodes: list[Episode] = []
        self.observations = layout.empty(self.num_envs)
        for index, env in enumerate(envs):
            self.observations[index] = layout.to_row(env.reset(stream_seed(seed, "env", index)))
        self._none_ended = np.zeros(self.num_envs, bool)

    def step(self, actions: np.ndarray) -> Transitions:
        """Take the envs' own actions. Arrays that were given out are never written again."""
        outcomes = [env.step(actions[index].copy()) for index, env in enumerate(self.envs)]
        self.global_step += self.num_envs
        seen, rewards, terminated, truncated, restarts = zip(*outcomes, strict=True)
        before, after = self.observations, self.layout.stack(seen)
        self.observations = after
        reward_array = np.array(rewards, np.float32).reshape(self.num_envs)
        if not any(restarts):
            return Transitions(
                before, reward_array, after, self._none_ended, self._none_ended, False
            )
        self.observations = after.copy()
        for index, restart in enumerate(restarts):
            if restart is not None:
                self.observations[index] = self.layout.to_row(restart.observation)
                if restart.episode is not None:
                    self.finished_episodes.append(restart.episode)
        return Transitions(
            before, reward_array, after, np.array(terminated), np.array(truncated), True
        )

    def state_dict(self) -> dict[str, Any]:
        return {"global_step": self.global_step, "observations": array_state(self.observations)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.global_step = state["global_step"]
