"""Tiny envs with known answers, and settings under which every algorithm learns them."""

from itertools import count
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rl_runner import TrainConfig
from rl_runner.algorithms import RolloutBatch
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.config.train_config import Origin
from rl_runner.registry import get_algorithm_spec, list_algorithm_specs


class DelayedTask(gym.Env):
    """Answer a cue; the score is shown at the next step and paid after it. The best return is 1.

    The answer itself earns nothing, so an agent that does not pass value back learns nothing.
    """

    observation_space = Box(-3, 3, (3,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.score = self.draw_cue(), None
        return np.array([0, self.cue, 0], np.float32), {}

    def step(self, action):
        answered = self.score is not None
        if not answered:
            self.score = self.judge(action)
        observation = np.array([1, 0, self.score], np.float32)
        return observation, self.score if answered else 0.0, answered, False, {}


class Choose(DelayedTask):
    """The cue names one of three actions. Ignoring it returns 1/3."""

    action_space = Discrete(3)

    def draw_cue(self):
        return int(self.np_random.integers(-1, 2))

    def judge(self, action):
        return float(action == self.cue + 1)


class Aim(DelayedTask):
    """The cue places a target in [0.8, 3.2]. Ignoring it returns at most 0.4."""

    action_space = Box(0, 4, (1,), np.float32)

    def draw_cue(self):
        return self.np_random.uniform(-1, 1)

    def judge(self, action):
        return 1 - abs(float(action[0]) - (2 + 1.2 * self.cue))


class Clock(gym.Env):
    """Shows [steps so far, a number drawn at reset], in one reused array, and pays 1 a step.

    An episode has `length` steps and `ending` is terminated, truncated or both. Actions are
    Discrete(2), or a Box if `low` and `high` are given. Copies made with `record` keep what they
    were given and what they drew, and add themselves to `recorded`.
    """

    observation_space = Box(0, 1000, (2,), np.float32)
    recorded: ClassVar[list["Clock"]] = []

    def __init__(self, length=3, ending="terminated", low=None, high=None, record=False):
        self.length, self.ending, self.record = length, ending, record
        self.action_space = Discrete(2) if low is None else Box(np.float32(low), np.float32(high))
        self.observation = np.zeros(2, np.float32)
        self.actions, self.draws = [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.record and not self.draws:
            self.recorded.append(self)
        self.observation[:] = 0, self.np_random.random()
        self.draws.append(float(self.observation[1]))
        return self.observation, {}

    def step(self, action):
        self.actions.append(action)
        self.observation[0] += 1
        over = bool(self.observation[0] == self.length)
        terminated = over and self.ending != "truncated"
        return self.observation, 1.0, terminated, over and self.ending != "terminated", {}


class ShortOrLong(Clock):
    """Of two copies made in a row, one has episodes of 1 step and the other of 100."""

    copies = count()

    def __init__(self):
        super().__init__(length=(1, 100)[next(self.copies) % 2])


SOLVED = 0.85
TASKS = {"discrete": "tests.tiny_envs:Choose", "bounded": "tests.tiny_envs:Aim"}
ONLINE_SPECS = [spec for spec in list_algorithm_specs() if not spec.algorithm.needs_data]
ALGORITHMS = [spec.name for spec in ONLINE_SPECS]
ALGORITHMS_AND_KINDS = [
    (spec.name, kind) for spec in ONLINE_SPECS for kind in TASKS if kind in spec.action_kinds
]
# Each algorithm with its settings, and XQC once for each norm, whose state and code differ.
VARIANTS = {algo: (algo, {}) for algo in ALGORITHMS if algo != "xqc"} | {
    f"xqc_{norm}": ("xqc", {"norm": norm}) for norm in ("rms", "batch")
}
VARIANTS_AND_KINDS = [
    (algo, kind, settings)
    for algo, settings in VARIANTS.values()
    for kind in TASKS
    if (algo, kind) in ALGORITHMS_AND_KINDS
]

ON_POLICY = {
    "total_timesteps": 6400,
    "num_envs": 8,
    "algo_kwargs": {
        "hidden_sizes": [32],
        "learning_rate": 1e-2,
        "learning_rate_schedule": "linear",
        "gamma": 0.9,
        "num_steps": 8,
    },
}
OFF_POLICY = {
    "total_timesteps": 1200,
    "num_envs": 2,
    "algo_kwargs": {
        "hidden_sizes": [32, 32],
        "learning_rate": 5e-3,
        "gamma": 0.9,
        "batch_size": 64,
        "learning_starts": 200,
        "train_frequency": 2,
    },
}
# Each applies to every algorithm that has the setting.
WHERE_KNOWN = {
    "update_epochs": 2,
    "log_std_init": -1.0,
    "target_update_interval": 50,
    "tau": 0.1,
    "exploration_noise": 0.2,
}


def is_on_policy(algo):
    return issubclass(get_algorithm_spec(algo).algorithm, OnPolicyAlgorithm)


def made_up_rollout(observations, decision, rewards):
    """With what each algorithm's `prepare_rollout` would have added."""
    extras = {"cost_returns": rewards, "bonus_returns": rewards, "next_observations": observations}
    return RolloutBatch(
        observations, decision.actions, decision.log_probs, rewards, rewards, None, extras
    )


def where_known(algo, settings):
    """Those that `algo` has, on top of what makes the costly algorithms small."""
    small = {
        "crossq": {"critic_hidden_sizes": None, "renorm_warm_up": 3, "policy_delay": 1},
        "droq": {"gradient_steps": 1, "policy_delay": 2},
        "xqc": {"critic_hidden_sizes": None, "gradient_steps": 1, "policy_delay": 2},
    }
    known = get_algorithm_spec(algo).settings
    refused = {*known.refused, *(["loss"] if algo in ("rainbow", "xqc") else [])}
    own = {k: v for k, v in settings.items() if hasattr(known, k) and k not in refused}
    return small.get(algo, {}) | own


def tiny_config(algo, output_dir, kind=None, algo_kwargs=(), **overrides):
    """For the task of that action kind, by default its first. With preset="paper" it is solved."""
    spec = get_algorithm_spec(algo)
    kind = kind or next(kind for kind in TASKS if kind in spec.action_kinds)
    family = ON_POLICY if is_on_policy(algo) else OFF_POLICY
    own = where_known(algo, WHERE_KNOWN)
    fields = {"env_id": TASKS[kind], "eval_interval": 0, **family, **overrides}
    fields["algo_kwargs"] = {**family["algo_kwargs"], **own, **dict(algo_kwargs)}
    origin = Origin(inherited=fields["algo_kwargs"])  # as a preset's, they may fall idle
    return TrainConfig(algo=algo, output_dir=output_dir, origin=origin, **fields)
