"""`algo=module:Class`: the manual's examples, and what is refused."""

import os
import re
import signal
import sys

import pytest

import rl_runner
from rl_runner import InputError, load, load_config, train
from rl_runner.algorithms import DQN, SAC
from rl_runner.api.agent import Agent
from rl_runner.registry import get_algorithm_spec
from tests.analysis.synthetic import read_table
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.manual import example
from tests.quick import named
from tests.sweeps.live_sweep import runs_in, started, wait_for, weights_in
from tests.tiny_envs import ALGORITHMS, SOLVED, tiny_config

VARIANTS = """
from rl_runner.algorithms import PPO, TD3, OnPolicyAlgorithm, UpdateResult

class MyPPO(PPO):
    def compute_loss(self, batch, *rest):
        metrics = super().compute_loss(batch, *rest)
        spread = self.evaluate(batch)[1].square().mean()
        return metrics | {"loss": metrics["loss"] + 0.01 * spread, "spread": spread}

class MyTD3(TD3):
    pass

class Reinforce(OnPolicyAlgorithm):
    def update(self, batch):
        log_probs, values, _ = self.evaluate(batch)
        loss = ((values - batch.returns).square() - batch.advantages * log_probs).mean()
        self.optimizer.minimize(loss)
        self.gradient_steps += 1
        return UpdateResult({"loss": loss.item()}, 1)
"""


@pytest.fixture(autouse=True)
def my_method(module):
    pages = [example("own-method", f"class {name}") for name in ("MySAC", "ConservativeDQN")]
    module("my_method", "\n".join([*pages, VARIANTS]))


def test_a_variant_takes_its_bases_group_file_and_preset(cli):
    for base, own in (("sac", "my_method:MySAC"), ("td3", "my_method:MyTD3")):
        for line in ("env=pendulum algo.tau=0.3", "env=pendulum preset=none"):
            expected = cli.resolve(f"algo={base} {line}")
            expected["algo"]["name"] = own
            assert cli.resolve(f"algo={own} {line}") == expected
    assert "preset sac_pendulum" in cli.small("algo=my_method:MySAC env=pendulum").stderr
    assert "algo.penalty=0.1" in cli("algo=my_method:ConservativeDQN --help").stdout


def test_a_group_file_outranks_the_bases_preset_and_a_preset_of_its_own_replaces_that(write):
    write("mine/algo/mine.yaml", "name: my_method:MySAC\ntau: 0.5\ngamma: 0.5")
    line = ["--config-dir", "mine", "algo=mine", "env=pendulum", "algo.gamma=0.7"]
    settings = load_config(*line).algo_kwargs
    assert [settings[key] for key in ("tau", "gamma", "batch_size")] == [0.5, 0.7, 128]
    write("mine/preset/mine_pendulum.yaml", "# @package _global_\nalgo: {tau: 0.6}")
    settings = load_config(*line).algo_kwargs
    assert [settings[key] for key in ("tau", "gamma", "batch_size")] == [0.6, 0.7, 256]


@pytest.mark.parametrize(
    ("algo", "key"),
    named(
        [
            (algo, key)
            for algo in ALGORITHMS
            for key in ("loss", "critic_loss", "actor_loss")
            if hasattr(get_algorithm_spec(algo).algorithm, f"compute_{key}")
        ],
        quick=[("a2c", "loss"), ("dqn", "loss"), ("sac", "actor_loss"), ("td3", "critic_loss")],
    ),
)
def test_every_loss_can_be_overridden(register, algo, key):
    hook = f"compute_{key}"
    base = get_algorithm_spec(algo).algorithm

    def negated(self, batch, *rest):
        metrics = getattr(base, hook)(self, batch, *rest)
        return metrics | {key: -metrics[key], "rows": batch.actions.new_tensor(len(batch.actions))}

    register(type("Mine", (base,), {hook: negated}))
    small = {"total_timesteps": 48, "eval_interval": 0}
    ours, own = (train_through(walk_config(name, name, **small)) for name in (algo, "mine"))
    assert own.weights() != ours.weights()
    assert own.record["metrics"]["rows"] >= 8


@pytest.mark.parametrize(
    "name", named(["MySAC", "MyPPO", "ConservativeDQN"], quick=["ConservativeDQN"])
)
def test_a_variant_resumes_exactly_and_loads_as_its_base(name):
    algo = f"my_method:{name}"
    straight = train_through(walk_config(algo, "straight"))
    train_until(walk_config(algo, "run"), 52)
    run = train_through(walk_config(algo, "run"))
    assert (run.record["exact"], outcome_of(run)) == (True, outcome_of(straight))
    agent = load("run")
    assert type(agent.algorithm).__name__ == name
    assert type(agent) is getattr(rl_runner, name[-3:])


@pytest.mark.slow
def test_the_manuals_algorithm_from_scratch_is_short_public_and_learns(module, workdir):
    code = example("own-method", "class SoftQ(")
    assert len(code.splitlines()) < 80
    for package, names in re.findall(r"from (rl_runner\S*) import (.*)", code):
        assert set(names.split(", ")) <= set(sys.modules[package].__all__)
    module("soft_q", code)
    config = tiny_config("soft_q:SoftQ", workdir, preset="paper", eval_episodes=50, compile=True)
    assert train(config).metrics["eval_return_mean"] >= SOLVED


