"""Evaluation: fresh envs and seeds of its own, so that it leaves no trace in training."""

import math
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.algorithms.base import Algorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.devices import torch_threads
from rl_runner.core.randomness import Stream, seeded_globals, stream_seed
from rl_runner.envs.episodes import Episode, as_reward, info_numbers, success_rate
from rl_runner.envs.factory import time_limit_of
from rl_runner.errors import RunError
from rl_runner.spaces import UnfitObservationError

DEFAULT_MAX_STEPS = 27_000


class AbandonedError(Exception):
    """The caller no longer wanted the result."""


def evaluate(
    algorithm: Algorithm,
    config: TrainConfig,
    opened: Callable[[], AbstractContextManager[gym.Env]],
    keep_going: Callable[[], bool] = lambda: True,
    most_envs: int | None = None,
) -> dict[str, float]:
    """Play `eval_episodes` episodes. Episode i has the same seed in every evaluation of a run.

    Episodes are dealt to the envs in advance: taking the first to finish would favour short ones.
    """
    policy, layout = algorithm.policy, algorithm.observation_layout
    count = min(most_envs or config.num_envs, config.eval_episodes)
    stream = Stream(config.seed, "evaluation actions", algorithm.device)
    episodes: dict[int, Episode] = {}
    with ExitStack() as stack:
        stack.enter_context(seeded_globals(config.seed, "evaluation globals"))
        stack.enter_context(torch_threads(config.threads))
        stack.enter_context(policy.frozen())
        players = []
        for index in range(count):
            env = stack.enter_context(opened())
            players.append(_play(env, range(index, config.eval_episodes, count), config, episodes))
        observations = [next(player) for player in players]
        while players:
            if not keep_going():
                raise AbandonedError
            try:
                rows = layout.stack(observations)
            except UnfitObservationError as error:
                raise RunError(f"the evaluation env gave {error}") from None
            if fault := layout.find_non_finite(rows):
                raise RunError(f"the evaluation env gave {fault[1]}")
            actions = policy.choose(rows, stream, config.eval_deterministic, config.eval_epsilon)
            observations = [player.send(actions[index]) for index, player in enumerate(players)]
            players = [p for p, seen in zip(players, observations, strict=True) if seen is not None]
            observations = [seen for seen in observations if seen is not None]
    return _summarize([episodes[number] for number in sorted(episodes)])


def describe_evaluation(metrics: dict[str, float]) -> str:
    count = metrics["eval_episodes"]
    text = (
        f"evaluation return {metrics['eval_return_mean']:.1f} ± {metrics['eval_return_std']:.1f} "
        f"over {count} episode{'s' * (count != 1)}"
    )
    if "eval_success_rate" in metrics:
        text += f", success {metrics['eval_success_rate']:.0%}"
    if "eval_episodes_cut" in metrics:
        text += f", {metrics['eval_episodes_cut']} cut at the step cap (eval_max_steps)"
    return text


def merit(metrics: dict[str, float], config: TrainConfig) -> tuple[float, float]:
    """What best.pt has most of: `best_by`, and then the return."""
    name, sign = config.best_by.removeprefix("-"), -1 if config.best_by[0] == "-" else 1
    return sign * metrics[name] if name in metrics else -math.inf, metrics["eval_return_mean"]


def goal_reached(metrics: dict[str, float], config: TrainConfig) -> str:
    """In words, if every goal of `stop_at` is."""
    if all(metrics.get(name, -math.inf) >= goal for name, goal in config.stop_at.items()):
        return ", ".join(f"{name} reached {goal:g}" for name, goal in config.stop_at.items())
    return ""


def metrics_relied_on(config: TrainConfig) -> set[str]:
    of_success = ["eval_success_rate"] * (config.success_key != TrainConfig.success_key)
    return {*config.stop_at, config.best_by.removeprefix("-"), *of_success}


def _play(
    env: gym.Env, numbers: range, config: TrainConfig, episodes: dict[int, Episode]
) -> Generator[Any, Any, None]:
    """Yields observations and is sent actions. None says that all its episodes are played."""
    max_steps = config.eval_max_steps or time_limit_of(env) or DEFAULT_MAX_STEPS
    for number in numbers:
        observation, info = env.reset(seed=stream_seed(config.seed, "evaluation", number))
        total, length, ended = 0.0, 0, False
        while not ended and length < max_steps:
            observation, reward, terminated, truncated, info = env.step((yield observation))
            total, length, ended = total + as_reward(reward), length + 1, terminated or truncated
            if not math.isfinite(total):
                raise RunError(f"the evaluation env gave a reward of {reward}")
        outcome = {"return": total, "length": length, "cut": not ended}
        episodes[number] = outcome | info_numbers(info, config.log_info, config.success_key)
    yield None


def _summarize(episodes: list[Episode]) -> dict[str, float]:
    returns = [episode["return"] for episode in episodes]
    metrics = {
        "eval_return_mean": float(np.mean(returns)),
        "eval_return_std": float(np.std(returns)),
        "eval_length_mean": fmean(episode["length"] for episode in episodes),
        "eval_episodes": len(episodes),
    }
    if cut := sum(episode["cut"] for episode in episodes):
        metrics["eval_episodes_cut"] = cut
    if (rate := success_rate(episodes)) is not None:
        metrics["eval_success_rate"] = rate
    for name in sorted({key for episode in episodes for key in episode if key.startswith("info_")}):
        metrics[f"eval_{name}_mean"] = fmean(e[name] for e in episodes if name in e)
    return metrics
