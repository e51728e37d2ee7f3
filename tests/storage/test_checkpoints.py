"""Checkpoints: plain data, written whole or not at all, and enough to act in a new process."""

import json
import sys

import numpy as np
import pytest
import torch

from rl_runner import PPO, TD3, Callback, load_config
from tests.quick import named

PREDICT = """
import json, sys
import numpy as np
from rl_runner import load
observations = np.load("observations.npy")
print(json.dumps({path: load(path).predict(observations).tolist() for path in sys.argv[1:]}))
"""


@pytest.mark.parametrize(
    "line",
    named(
        [
            "algo=ppo env=pendulum algo.num_steps=20 algo.normalize_rewards=true",
            "algo=a2c env=cartpole algo.num_steps=5",
            "algo=dqn env=cartpole algo.learning_starts=30",
            "algo=noisy_dqn env=cartpole algo.learning_starts=30",
            "algo=sac env=pendulum algo.learning_starts=30 algo.alpha=auto",
            "algo=td3 env=pendulum algo.learning_starts=30",
            "algo=xqc env=pendulum algo.learning_starts=30",
        ],
        quick=[
            "algo=ppo env=pendulum algo.num_steps=20 algo.normalize_rewards=true",
            "algo=sac env=pendulum algo.learning_starts=30 algo.alpha=auto",
        ],
    ),
    ids=lambda line: line.split()[0],
)
def test_both_checkpoints_open_with_weights_only(cli, line):
    run = cli.train(f"{line} preset=none algo.normalize_observations=true")
    for name in ("last", "best"):
        checkpoint = torch.load(run.path / "checkpoints" / f"{name}.pt", weights_only=True)
        assert (checkpoint["format_version"], checkpoint["global_step"]) == (3, 40)
        assert checkpoint["config"] == run.config


class ActionRecorder(Callback):
    """What the live agent does at each evaluation, with that evaluation's score."""

    def __init__(self, agent, observations):
        self.agent, self.observations, self.seen = agent, observations, []

    def on_eval_end(self, progress, result):
        actions = self.agent.predict(self.observations).tolist()
        self.seen.append((result["eval_return_mean"], progress.global_step, actions))


@pytest.mark.slow
def test_a_normalising_agent_acts_the_same_in_a_new_process(process):
    observations = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32)
    np.save("observations.npy", observations)
    common = (
        "env=pendulum preset=paper algo.normalize_observations=true algo.hidden_sizes=[16] "
        "total_timesteps=80 eval_interval=10 eval_episodes=1 eval_max_steps=20"
    )
    lines = {PPO: "algo=ppo algo.num_steps=10", TD3: "algo=td3 algo.learning_starts=10"}
    expected = {}
    for managed, line in lines.items():
        for seed in range(10):  # until the best is not the last, or one could pass for the other
            agent = managed(load_config(*f"{line} {common} seed={seed}".split()))
            recorder = ActionRecorder(agent, observations)
            checkpoints = agent.learn([recorder]).run_dir / "checkpoints"
            best, last = max(recorder.seen)[2], recorder.seen[-1][2]
            if best != last:
                break
        assert best != last
        expected |= {str(checkpoints / "best.pt"): best, str(checkpoints / "last.pt"): last}
    outcome = process(sys.executable, "-c", PREDICT, *expected)
    assert outcome.status == 0, outcome.stderr
    assert json.loads(outcome.stdout) == expected


def test_a_write_that_fails_halfway_keeps_the_checkpoint_before_it(cli, run_files, monkeypatch):
    save = torch.save

    def fill_the_disk(contents, file):
        if contents["global_step"] < 20:
            return save(contents, file)
        file.write(b"the first few bytes")
        raise OSError("No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    outcome = cli.small("algo=td3 env=pendulum checkpoint_interval=10 run_dir=first")
    run = run_files("first")
    assert (outcome.status, run.record["status"]) == (1, "failed")
    assert run.checkpoint()["global_step"] == 10
    assert [path.name for path in (run.path / "checkpoints").iterdir()] == ["last.pt"]
