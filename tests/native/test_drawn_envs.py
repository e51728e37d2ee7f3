"""Drawn tensor envs, full of clocks, thresholds and rounding, natively against eagerly."""

import math
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rl_runner import TensorEnv, TrainConfig, train
from rl_runner.algorithms.kernels import kernel
from rl_runner.envs.groups.choosing import opened_batch
from rl_runner.experiment.planning import make_plan
from rl_runner.native.runtime.backends import NativeBackend
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.native.runtime.routines import Routine
from tests.conftest import RunFiles
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")

PARTS = 6
STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 1 / 3, 0.7)
# Of two columns and a round number. Their results fall on or beside other round numbers.
SMOOTH = (
    lambda a, b, c: a * c + b,
    lambda a, b, c: a * c - b * c,
    lambda a, b, c: a / c - b,
    lambda a, b, c: c / (1 + b**2) + a,
    lambda a, b, c: a.add(b, alpha=c),
    lambda a, b, c: torch.addcmul(a, b, b, value=c),
    lambda a, b, c: a.lerp(b, c),
    lambda a, b, c: (a * math.pi * c).sin() + (b * math.pi).cos(),
    lambda a, b, c: (a**2 + b**2).sqrt(),
    lambda a, b, c: (a * c).tanh() - (-b.abs()).exp(),
    lambda a, b, c: (a.abs() + 1).log() / c,
    lambda a, b, c: a.abs() ** (1 + c) + b.sigmoid(),
    lambda a, b, c: torch.atan2(a, b + c),
    lambda a, b, c: torch.stack([a, b, a * c, b * c, a], 1).sum(1),
    lambda a, b, c: torch.stack([a, b, a * c], 1).norm(dim=1),
    lambda a, b, c: torch.stack([a, b], 1) @ a.new_tensor([c, 1 - c]),
    lambda a, b, c: (a.double() * c + b).to(a.dtype),
)
JUMPS = (
    lambda a, c: (a / c).floor() * c,
    lambda a, c: (a * 10).round() / 10,
    lambda a, c: (a * (1 / c)).ceil(),
    lambda a, c: (a * 100).long().to(a.dtype) * 0.01,
    lambda a, c: a % c,
    lambda a, c: a // c,
    lambda a, c: torch.fmod(a, c) + (a * 10).trunc(),
    lambda a, c: torch.where(a * c - c >= 0, a, -a),
    lambda a, c: (a - 3 * c).sign(),
    lambda a, c: a,
)


class Drawn(TensorEnv):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (PARTS,)), spaces.Discrete(3)
    max_episode_steps, noise_size = 120, 1

    def __init__(self, draw):
        generator = random.Random(draw)
        pick = generator.choice
        self.dtype = pick([torch.float32, torch.float32, torch.float64])
        self.ticks, self.rate = pick([torch.int64, self.dtype]), pick(STEPS)
        self.deadline = generator.randint(20, 100) * self.rate
        self.rules = [
            (pick(SMOOTH), pick(SMOOTH), pick(JUMPS), pick(STEPS), pick(STEPS), pick(range(PARTS)))
            for _ in range(PARTS)
        ]

    def start(self, noise):
        parts = ((noise * 10).floor() / 10).expand(-1, PARTS).to(self.dtype)
        return {"t": torch.zeros(len(noise), dtype=self.ticks), "parts": parts}

    def transition(self, state, actions, noise):
        t, parts = state["t"] + 1, []
        clock = (t * self.rate).to(self.dtype)
        for own, (first, second, jump, c, d, other) in enumerate(self.rules):
            pushed = first(state["parts"][:, own], clock + (actions - 1) * c, c)
            parts.append(jump(second(pushed, state["parts"][:, other], d), d) % 7 - 3)
        done = (t * self.rate - self.deadline >= 0) | ((parts[0] >= 3.9) & (noise[:, 0] < 0.5))
        return {"t": t, "parts": torch.stack(parts, 1)}, 100 * done + parts[1], done

    def observe(self, state):
        return state["parts"].float()


class Fading(TensorEnv):
    """Its state passes through the denormal numbers, and is 0 after 150 steps."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def start(self, noise):
        return torch.ones(len(noise), 1)

    def transition(self, state, actions, noise):
        return state * 0.5, state[:, 0], state[:, 0] * 0.5 == 0

    def observe(self, state):
        return state


class Deadline(Fading):
    max_episode_steps = 100

    def transition(self, state, actions, noise):
        done = state[:, 0] * 0.01 - 1 >= 0
        return state + 1, 100 * done, done


def played(name, is_native, count=5, **env_kwargs):
    """The bytes of every step under seeded actions, and the episodes."""
    fields = {"env_id": f"{__name__}:{name}", "env_kwargs": env_kwargs, "num_envs": count}
    recipe = make_plan(TrainConfig(algo="a2c", compile=False, **fields)).recipe("training")
    backend = NativeBackend(find_compiler()) if is_native else None
    owner, steps, episodes = SimpleNamespace(backend=backend, device=torch.device("cpu")), [], []
    with opened_batch(recipe) as envs:
        envs.reset(range(count))
        begin_step = kernel(lambda _, actions: envs.begin_step(actions))
        routine = Routine("Stepping", owner, begin_step, env=envs.tensor_env)
        for actions in np.random.default_rng(0).integers(3, size=(250, count)):
            step = envs.step(routine(actions))
            steps.append([array.tobytes() for array in step[:5]])
            episodes += step.episodes
    if is_native:
        assert [each.calls for each in backend.routines.values()] == [250]
        assert (backend.obstacle, routine.is_apart) == (None, False)
    return steps, episodes


@pytest.mark.parametrize("draw", named(range(60), quick=[0, 30]))
def test_whole_episodes_are_equal(draw):
    count = random.Random(draw).choice([1, 5, 19, 64])
    native, eager = (played("Drawn", is_native, count, draw=draw) for is_native in (True, False))
    assert len(eager[1]) >= 2 * count
    assert native == eager


def test_a_state_fades_through_the_denormal_numbers():
    assert {episode["episode_length"] for episode in played("Fading", True)[1]} == {150}


@pytest.mark.slow
def test_a_deadline_is_met_in_training_and_in_evaluation():
    fields = {"total_timesteps": 200, "num_envs": 1, "eval_interval": 0, "eval_episodes": 1}
    settings = {"hidden_sizes": [4], "num_steps": 100}
    fields["env_id"] = f"{__name__}:Deadline"
    result = train(TrainConfig(algo="a2c", algo_kwargs=settings, compile=True, **fields))
    run = RunFiles(result.run_dir)
    assert run.values("episode_return") == [100, 100]
    assert result.metrics["eval_return_mean"] == 100
    assert not run.checkpoint()["trainer"]["source"]["behaviour"]["deciding"]["is_apart"]
