"""A policy does without the files that its training read."""

import warnings
from pathlib import Path

import pytest

from rl_runner import load

METHODS = """
from pathlib import Path

from rl_runner.algorithms import PPO


def weight():
    return float(Path("weight.txt").read_text())


class Before(PPO):
    def build(self):
        self.weight = weight()
        return super().build()


class Apart(PPO):
    def build(self):
        model = super().build()
        model.actor.activation = abs
        return model

    def build_for_training(self):
        self.weight = weight()


class Entangled(Apart):
    def build(self):
        self.weight = weight()
        return super().build()
"""


@pytest.fixture
def trained(cli, module, write):
    def run(name):
        module("methods", METHODS), write("weight.txt", "2")
        found = cli.train(f"algo=methods:{name} env.id=Pendulum-v1 algo.num_steps=16 run_dir=run")
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            assert load("run").algorithm.weight == 2
        Path("weight.txt").unlink()
        return found.record["metrics"]["eval_return_mean"]

    return run


@pytest.mark.parametrize("name", ["Before", "Apart"])
def test_it_evaluates_and_loads_as_it_was(cli, trained, name):
    score = trained(name)
    assert cli.evaluate("run_dir=run")["eval_return_mean"] == score
    assert load("run/checkpoints/best.pt").evaluate(seed=0)["eval_return_mean"] == score
    with pytest.warns(UserWarning, match=r"Only the policy was loaded.*weight\.txt"):
        assert load("run").evaluate()["eval_return_mean"] == score


@pytest.mark.slow
def test_it_exports(cli, trained):
    trained("Before")
    assert Path(cli("export run_dir=run export_format=pt2").result["export_path"]).is_file()


def test_a_build_that_shapes_the_policy_is_not_left_out(cli, trained):
    trained("Entangled")
    message = cli.refusal("eval run_dir=run")
    assert "weight.txt" in message
    assert "move it from `build` to `build_for_training`" in message
