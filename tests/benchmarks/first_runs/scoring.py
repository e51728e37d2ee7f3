"""Shares: 0 is the best of random play and the constant actions, and 1 the controller."""

from itertools import product
from statistics import fmean

import numpy as np
from gymnasium.spaces import Discrete

from rl_runner.core.randomness import stream_seed

GRID_POINTS = {1: 21, 2: 9, 3: 5}
"""For each action, by how many a Box has. They are odd, so that the middle is one."""


def evaluation_seeds(seed, episodes):
    """Those of the episodes on which rl_runner evaluates a run with this seed."""
    return [stream_seed(seed, "evaluation", episode) for episode in range(episodes)]


def mean_return(env, policy, seeds):
    def play(seed):
        observation, _ = env.reset(seed=seed)
        total, terminated, truncated = 0.0, False, False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total += float(reward)
        return total

    return fmean(map(play, seeds))


def constant_actions(space):
    if isinstance(space, Discrete):
        return list(range(space.start, space.start + space.n))
    axes = np.linspace(space.low, space.high, GRID_POINTS[space.shape[0]]).T
    return [np.float32(action) for action in product(*axes)]


def anchors_of(env, seeds):
    space = env.action_space
    space.seed(seeds[0])
    constants = [lambda _, action=action: action for action in constant_actions(space)]
    return {
        "random": mean_return(env, lambda _: space.sample(), seeds),
        "constant": max(mean_return(env, constant, seeds) for constant in constants),
        "controller": mean_return(env, env.rule, seeds),
    }


def share_of(value, anchors):
    zero = max(anchors["random"], anchors["constant"])
    return (value - zero) / (anchors["controller"] - zero)
