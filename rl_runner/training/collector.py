"""Steps the training envs. Nothing above it knows about resets."""

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch

from rl_runner.core.randomness import stream_seed
from rl_runner.core.tensors import array_state, load_array_state
from rl_runner.envs.checks.contract import require_a_choice
from rl_runner.envs.episodes import Episode
from rl_runner.envs.groups.stepping import EnvGroup, Step
from rl_runner.errors import RunError
from rl_runner.spaces import ObservationLayout
from rl_runner.system.own_state import stored

_FEW = 64


class Collector:
    def __init__(self, envs: EnvGroup, num_envs: int, layout: ObservationLayout, seed: int) -> None:
        self.envs, self.num_envs, self.layout, self.seed = envs, num_envs, layout, seed
        self.global_step = 0
        self.seconds_in_envs = 0.0
        self.finished_episodes: list[tuple[int, Sequence[Episode]]] = []
        """Those of each move, with its first step."""
        self.observations = layout.empty(num_envs)
        self.astray = np.zeros(num_envs, bool)
        """The envs that `load_state_dict` could not bring back to where they were."""
        self.changed: list[str] = []
        """The attributes of the others that it found changed."""
        self.hidden: list[str] = []
        """Those that it could not compare."""
        self._state_at_closing: dict[str, Any] | None = None
        self._late_attributes: list[tuple[str, Any]] = []

    def start_episodes(self, envs: np.ndarray) -> None:
        """Reset the masked envs, each with a seed of its own."""
        name = f"env at step {self.global_step}" if self.global_step else "env"
        seeds = [stream_seed(self.seed, name, n) if envs[n] else None for n in range(len(envs))]
        self.observations = self.observations.copy()
        self.observations[envs] = self.envs.reset(seeds)[envs]
        self._require_finite(self.observations)
        require_a_choice(self.layout, self.observations)

    def step(self, move: Any) -> Step:
        """Takes what `envs.begin_step` gave. Arrays that were given out are never written again."""
        first = self.global_step = self.global_step + self.num_envs
        started = perf_counter()
        step = self.envs.step(move)
        self.seconds_in_envs += perf_counter() - started
        self.observations, rewards = step.observations, step.rewards
        self._require_finite(step.next_observations, move)
        # Python is quicker than NumPy for a few numbers.
        total = sum(rewards.tolist()) if len(rewards) < _FEW else rewards.sum(dtype=float)
        if not math.isfinite(total):
            row = int(np.argmin(np.isfinite(rewards)))
            raise RunError(f"env {self._stop_at(row)} gave a reward of {rewards[row]}")
        if step.any_ended:
            self.finished_episodes.append((first, step.episodes))
            self._require_finite(self.observations)
        if self.layout.is_masked:
            require_a_choice(self.layout, self.observations, count=self.num_envs)
        if later := len(rewards) - self.num_envs:
            self.global_step, self.observations = first + later, self.observations[later:].copy()
        return step

    def judge(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        return self.envs.judge(name, achieved, desired)

    def set_env_attr(self, name: str, value: Any) -> None:
        if name in self.envs.ranges:
            raise RunError(
                f"set_env_attr: randomize.{name} draws {name} anew for each episode, which would "
                "undo the callback's value. Leave the attribute to one of the two"
            )
        value = stored(value, f"set_env_attr: the value of {name}")
        if self._state_at_closing is None:
            self.envs.set_attribute(name, value)
        else:  # for when the run is extended
            self._late_attributes.append((name, value))

    def close_envs(self) -> None:
        """After the last step, so that a simulator that allows one instance can be evaluated."""
        self._state_at_closing = self.envs.state_dict()
        self.envs.close()

    def state_dict(self) -> dict[str, Any]:
        state = self._state_at_closing or self.envs.state_dict()
        return state | {
            "global_step": self.global_step,
            "observations": array_state(self.observations),
            "envs": [_converted(env, np.ndarray, torch.from_numpy) for env in state["envs"]],
            "late_attributes": self._late_attributes,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.global_step = state["global_step"]
        load_array_state(self.observations, state["observations"])
        envs = [_converted(env, torch.Tensor, lambda t: t.numpy().copy()) for env in state["envs"]]
        found = self.envs.load_state_dict(state | {"envs": envs}, self.observations)
        self.astray[:] = [env.is_astray for env in found]
        self.changed = sorted({n for env in found if not env.is_astray for n in env.changed})
        self.hidden = sorted({n for env in found if not env.is_astray for n in env.hidden})
        for name, value in state["late_attributes"]:
            self.envs.set_attribute(name, value)

    def _require_finite(self, rows: np.ndarray, actions: Any = None) -> None:
        if (fault := self.layout.find_non_finite(rows)) is None:
            return
        row, text = fault
        index = self._stop_at(row)
        if isinstance(actions, np.ndarray) and not np.isfinite(actions[index]).all():
            raise RunError(f"the policy gave env {index} the action {actions[index]}: it diverged")
        raise RunError(f"env {index} gave {text}")

    def _stop_at(self, row: int) -> int:
        """The env of a faulty row. The clock goes on to the row's step, for the report."""
        self.global_step += row - row % self.num_envs
        return row % self.num_envs


def _converted(state: dict[str, Any], kind: type, convert: Any) -> dict[str, Any]:
    """Workers know only NumPy, and a checkpoint holds only tensors."""
    return {key: convert(part) if isinstance(part, kind) else part for key, part in state.items()}
