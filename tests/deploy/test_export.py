"""Exported policies against `predict`, run as someone without this package would run them."""

import io
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import rl_runner
from rl_runner.api.agent import Agent
from rl_runner.deploy import export
from rl_runner.deploy.export import export_policy
from rl_runner.errors import RunError
from tests.tiny_envs import VARIANTS_AND_KINDS, tiny_config

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

VECTOR, LARGEST = Box(-3, 3, (3,)), np.finfo(np.float32).max
SPACES = {
    "discrete": (VECTOR, Discrete(4)),
    "bounded": (VECTOR, Box(np.float32([0, -50]), np.float32([4, -10]))),
    "image": (Box(0, 255, (36, 40, 3), np.uint8), Discrete(4, start=-2)),
    "dict": (
        Dict(
            camera=Box(0, 255, (2, 16, 16), np.uint8),
            joints=Box(-5, 9, (2, 2), np.float64),
            rest=Tuple([MultiDiscrete([3, 2], start=[1, -1]), MultiBinary(2)]),
        ),
        Box(-2, 7, (2, 2), np.float64),
    ),
    "cells": (Discrete(9, start=3), MultiDiscrete([3, 4], start=[5, -1])),
    "switches": (Dict(only=VECTOR), MultiBinary(3)),
    "whole numbers": (Box(-4, 4, (3,), np.int32), Box(-5, 5, (2,), np.int32)),
    "no real bounds": (Box(-LARGEST, LARGEST, (30,)), Box(-np.inf, np.inf, (2,))),
}


class Spaces(gym.Env):
    def __init__(self, name):
        self.observation_space, self.action_space = SPACES[name]

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


@pytest.fixture
def make_agent(tmp_path):
    """Its weights are drawn anew, so that its actions vary and its target networks differ."""
    gym.register("Spaces-v0", entry_point=Spaces)

    def make(algo, name, preset=None, **settings):
        fields = {"env_id": "Spaces-v0", "env_kwargs": {"name": name}, "compile": False}
        agent = Agent(
            tiny_config(algo, str(tmp_path), algo_kwargs=settings, preset=preset, **fields)
        )
        generator, policy = torch.Generator().manual_seed(0), agent.algorithm.policy
        for weight in policy.parameters():
            spread = 2 * (max(weight.shape) / weight.numel()) ** 0.5 if weight.ndim > 1 else 0.05
            weight.data.normal_(0, min(spread, 0.3), generator=generator)
        if (moments := policy.preprocessor.moments) is not None:
            moments.update(torch.randn(50, len(moments.mean), generator=generator) * 3 + 1)
        for moments in policy.preprocessor.leaf_moments.values():
            moments.update(torch.rand(50, len(moments.mean), generator=generator) * 255)
        return agent

    yield make
    gym.registry.pop("Spaces-v0")


def observations(name, count):
    if name == "no real bounds":
        return np.random.default_rng(count).standard_normal((count, 30), np.float32)
    space = gym.vector.utils.batch_space(SPACES[name][0], count)
    space.seed(count)
    batch = space.sample()
    if name == "image":  # noise alone would look all the same
        batch *= np.random.default_rng(0).integers(2, size=(count, 1, 40, 3), dtype=np.uint8)
    return batch


def named_leaves(batch, name="observation"):
    if isinstance(batch, np.ndarray):
        return {name: batch}
    parts = batch.items() if isinstance(batch, dict) else enumerate(batch)
    return {k: v for key, part in parts for k, v in named_leaves(part, f"{name}.{key}").items()}


def runner_of(path):
    if path.suffix == ".pt2":
        module = torch.export.load(path).module()
        return lambda batch: module(*map(torch.tensor, named_leaves(batch).values())).numpy()
    session = onnxruntime.InferenceSession(path)
    return lambda batch: session.run(["action"], named_leaves(batch))[0]


def assert_gives_the_actions_of(agent, path, name):
    run = runner_of(path)
    for count in (1, 2, 7, 64):
        batch = observations(name, count)
        actions, expected = run(batch), agent.predict(batch)
        assert (actions.shape, actions.dtype) == (expected.shape, SPACES[name][1].dtype)
        np.testing.assert_allclose(actions, expected, rtol=1e-4, atol=1e-4)
    assert len(np.unique(expected, axis=0)) > 1


def contents(path):
    if path.suffix == ".onnx":
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(name.encode() + archive.read(name) for name in archive.namelist())


def assert_holds_no_path(path):
    for place in (Path(rl_runner.__file__).parent, Path(torch.__file__).parent, path.parent):
        assert str(place).encode() not in contents(path)
    assert b'File "' not in contents(path).replace(b"\\", b"")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "kind", "own"), VARIANTS_AND_KINDS, ids=str)
def test_onnx_runtime_gives_the_actions_of_every_algorithm(make_agent, tmp_path, algo, kind, own):
    agent = make_agent(algo, kind, normalize_observations=kind == "bounded", **own)
    path = export_policy(agent.algorithm, tmp_path, "onnx")
    assert_gives_the_actions_of(agent, path, kind)
    assert_holds_no_path(path)
    assert b"target" not in " ".join(t.name for t in onnx.load(path).graph.initializer).encode()


