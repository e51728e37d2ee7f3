"""Evaluation: fresh envs and seeds of its own, so that it leaves no trace in training."""

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rl_runner.config import TrainConfig
from rl_runner.envs.factory import make_env
from rl_runner.envs.scenario import scenario_for
from rl_runner.models.policy import Policy
from rl_runner.randomness import Stream, seeded_globals, stream_seed
from rl_runner.spaces import ObservationLayout

DEFAULT_MAX_STEPS = 27_000


def evaluate(
    policy: Policy, layout: ObservationLayout, config: TrainConfig, device: torch.device
) -> dict[str, float]:
    """Play `eval_episodes` episodes. Episode i has the same seed in every evaluation of a run.

    Episodes are dealt to the envs in advance: taking the first to finish would favour short ones.
    """
    scenario = scenario_for(config, "evaluation")
    count = min(config.num_envs, config.eval_episodes)
    stream = Stream(config.seed, "evaluation actions", device)
    episodes: dict[int, dict[str, float]] = {}
    with ExitStack() as stack, seeded_globals(config.seed, "evaluation globals"), policy.frozen():
        players = []
        for index in range(count):
            env = stack.enter_context(make_env(scenario))
            players.append(_play(env, range(index, config.eval_episodes, count), config, episodes))
        observations = [next(player) for player in players]
        while players:
            actions = policy.choose(
                layout.stack(observations), stream, config.eval_deterministic, config.eval_epsilon
            )
            observations = [player.send(actions[index]) for index, player in enumerate(players)]
            players = [p for p, seen in zip(players, observations, strict=True) if seen is not None]
            observations = [seen for seen in observations if seen is not None]
    return _summarize([episodes[number] for number in sorted(episodes)])


def _play(
    env: gym.Env, numbers: range, config: TrainConfig, episodes: dict[int, dict[str, float]]
) -> Generator[Any, Any, None]:
    """Yields observations and is sent actions. None says that all its episodes are played."""
    max_steps = config.eval_max_steps or _time_limit(env) or DEFAULT_MAX_STEPS
    for number in numbers:
        observation, _ = env.reset(seed=stream_seed(config.seed, "evaluation", number))
        total, length, ended = 0.0, 0, False
        while not ended and length < max_steps:
            observation, reward, terminated, truncated, _ = env.step((yield observation))
            total, length, ended = total + float(reward), length + 1, terminated or truncated
        episodes[number] = {"return": total, "length": length, "cut": not ended}
    yield None


def _time_limit(env: Any) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None


def _summarize(episodes: list[dict[str, float]]) -> dict[str, float]:
    returns = [episode["return"] for episode in episodes]
    metrics = {
        "eval_return_mean": float(np.mean(returns)),
        "eval_return_std": float(np.std(returns)),
        "eval_length_mean": float(np.mean([episode["length"] for episode in episodes])),
        "eval_episodes": len(episodes),
    }
    if cut := sum(episode["cut"] for episode in episodes):
        metrics["eval_episodes_cut"] = cut
    return metrics
