"""An episode's rewards, its score, and the numbers in its infos."""

import math
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rl_runner.errors import RunError
from rl_runner.spaces import as_arrays

Episode = dict[str, float]
"""An episode's metrics."""


class Scores(Sequence[Episode]):
    """Episodes as columns, since a tensor env may end a million in a second."""

    def __init__(self, returns: np.ndarray, lengths: np.ndarray, turns: np.ndarray) -> None:
        """`turns` says at which of some steps each one ended, from 0."""
        self.returns, self.lengths, self.turns = returns, lengths, turns

    def __len__(self) -> int:
        return len(self.turns)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Scores(self.returns[index], self.lengths[index], self.turns[index])
        return score_of(self.returns[index].item(), self.lengths[index].item())

    def __iter__(self) -> Iterator[Episode]:
        return map(score_of, self.returns.tolist(), self.lengths.tolist())


def score_of(total: float, length: int) -> Episode:
    return {"episode_return": total, "episode_length": length}


def columns_of(episodes: Sequence[Episode]) -> dict[str, np.ndarray]:
    """Each metric of the episodes that have it."""
    if isinstance(episodes, Scores):
        return {"episode_return": episodes.returns, "episode_length": episodes.lengths}
    names = dict.fromkeys(name for episode in episodes for name in episode)
    return {name: np.array([each[name] for each in episodes if name in each]) for name in names}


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
        reward = outcome[1]  # a starred unpacking would make a list at every step of every env
        try:
            self.score += reward if type(reward) is float else as_reward(reward)
        except RunError:
            self.score = math.nan
        return outcome


class RewardKeeper(gym.vector.VectorWrapper):
    """Sits below a vector env's configured wrappers, and has the raw rewards of the last step."""

    def step(self, actions: Any) -> Any:
        _, rewards, *_ = outcome = self.env.step(actions)
        self.rewards = np.array(as_arrays(rewards))
        return outcome


class OldApiError(Exception):
    pass


def unpacked(result: Any, count: int) -> tuple[Any, ...]:
    method = "reset" if count == 2 else "step"
    if not (isinstance(result, tuple | list) and len(result) == count):
        found = f"{len(result)} values" if isinstance(result, tuple) else "one value"
        raise OldApiError(f"{method} returns {found}")
    if not (result[-1] is None or isinstance(result[-1], dict)):
        raise OldApiError(f"{method} returns no info dict at the end")
    return tuple(result)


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


class TeamInfo(dict[Any, Any]):
    """The infos by agent. Any other key gives the sum over the agents that have it."""

    def __missing__(self, key: str) -> Any:
        found = [info[key] for info in self.values() if isinstance(info, Mapping) and key in info]
        if not found:
            raise KeyError(key)
        return TeamInfo(enumerate(found)) if isinstance(found[0], Mapping) else sum(found)


class InfoReader(NamedTuple):
    """An episode's metrics from its infos. Each env has `totals` of its own, a dict."""

    names: Sequence[str] = ()
    success_key: str = "is_success"
    kept: Sequence[str] = ()
    """Those of the names that an algorithm learns from."""

    def extras(self, info: Mapping[str, Any]) -> list[float]:
        """An env may name a cost only when it falls due, so no cost is 0."""
        numbers = []
        for name in self.kept:
            value = _value_in(info, name)
            if (number := 0.0 if value is None else _as_number(value)) is None:
                raise RunError(
                    f"the env gave {reprlib.repr(value)} as info[{name!r}], which the algorithm "
                    "reads, and which must be one finite number"
                )
            numbers.append(number)
        return numbers

    def add(self, totals: Episode, info: Mapping[str, Any]) -> None:
        """At every step, the last one too."""
        for name in self.names:
            if (number := _number_in(info, name)) is not None:
                total, most = f"info_{name}_sum", f"info_{name}_max"
                totals[total] = totals.get(total, 0.0) + number
                totals[most] = max(totals.get(most, number), number)

    def finish(self, totals: Episode, last_info: Mapping[str, Any]) -> Episode:
        """It empties `totals`. The sum of what no info had is 0."""
        found = {f"info_{name}_sum": 0.0 for name in self.names} | totals
        totals.clear()
        known = {metric: number for metric, number in found.items() if math.isfinite(number)}
        return known | info_numbers(last_info, self.names, self.success_key)


def info_numbers(
    info: Mapping[str, Any], names: Sequence[str], success_key: str = "is_success"
) -> Episode:
    """`is_success` and the named numbers in an episode's last info."""
    keys = {"is_success": success_key, **{f"info_{name}": name for name in names}} if info else {}
    found = {metric: _number_in(info, name) for metric, name in keys.items()}
    if isinstance(info, TeamInfo) and success_key not in info:  # all who say must have succeeded
        said = (_number_in(own, success_key) for own in info.values() if isinstance(own, Mapping))
        found["is_success"] = min((each for each in said if each is not None), default=None)
    return {metric: number for metric, number in found.items() if number is not None}


def _number_in(info: Mapping[str, Any], name: str) -> float | None:
    return None if (value := _value_in(info, name)) is None else _as_number(value)


def _value_in(info: Mapping[str, Any], name: str) -> Any:
    """a.b names info["a"]["b"]."""
    value: Any = info
    try:
        for key in [name] if name in info else name.split("."):
            value = value[key]
    except (KeyError, IndexError, TypeError, ValueError):
        return None
    return value


def _as_number(value: Any) -> float | None:
    try:
        number = value if type(value) is float else np.asarray(as_arrays(value)).item()
        return float(number) if math.isfinite(number) else None
    except (TypeError, ValueError):
        return None


def success_rate(episodes: Sequence[Mapping[str, float]]) -> float | None:
    """None if no episode says. Some envs set `is_success` only when it is true."""
    said = [episode["is_success"] != 0 for episode in episodes if "is_success" in episode]
    return sum(said) / len(episodes) if said else None
