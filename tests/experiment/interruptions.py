"""Tiny runs that use every kind of state, a way to stop them, and what must come out equal."""

import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from rl_runner import TrainConfig, train
from rl_runner.config.train_config import Origin
from rl_runner.registry import get_algorithm_spec
from rl_runner.system.signals import Stopped
from rl_runner.training.collector import Collector
from tests.conftest import RunFiles
from tests.tiny_envs import where_known

ROOT = Path(__file__).parents[2]

# Each applies to every algorithm that has the setting.
WHERE_KNOWN = {
    "hidden_sizes": [8],
    "learning_rate": 1e-2,
    "learning_rate_schedule": "linear",
    "normalize_observations": True,
    "normalize_rewards": True,
    "num_steps": 6,
    "update_epochs": 2,
    "minibatch_size": 8,
    "clip_coef_schedule": "linear",
    "batch_size": 8,
    "buffer_capacity": 36,
    "learning_starts": 12,
    "train_frequency": 5,
    "target_update_interval": 14,
    "exploration_fraction": 0.9,
    "importance_exponent": 0.3,
    "alpha": "auto",
    "exploration_noise": 0.2,
}


def walk_config(algo, run_dir, algo_kwargs=(), **overrides):
    spec = get_algorithm_spec(algo)
    known = where_known(algo, WHERE_KNOWN)
    if not dict(algo_kwargs).get("prioritized", algo == "rainbow"):
        known.pop("importance_exponent", None)
    continuous = algo == "ppo" or "discrete" not in spec.action_kinds
    fields = {
        "env_id": "tests.resume.envs:Walk",
        "env_kwargs": {"continuous": continuous, "evaluation": {"role": "evaluation"}},
        "total_timesteps": 96,
        "num_envs": 4,
        "eval_interval": 30,
        "eval_episodes": 2,
        "eval_max_steps": 10,
        "log_interval": 18,
        "device": "cpu",
        "threads": 1,
        "compile": False,
        "origin": Origin(inherited=known),  # as a preset's, they may fall idle
        **overrides,
    }
    return TrainConfig(algo=algo, run_dir=run_dir, algo_kwargs=known | dict(algo_kwargs), **fields)


@contextmanager
def at_step(step, action):
    """Call `action` once, when the training envs have just made that many steps."""
    original, pending = Collector.step, [action]

    def step_and_act(collector, actions):
        transitions = original(collector, actions)
        if collector.global_step >= step and pending:
            pending.pop()()
        return transitions

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Collector, "step", step_and_act)
        yield


def signal_at(step, number=signal.SIGTERM):
    return at_step(step, lambda: signal.raise_signal(number))


def train_until(config, step):
    with signal_at(step), pytest.raises(Stopped) as stop:
        train(config)
    return RunFiles(stop.value.run_dir)


def train_through(config):
    return RunFiles(train(config).run_dir)


def outcome_of(run):
    """All that a run has learned and logged, apart from times."""
    last, best = run.checkpoint(), run.checkpoint("best")
    return {
        "status": run.record["status"],
        "rows": [_without_times(row) for row in run.rows()],
        "metrics": _without_times(run.record["metrics"]),
        "weights": run.weights(),
        "best": (best["global_step"], run.weights("best")),
        **_comparable(last["trainer"]),
    }


def files_of(run):
    return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def refusal_of(cli, run, line):
    """The message of a refusal that has left every byte of the run alone."""
    before = files_of(run)
    message = cli.refusal(line)
    assert files_of(run) == before
    return message


def _without_times(row):
    return {
        name: value for name, value in row.items() if name not in ("steps_per_second", "wall_time")
    }


def _comparable(state):
    if isinstance(state, dict):
        # A wrapper's space may have a generator that nobody seeds, and nobody draws from.
        unseeded = ("generators", "fingerprint") if "emulator" in state else ()
        return {key: _comparable(value) for key, value in state.items() if key not in unseeded}
    if isinstance(state, list | tuple):
        return [_comparable(item) for item in state]
    return state.numpy().tobytes() if isinstance(state, torch.Tensor) else state
