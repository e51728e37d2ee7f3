"""One training env, stepped across its episodes."""

from copy import deepcopy
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym

Episode = dict[str, float]
"""An episode's row in metrics.jsonl."""


class ScoreKeeper(gym.Wrapper):
    """Sits below the configured wrappers, so it sees raw rewards and only real resets."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score = 0.0
        self.finished_score: float | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self.finished_score is None:
            self.finished_score = self.score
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
    def __init__(self, env: gym.Env) -> None:
        self.env = env
        keeper: Any = env
        while not isinstance(keeper, ScoreKeeper):
            keeper = keeper.env
        self.keeper: ScoreKeeper = keeper
        self.length = 0

    def reset(self, seed: int) -> Any:
        self.length = 0
        return self.env.reset(seed=seed)[0]

    def step(self, action: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.length += 1
        if not (terminated or truncated):
            return observation, reward, False, False, None
        # An env may write the next episode's first observation into the same array.
        final_observation = deepcopy(observation)
        return final_observation, reward, bool(terminated), bool(truncated), self._restart(info)

    def close(self) -> None:
        self.env.close()

    def _restart(self, info: dict[str, Any]) -> Restart:
        self.keeper.finished_score = None
        observation, _ = self.env.reset()
        score = self.keeper.finished_score
        if score is None:
            return Restart(observation, None)
        episode = {"episode_return": score, "episode_length": self.length}
        self.length = 0
        return Restart(observation, episode)