@pytest.mark.parametrize(
    ("algo", "name", "export_format"),
    [
        slow("dqn", "image", "onnx"),
        ("sac", "dict", "onnx"),
        slow("ppo", "dict", "pt2"),
        slow("ppo", "cells", "onnx"),
        slow("a2c", "switches", "onnx"),
        slow("td3", "whole numbers", "onnx"),
        slow("ppo", "no real bounds", "pt2"),
    ],
)
def test_any_space_is_inside_the_file(make_agent, tmp_path, algo, name, export_format):
    settings = {"activation": "relu", "normalize_observations": name in ("dict", "cells")}
    agent = make_agent(algo, name, normalize_pixels=name == "dict", **settings)
    path = export_policy(agent.algorithm, tmp_path, export_format)
    assert_gives_the_actions_of(agent, path, name)


@pytest.mark.parametrize(
    ("algo", "name", "outputs"),
    [("td3", "bounded", 2), slow("ppo", "discrete", 4), slow("noisy_dqn", "discrete", 4)],
)
def test_a_program_holds_only_the_acting_network(make_agent, tmp_path, algo, name, outputs):
    agent = make_agent(algo, name, preset="paper", hidden_sizes=[32])
    before = set(agent.algorithm.policy.state_dict())
    path = export_policy(agent.algorithm, tmp_path, "pt2")
    program = torch.export.load(path)
    stored = sum(t.numel() for t in [*program.state_dict.values(), *program.constants.values()])
    bounds = 4 * outputs if name == "bounded" else 0
    assert stored == (3 + 1) * 32 + (32 + 1) * outputs + bounds
    assert_holds_no_path(path)
    assert_gives_the_actions_of(agent, path, name)
    assert set(agent.algorithm.policy.state_dict()) == before


@pytest.mark.slow
def test_a_program_runs_where_this_package_cannot_be_imported(cli, process):
    run = cli.train(
        "algo=td3 env=pendulum algo.learning_starts=30 algo.normalize_observations=true"
    )
    outcome = cli(f"mode=export run_dir={run.path} export_format=pt2")
    assert outcome.result["export_path"] == str(run.path / "export" / "policy.pt2")
    assert "observation, float32 [batch, 3]" in outcome.stderr
    batch = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32)
    code = (
        "import sys; sys.modules.update(rl_runner=None, gymnasium=None); import torch;"
        "policy = torch.export.load(sys.argv[1]).module();"
        f"print(*policy(torch.tensor({batch.tolist()})).flatten().tolist())"
    )
    done = process(sys.executable, "-c", code, outcome.result["export_path"])
    assert done.status == 0, done.stderr
    expected = rl_runner.load(run.path).predict(batch).ravel()
    np.testing.assert_allclose(np.loadtxt(io.StringIO(done.stdout)), expected, atol=1e-5)


def test_the_command_writes_onnx_and_nothing_else(cli):
    run = cli.train("algo=dqn env=cartpole")
    for format_ in ("torchscript", "null"):
        assert "onnx, pt2 or c" in cli.refusal(
            f"mode=export run_dir={run.path} export_format={format_}"
        )
    assert "seed" in cli.refusal(f"mode=export run_dir={run.path} seed=3")
    before = set(run.path.rglob("*"))
    path = Path(cli(f"mode=export run_dir={run.path}").result["export_path"])
    assert set(run.path.rglob("*")) - before == {run.path / "export", path}
    assert path.name == "policy.onnx"
    assert {opset.domain: opset.version for opset in onnx.load(path).opset_import}[""] == 18
    session = onnxruntime.InferenceSession(path)
    sides = [(side.name, side.shape) for side in [*session.get_inputs(), *session.get_outputs()]]
    assert sides == [("observation", ["batch", 4]), ("action", ["batch"])]


@pytest.mark.parametrize(
    ("algo", "name", "spoil"),
    [
        ("td3", "bounded", lambda actions: actions + 0.05),
        slow("td3", "bounded", lambda actions: actions.double()),
        slow("dqn", "discrete", lambda actions: actions.clamp(max=0)),
    ],
)
def test_a_wrong_export_is_not_kept(make_agent, tmp_path, monkeypatch, algo, name, spoil):
    forward = export._Exported.forward
    monkeypatch.setattr(export._Exported, "forward", lambda *given: spoil(forward(*given)))
    with pytest.raises(RunError, match="does not give the agent's actions"):
        export_policy(make_agent(algo, name).algorithm, tmp_path / "export", "pt2")
    assert not (tmp_path / "export").exists()


def test_a_network_that_cannot_be_traced_fails_in_a_few_lines(make_agent, tmp_path, capfd):
    agent = make_agent("dqn", "discrete")
    agent.algorithm.policy.preprocessor.register_forward_hook(
        lambda module, inputs, output: output if output.sum() > 0 else -output
    )
    with pytest.raises(RunError, match="cannot be exported as onnx") as failure:
        export_policy(agent.algorithm, tmp_path / "export", "onnx")
    assert len(str(failure.value).splitlines()) == 2
    assert capfd.readouterr() == ("", "")
    assert not (tmp_path / "export").exists()


@pytest.mark.slow
def test_actions_of_equal_value_do_not_stop_an_export(make_agent, tmp_path):
    agent = make_agent("rainbow", "discrete", preset="paper", dueling=False, n_atoms=11)
    network = agent.algorithm.network
    *_, last_bias = (p for name, p in network.named_parameters() if name.endswith("bias_mu"))
    last_bias.data.view(4, 11)[:, 0] = 19
    values = network.eval()(torch.tensor(observations("discrete", 50)))
    assert (values + 10).abs().max() < 0.01
    assert export_policy(agent.algorithm, tmp_path, "onnx").exists()
