"""`compile=auto`, `true` and `false`, with the shipped algorithms and with a user's own."""

import shutil
from dataclasses import replace

import pytest
import torch
from torch import nn

from rl_runner import Callback, InputError, TrainConfig, algorithms, train
from rl_runner.algorithms.kernels import kernel
from rl_runner.api.agent import Agent
from rl_runner.experiment.planning import make_plan
from rl_runner.models.q_networks import MLPQNetwork
from rl_runner.native.runtime.compiler import find_compiler
from tests.quick import named

pytestmark = pytest.mark.usefixtures("unoptimised")

LONG = 1_000_000


def config(algo="dqn", **fields):
    settings = {"hidden_sizes": [8], "batch_size": 8, "learning_starts": 8}
    settings |= {"target_update_interval": 16, "tau": 0.5, "learning_rate": 3e-3}
    fields = {"total_timesteps": 48, "eval_interval": 0, "eval_episodes": 1} | fields
    return TrainConfig(
        algo=algo, preset="paper", env_id="CartPole-v1", algo_kwargs=settings, **fields
    )


class StopEarly(Callback):
    def on_update_end(self, progress, result):
        progress.request_stop("seen enough")


def with_encoder(make_layers):
    """DQN with layers of the user's own, from CartPole's four numbers to six."""

    class Mine(algorithms.DQN):
        def build_network(self):
            return MLPQNetwork(6, 2, [8], "tanh", encoder=nn.Sequential(*make_layers()))

    return Mine


class ManyRowsOnly(nn.BatchNorm1d):
    """Acting has one row, which has no statistics of its own."""

    def forward(self, rows):
        return super().forward(rows) if len(rows) > 1 else rows


LAYERS = {
    "layer norm": lambda: [nn.Linear(4, 6), nn.LayerNorm(6)],
    "dropout": lambda: [nn.Linear(4, 6), nn.Dropout(0.3)],
    "batch norm": lambda: [nn.Linear(4, 6, bias=False), ManyRowsOnly(6)],
    "frozen batch norm": lambda: [nn.Linear(4, 6), nn.BatchNorm1d(6).eval(), nn.Tanh()],
    "convolution": lambda: [nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 2), nn.Flatten()],
}


@pytest.mark.slow
@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("layers", LAYERS)
def test_layers_without_a_lowering_train_as_they_do_eagerly(layers, register):
    register(with_encoder(LAYERS[layers]))
    native, eager = (Agent(config("mine", compile=choice)) for choice in (True, False))
    before = torch.nn.utils.parameters_to_vector(native.algorithm.network.parameters())
    assert native.learn().metrics["loss"] == pytest.approx(eager.learn().metrics["loss"], rel=1e-4)
    for part in ("network", "target"):
        found, expected = (getattr(agent.algorithm, part) for agent in (native, eager))
        torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-5)
        assert not before.equal(torch.nn.utils.parameters_to_vector(found.parameters()))


def with_rewards(change):
    class Mine(algorithms.DQN):
        calls = 0

        @kernel
        def update_network(self, batch, *noises):
            batch = batch._replace(rewards=change(self, batch.rewards))
            return super().update_network(batch, *noises)

    return Mine


def counted(self, rewards):
    self.calls += 1
    return rewards / self.calls


OBSTACLES = {
    "item": (lambda self, r: r - r.mean().item(), "update_network cannot be traced.*`.item"),
    "numpy": (lambda self, r: torch.from_numpy(r.numpy() * 2), "out of torch, with numpy"),
    "mask": (lambda self, r: r + r[r > 0].sum(), "no fixed shape"),
    "counter": (counted, "self.calls"),
    "the algorithm's counter": (lambda self, r: r * self.gradient_steps, "self.gradient_steps"),
}


def assert_auto_is_eager_and_true_refuses(algo, reason, workdir, run_files):
    with pytest.raises(InputError, match=f"compile=true, but .*{reason}.*compile=false"):
        train(config(algo, compile=True))
    assert not list(workdir.iterdir())

    long = config(algo, total_timesteps=LONG)
    with pytest.warns(UserWarning, match=f"Running eagerly.*{reason}"):
        auto = run_files(train(long, [StopEarly()]).run_dir)
    assert auto.config["compile"] is False
    eager = run_files(train(replace(long, compile=False), [StopEarly()]).run_dir)
    assert auto.weights() == eager.weights()


@pytest.mark.parametrize("obstacle", named(OBSTACLES, quick=["the algorithm's counter"]))
def test_an_untraceable_kernel(obstacle, register, workdir, run_files):
    change, reason = OBSTACLES[obstacle]
    register(with_rewards(change))
    assert_auto_is_eager_and_true_refuses("mine", reason, workdir, run_files)


@pytest.mark.parametrize("named", ["no-such-compiler", "false", "'unclosed"])
def test_no_compiler(named, monkeypatch, workdir, run_files):
    monkeypatch.setenv("CXX", named)
    assert_auto_is_eager_and_true_refuses("dqn", r"no C\+\+ compiler", workdir, run_files)


def test_a_compiler_that_cannot_link(monkeypatch, tmp_path_factory, workdir, run_files):
    script = tmp_path_factory.mktemp("bin") / "half-c++"
    script.write_text(
        '#!/bin/sh\ncase " $* " in *" -shared "*) echo no ld >&2; exit 1;; esac\nexec c++ "$@"'
    )
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    assert_auto_is_eager_and_true_refuses(
        "dqn", "cannot build a library.*no ld", workdir, run_files
    )


def test_a_backslash_in_the_compilers_path_stays(monkeypatch, tmp_path):
    (link := tmp_path / "C:\\tools\\g++").symlink_to(shutil.which("c++"))
    monkeypatch.setenv("CXX", f"{link} -g0")
    assert find_compiler().command[:2] == (str(link), "-g0")


def test_the_command_line_refuses_without_a_compiler(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "no C++ compiler" in cli.refusal("algo=dqn env=cartpole compile=true")


@pytest.mark.usefixtures("workdir")
@pytest.mark.filterwarnings("error:Running eagerly")
def test_auto_follows_the_config_and_never_the_cache(cache, run_files):
    def recorded(**fields):
        return run_files(train(config(**fields), [StopEarly()]).run_dir).config["compile"]

    assert recorded() is False
    assert recorded(total_timesteps=LONG, compile=False) is False
    assert not cache.exists()
    assert recorded(total_timesteps=LONG) is recorded(total_timesteps=LONG, threads=2) is True
    short = make_plan(config(compile=True)).compilation
    assert all(map(short.compiler.has_built, short.sources))
    assert recorded() is False
