"""Steps the training envs. Nothing above it knows about resets."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from rl_runner.core.randomness import stream_seed
from rl_runner.core.tensors import array_state, load_array_state
from rl_runner.data.transitions import Transitions
from rl_runner.envs.stepping import LocalEnvs, WorkerEnvs
from rl_runner.envs.tracking import Episode
from rl_runner.errors import RunError
from rl_runner.spaces import ObservationLayout

_ARRAYS_OF_AN_ENV = ("emulator", "actions")


class Collector:
    def __init__(
        self, envs: LocalEnvs | WorkerEnvs, num_envs: int, layout: ObservationLayout, seed: int
    ) -> None:
        self.envs, self.num_envs, self.layout, self.seed = envs, num_envs, layout, seed
        self.global_step = 0
        self.finished_episodes: list[Episode] = []
        self.observations = layout.empty(num_envs)
        self.astray = np.zeros(num_envs, bool)
        """The envs that `load_state_dict` could not bring back to where they were."""
        self.changed: list[str] = []
        """The attributes of the others that it found changed."""
        self.hidden: list[str] = []
        """Those that it could not compare."""
        self._none_ended = np.zeros(num_envs, bool)

    def start_episodes(self, envs: np.ndarray) -> None:
        """Reset the masked envs, each with a seed of its own."""
        name = f"env at step {self.global_step}" if self.global_step else "env"
        seeds = [(stream_seed(self.seed, name, n),) if envs[n] else None for n in range(len(envs))]
        self.observations = self.observations.copy()
        for index, observation in enumerate(self.envs.call("reset", seeds)):
            if envs[index]:
                self.observations[index] = self.layout.stack([observation])[0]
        self._require_finite(self.observations)

    def step(self, actions: np.ndarray) -> Transitions:
        """Take the envs' own actions. Arrays that were given out are never written again."""
        self.global_step += self.num_envs
        outcomes = self.envs.step(actions)
        seen, rewards, terminated, truncated, restarts = zip(*outcomes, strict=True)
        before, after = self.observations, self.layout.stack(seen)
        self._require_finite(after, actions)
        if not math.isfinite(sum(rewards)):
            index = int(np.argmin(np.isfinite(rewards)))
            raise RunError(f"env {index} gave a reward of {rewards[index]}")
        reward_array = np.array(rewards, np.float32)
        self.observations = after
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
        self._require_finite(self.observations)
        return Transitions(
            before, reward_array, after, np.array(terminated), np.array(truncated), True
        )

    def state_dict(self) -> dict[str, Any]:
        envs = self.envs.call("state_dict", [()] * self.num_envs)
        return {
            "global_step": self.global_step,
            "observations": array_state(self.observations),
            "globals": self.envs.drawn_globals(),
            "envs": [
                env | {k: torch.from_numpy(env[k]) for k in _ARRAYS_OF_AN_ENV} for env in envs
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.global_step = state["global_step"]
        load_array_state(self.observations, state["observations"])
        games = [
            (
                env | {name: env[name].numpy().copy() for name in _ARRAYS_OF_AN_ENV},
                partial(self.layout.is_stored_as, self.observations[n : n + 1].tobytes()),
            )
            for n, env in enumerate(state["envs"])
        ]
        for index, (is_astray, changed) in enumerate(self.envs.call("replay", games)):
            self.astray[index] = is_astray
            if not self.astray[index]:
                self.changed = sorted({*self.changed, *changed})
                self.hidden = sorted({*self.hidden, *state["envs"][index]["hidden"]})
        self.envs.set_globals(state["globals"])

    def _require_finite(self, rows: np.ndarray, actions: np.ndarray | None = None) -> None:
        if (fault := self.layout.find_non_finite(rows)) is None:
            return
        index, text = fault
        if actions is not None and not np.isfinite(actions[index]).all():
            raise RunError(f"the policy gave env {index} the action {actions[index]}: it diverged")
        raise RunError(f"env {index} gave {text}")
