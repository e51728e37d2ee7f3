"""The API is a guest in someone else's process."""

import logging
import os
import pickle
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import hydra
import numpy as np
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra

from rl_runner import load, load_config, train

pytestmark = pytest.mark.usefixtures("my_envs")

BUDGET = ("total_timesteps=20", "eval_interval=10", "eval_episodes=1", "eval_max_steps=5")
SAC = ("algo=sac", "env=pendulum", "algo.learning_starts=10", *BUDGET)


def global_state():
    return {
        "random": random.getstate(),
        "numpy": pickle.dumps(np.random.get_state()),
        "torch": torch.get_rng_state().tolist(),
        "threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "denormals": float(torch.tensor(1e-40) * 1.0),
        "sys.path": list(sys.path),
        "cwd": os.getcwd(),
        "environment": dict(os.environ),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "logging": (logging.root.level, list(logging.root.handlers)),
        "streams": (sys.stdout, sys.stderr),
        "hydra": GlobalHydra.instance().hydra,
    }


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize(
    "words", [SAC, ("algo=a2c", "env.id=my_envs:Corridor", *BUDGET)], ids=["sac", "own env"]
)
def test_global_state_is_left_as_found(words):
    before = global_state()
    agent = load(train(load_config(*words)).run_dir)
    agent.evaluate()
    agent.predict(np.zeros(3 if words is SAC else 2), deterministic=False)
    agent.save("agent.pt")
    assert global_state() == before


@pytest.mark.usefixtures("three_threads")
def test_and_after_a_run_that_fails():
    before = global_state()
    with pytest.raises(RuntimeError, match="the floor gave way"):
        train(load_config("algo=a2c", "env.id=my_envs:Fragile", *BUDGET))
    assert global_state() == before


def test_the_callers_random_state_does_not_reach_a_run(run_files):
    weights = []
    for seed in (1, 2):
        for reseed in (random.seed, np.random.seed, torch.manual_seed):
            reseed(seed)
        weights.append(run_files(train(load_config(*SAC)).run_dir).weights())
    assert weights[0] == weights[1]


def test_a_run_can_be_started_off_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(train, load_config(*SAC)).result().metrics["global_step"] == 20


def test_load_config_works_inside_another_hydra_program(write, workdir):
    write("theirs/config.yaml", "colour: blue")
    with hydra.initialize_config_dir(str(workdir / "theirs"), version_base="1.2"):
        assert load_config(*SAC).algo == "sac"
        assert hydra.compose("config") == {"colour": "blue"}