def test_an_on_policy_algorithm_needs_only_an_update(workdir):
    config = tiny_config("my_method:Reinforce", workdir, preset="paper", eval_episodes=50)
    assert train(config).metrics["eval_return_mean"] >= SOLVED


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "class A(SAC):\n def compute_loss(self, b): return super().compute_loss(b)",
            "Override compute_critic_loss or",
        ),
        (
            "class A(PPO):\n def compute_actor_loss(self, b): pass",
            "nothing calls. Override compute_loss",
        ),
        ("class A(DQN):\n def compute_losses(self, b): pass", "compute_losses, which nothing"),
        ("class A(TD3):\n def critic_loss(self, b): pass", "critic_loss, which nothing"),
        (
            "class A(OffPolicyAlgorithm):\n def build(self): pass",
            "lacks action_kinds, explore, update",
        ),
        ("class A(SAC):\n def build(self): super().build()", "must return the network that acts"),
        ("from rl_runner import SAC as A", "subclass of an algorithm in rl_runner.algorithms"),
        ("A = 3", "must be a class"),
        ("class AA(SAC): pass", "Did you mean AA?"),
    ],
)
def test_a_class_that_cannot_work_is_refused(cli, module, body, cause):
    module("wrong", f"from rl_runner.algorithms import *\n{body}")
    env = "cartpole" if "DQN" in body else "pendulum"
    assert cause in cli.refusal(f"algo=wrong:A env={env}")


@pytest.mark.parametrize("every", [1, 30])
def test_a_loss_method_of_its_own_is_fine_if_the_class_calls_it(register, every):
    class Own(SAC):
        def compute_loss(self, batch):
            return batch.rewards.mean()

        def update(self, batch):
            if (self.gradient_steps + 1) % every == 0:
                self.compute_loss(batch)
            return super().update(batch)

    register(Own)
    assert type(Agent(walk_config("mine", "run", total_timesteps=1000)).algorithm) is Own
    assert "__getattribute__" not in {*vars(Own), *vars(Own.settings_class)}


def test_a_misnamed_hook_is_refused_though_other_code_of_its_module_mentions_it(
    cli, module, idle_driver
):
    code = "class A(SAC):\n def compute_loss(self, b): pass\ndef unused(a): a.compute_loss(0)"
    module("wrong", f"from rl_runner.algorithms import *\n{code}")
    assert "compute_loss, which nothing calls" in cli.refusal(
        "-m algo=wrong:A env=pendulum seed=1,2"
    )


def test_a_setting_that_is_read_by_a_computed_name_is_not_idle(register):
    class Own(DQN):
        def build(self):
            self.exponent = getattr(self.settings, "priority_exponent".lower())
            return super().build()

    register(Own)
    assert Agent(walk_config("mine", "run", {"priority_exponent": 0.9})).algorithm.exponent == 0.9
    with pytest.raises(InputError, match=r"algo\.importance_exponent has no effect"):
        Agent(walk_config("mine", "run", {"importance_exponent": 0.9}))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda metrics: metrics["loss"], "dict of tensors with 'loss', and gave no dict"),
        (lambda metrics: {"total": metrics["loss"]}, "gave only total"),
        (lambda metrics: metrics | {"q": metrics["loss"].expand(8)}, r"q is of the shape \[8\]"),
    ],
)
def test_a_loss_that_gives_the_wrong_thing_is_named(register, spoil, cause):
    register(type("Mine", (DQN,), {"compute_loss": lambda *given: spoil(DQN.compute_loss(*given))}))
    with pytest.raises(rl_runner.RunError, match=cause):
        train(walk_config("mine", "run"))


def test_a_missing_module_says_what_to_do_and_the_runs_copy_serves(workdir, monkeypatch):
    train(walk_config("my_method:MySAC", "run"))
    (workdir / "my_method.py").unlink()
    del sys.modules["my_method"]
    with pytest.raises(InputError, match=r"no module my_method.*PYTHONPATH.*code/"):
        load("run")
    monkeypatch.syspath_prepend(workdir / "run" / "code")
    assert type(load("run").algorithm).__name__ == "MySAC"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "name", "env"),
    [
        ("sac", "MySAC", "pendulum"),
        ("ppo", "MyPPO", "cartpole"),
        ("dqn", "ConservativeDQN", "cartpole"),
    ],
)
def test_a_native_sweep_against_the_base_is_killed_resumed_reported_and_exported(
    process, workdir, base, name, env
):
    line = (
        f"-m algo={base},my_method:{name} env={env} seed=1,2,3 total_timesteps=4096 compile=true "
        "checkpoint_interval=1024 eval_episodes=2 eval_interval=2048"
    )

    def command(words):
        return process(sys.executable, "-m", "rl_runner", *words.split())

    with started(f"{line} run_dir=study") as sweep:
        sweep.wait_for(lambda: any(workdir.glob("study/my_method*/checkpoints/last.pt")))
        os.killpg(sweep.pid, signal.SIGKILL)
        wait_for(lambda: not sweep.processes())
    resumed = command("mode=resume run_dir=study")
    assert (len(resumed.results), "eagerly" in resumed.stderr) == (6, False)
    assert len(command(f"{line} run_dir=straight").results) == 6
    assert weights_in("study") == weights_in("straight")
    runs = runs_in("study")
    assert all(run.record["exact"] and run.config["compile"] for run in runs.values())
    own = next(run for key, run in runs.items() if name in key and run.record["resumes"])
    assert [row["seeds"] for row in read_table(workdir / "study")] == ["3", "3"]
    assert (
        command(f"eval run_dir={own.path}").result["metrics"].items()
        <= own.record["metrics"].items()
    )
    assert command(f"export run_dir={own.path}").result["export_path"].endswith("policy.onnx")
