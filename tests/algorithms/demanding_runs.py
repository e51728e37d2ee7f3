"""Short runs on the demanding envs, and what every feature must work with."""

import warnings
from dataclasses import replace

import numpy as np
import onnxruntime
import torch

from rl_runner import TrainConfig, load, train
from rl_runner.deploy.export import export_policy
from tests.algorithms import demanding_envs
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until
from tests.tiny_envs import is_on_policy


def config(algo, name, env=(), settings=(), **fields):
    own = {"num_steps": 8} if is_on_policy(algo) else {"learning_starts": 30, "batch_size": 16}
    own |= {"minibatch_size": 16, "update_epochs": 2} if algo == "ppo" else {}
    return TrainConfig(
        algo=algo,
        algo_kwargs={"hidden_sizes": [8], **own, **dict(settings)},
        env_id=f"{demanding_envs.__name__}:{name}",
        env_kwargs=dict(env),
        **{"num_envs": 3, "total_timesteps": 192, "eval_interval": 0, "eval_episodes": 5} | fields,
    )


def require_exact_resumes(config):
    """Gives the agent. A native run must be native throughout."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        straight = RunFiles(train(replace(config, run_dir="straight")).run_dir)
        for step in (39, 99):
            train_until(replace(config, run_dir="stopped"), step)
        stopped = train_through(replace(config, run_dir="stopped"))
    assert outcome_of(stopped) == outcome_of(straight)
    log = (straight.path / "run.log").read_text()
    assert "slower" not in log, log
    agent = load(stopped.path)
    assert agent.evaluate().items() <= stopped.record["metrics"].items()
    return agent


def onnx_of(agent, folder):
    """A function from inputs by name to outputs by name, each without a batch axis."""
    session = onnxruntime.InferenceSession(export_policy(agent.algorithm, folder, "onnx"))
    names = [output.name for output in session.get_outputs()]

    def run(**inputs):
        outputs = session.run(None, {name: np.asarray(x)[None] for name, x in inputs.items()})
        return {name: output[0] for name, output in zip(names, outputs, strict=True)}

    return run


def give_outputs(network, *values):
    """Make a dense network give these for every input."""
    *_, weight, bias = network.parameters()
    weight.detach().zero_()
    bias.detach().copy_(torch.tensor(values))
