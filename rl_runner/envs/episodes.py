"""An episode's rewards, its score, and the numbers in its last info."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.errors import RunError

Episode = dict[str, float]
"""An episode's metrics."""


class ScoreKeeper(gym.Wrapper):
    """Sits below the configured wrappers, so it sees raw rewards and only real resets."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score = 0.0
        """NaN if the rewards are no numbers until a wrapper has made them so."""
        self.before_reset: Callable[[], None] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        # Only the first counts: a wrapper may reset several times over.
        call, self.before_reset = self.before_reset, None
        if call is not None:
            call()
        self.score = 0.0
        if seed is not None:  # for an env that draws from np_random and forgets to seed it
            gym.Env.reset(self.unwrapped, seed=seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        try:
            self.score += reward if type(reward := outcome[1]) is float else as_reward(reward)
        except RunError:
            self.score = math.nan
        return outcome


class RewardKeeper(gym.vector.VectorWrapper):
    """Sits below a vector env's configured wrappers, and has the raw rewards of the last step."""

    def step(self, actions: Any) -> Any:
        outcome = self.env.step(actions)
        self.rewards = np.asarray(outcome[1]).copy()
        return outcome


def as_reward(reward: Any) -> float:
    try:
        return float(reward.item() if type(reward) is np.ndarray else reward)
    except (TypeError, ValueError, RuntimeError):
        fix = "Make it return a float"
        if isinstance(reward, list | tuple) or hasattr(reward, "shape"):
            fix = "Add a wrapper that makes one number of it, such as mo_gymnasium's LinearReward"
        raise RunError(
            f"the env gave {reprlib.repr(reward)} as its reward, which is not one number. {fix}"
        ) from None


def info_numbers(
    info: Mapping[str, Any], names: Sequence[str], success_key: str = "is_success"
) -> dict[str, float]:
    """`is_success` and the named numbers in an episode's last info. a.b names info["a"]["b"]."""
    numbers = {}
    for metric, name in (
        [("is_success", success_key), *((f"info_{n}", n) for n in names)] if info else ()
    ):
        value: Any = info
        with suppress(KeyError, IndexError, TypeError, ValueError):
            for key in [name] if name in info else name.split("."):
                value = value[key]
            if math.isfinite(number := np.asarray(value).item()):
                numbers[metric] = float(number)
    return numbers


def success_rate(episodes: Sequence[Mapping[str, float]]) -> float | None:
    """None if no episode says. Some envs set `is_success` only when it is true."""
    said = [episode["is_success"] != 0 for episode in episodes if "is_success" in episode]
    return sum(said) / len(episodes) if said else None
