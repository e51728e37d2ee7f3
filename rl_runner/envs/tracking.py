"""One training env, stepped across its episodes, and able to play its current game again."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np

from rl_runner.envs.random_state import RandomState, capture, restore

Episode = dict[str, float]
"""An episode's metrics."""


class ScoreKeeper(gym.Wrapper):
    """Sits below the configured wrappers, so it sees raw rewards and only real resets."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score = 0.0
        self.is_watching = False
        self.seen_reset: tuple[float, RandomState] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self.is_watching:  # only the first counts: a wrapper may reset several times over
            self.is_watching, self.seen_reset = False, (self.score, capture(self.unwrapped))
        self.score = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.score += float(outcome[1])
        return outcome


class Restart(NamedTuple):
    observation: Any
    episode: Episode | None
    """None where a wrapper ended the episode and the game goes on, as after a lost life."""


Outcome = tuple[Any, SupportsFloat, bool, bool, Restart | None]
"""The true next observation, the reward, terminated, truncated, and the reset if one followed."""


class TrackedEnv:
    def __init__(self, env: gym.Env, info_names: Sequence[str]) -> None:
        self.env, self.info_names = env, info_names
        keeper: Any = env
        while not isinstance(keeper, ScoreKeeper):
            keeper = keeper.env
        self.keeper: ScoreKeeper = keeper
        self.seed = 0
        self._begin_game(None)

    def reset(self, seed: int) -> Any:
        self.seed = seed
        self._begin_game(None)
        return self.env.reset(seed=seed)[0]

    def step(self, action: Any) -> Outcome:
        self.actions += action.tobytes()
        self.length += 1
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.wrapped_score += float(reward)
        if not (terminated or truncated):
            return observation, reward, False, False, None
        # An env may write the next episode's first observation into the same array.
        final_observation = deepcopy(observation)
        return final_observation, reward, bool(terminated), bool(truncated), self._restart(info)

    def state_dict(self) -> dict[str, Any]:
        """How the current game began, and every action since. Copies of envs cannot be trusted."""
        return {
            "seed": self.seed,
            "generators": self.start and self.start.generators_as_text(),
            "emulator": np.frombuffer(self.start.emulator if self.start else b"", np.uint8).copy(),
            "actions": np.frombuffer(bytes(self.actions), np.uint8).copy(),
            "check": self._fingerprint(),
        }

    def replay(self, state: dict[str, Any]) -> Any:
        """Play the saved game again. Returns its latest observation, or None if it went astray."""
        try:
            return self._play_again(state)
        except Exception:  # it has changed, or refuses an action in a game that is not the same
            return None

    def _play_again(self, state: dict[str, Any]) -> Any:
        observation = self.reset(state["seed"])
        if state["generators"] is not None:
            start = RandomState(json.loads(state["generators"]), state["emulator"].tobytes())
            restore(self.env.unwrapped, start)
            observation, _ = self.env.reset()
            self._begin_game(start)
        space = self.env.action_space
        for action in state["actions"].view(space.dtype).reshape(-1, *(space.shape or ())):
            observation, _, _, _, restart = self.step(action)
            if restart is not None:
                if restart.episode is not None:
                    return None
                observation = restart.observation
        return observation if self._fingerprint() == state["check"] else None

    def _begin_game(self, start: RandomState | None) -> None:
        self.start = start
        self.actions, self.length, self.wrapped_score = bytearray(), 0, 0.0

    def _restart(self, info: dict[str, Any]) -> Restart:
        numbers = info_numbers(info, self.info_names)
        self.keeper.is_watching, self.keeper.seen_reset = True, None
        observation, _ = self.env.reset()
        self.keeper.is_watching = False
        if self.keeper.seen_reset is None:
            return Restart(observation, None)
        score, start = self.keeper.seen_reset
        episode = {"episode_return": score, "episode_length": self.length, **numbers}
        self._begin_game(start)
        return Restart(observation, episode)

    def _fingerprint(self) -> list[Any]:
        generators = capture(self.env.unwrapped).generators_as_text()
        return [self.keeper.score, self.wrapped_score, generators]


def info_numbers(info: Mapping[str, Any], names: Sequence[str]) -> dict[str, float]:
    """`is_success` and the named numbers in an episode's last info. a.b names info["a"]["b"]."""
    numbers = {}
    for name in ("is_success", *names) if info else ():
        value: Any = info
        with suppress(KeyError, IndexError, TypeError, ValueError):
            for key in [name] if name in info else name.split("."):
                value = value[key]
            if math.isfinite(number := np.asarray(value).item()):
                numbers[name if name == "is_success" else f"info_{name}"] = float(number)
    return numbers


def success_rate(episodes: Sequence[Mapping[str, float]]) -> float | None:
    """None if no episode says. Some envs set `is_success` only when it is true."""
    said = [episode["is_success"] != 0 for episode in episodes if "is_success" in episode]
    return sum(said) / len(episodes) if said else None
