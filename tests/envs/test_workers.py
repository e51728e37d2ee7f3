"""`env_workers`: the training envs in other processes."""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import pytest
from gymnasium.spaces import Box

from rl_runner import TrainConfig
from rl_runner.envs.groups.stepping import PlainEnvs
from rl_runner.envs.groups.worker_pool import WorkerEnvs
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.spaces import ObservationLayout

SIMULATORS = """
import os, subprocess, sys
from pathlib import Path
from gymnasium.envs.classic_control import CartPoleEnv

class Simulator(CartPoleEnv):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        Path(f"{os.getpid()}.pid").touch()

    def step(self, action):
        print("chatter", file=sys.__stdout__, flush=True)
        if self.fault == "raise":
            raise RuntimeError("the floor gave way")
        if self.fault == "exit" and "torch" not in sys.modules:  # in a worker
            os._exit(7)
        *outcome, _ = super().step(action)
        return *outcome, {"position": self.state[0]}

class Client(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.server = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3)"])

    def close(self):
        self.server.terminate()
        Path("status").write_text(str(self.server.wait()))
"""
TRAIN = "algo=a2c env.id=simulators:Simulator num_envs=3 total_timesteps=150 log_info=[position]"


@pytest.fixture(autouse=True)
def simulators(write):
    write("simulators.py", SIMULATORS)
    yield
    sys.modules.pop("simulators", None)


def require_workers_gone(count):
    workers = {int(file.stem) for file in Path.cwd().glob("*.pid")} - {os.getpid()}
    assert len(workers) == count
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)


def test_workers_give_the_weights_and_metrics_of_one_process(cli):
    alone, spread = cli.train(TRAIN), cli.train(f"{TRAIN} env_workers=2")
    require_workers_gone(2)
    assert alone.weights() == spread.weights()
    rows = [
        [row | {"steps_per_second": 0, "wall_time": 0} for row in run.rows()]
        for run in (alone, spread)
    ]
    assert rows[0] == rows[1]
    assert len(spread.values("info_position")) > 3


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        pytest.param("raise", "the floor gave way", marks=pytest.mark.slow),
        ("exit", "died, with status 7"),
    ],
)
def test_a_fault_in_an_env_fails_the_run_and_leaves_no_process(cli, fault, named):
    outcome = cli.small(f"{TRAIN} env_workers=2 env.fault={fault}")
    assert outcome.status == 1
    assert named in outcome.stderr
    require_workers_gone(2)


def test_a_worker_outlives_a_stop_signal_and_an_envs_own_process_does_not():
    config = TrainConfig(algo="a2c", env_id="simulators:Client")
    recipe = recipe_for(scenario_for(config, "training"))
    envs = WorkerEnvs(partial(PlainEnvs, recipe, ObservationLayout(Box(-1, 1, (4,))), dict), 1, [0])
    try:
        envs.open()
        envs.workers[0].send_signal(signal.SIGTERM)
        assert envs.reset([0])[0].shape == (4,)
    finally:
        envs.close()
    assert Path("status").read_text() == str(-signal.SIGTERM)


def test_more_workers_than_envs_are_refused(cli):
    assert "num_envs is 3" in cli.refusal(f"{TRAIN} env_workers=4")
