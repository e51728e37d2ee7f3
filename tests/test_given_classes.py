"""`algo` as a class. Each version of the class logs its own number, so a result tells which ran."""

import signal
import sys
import types
from dataclasses import replace

import pytest

import rl_runner
from rl_runner import A2C, InputError, TrainConfig, algorithms, load, train
from rl_runner.registry import list_algorithm_specs
from rl_runner.system.given_classes import KEPT
from tests.experiment.interruptions import signal_at

CELL = """
from rl_runner import algorithms
class Mine(algorithms.A2C):
    def compute_loss(self, batch):
        terms = super().compute_loss(batch)
        return terms | {"version": terms["loss"].detach() * 0 + VERSION}
"""
RULE = """
from rl_runner import Controller
class Rule(Controller):
    def act(self, observation):
        return ACTION
"""
SCRIPT = """
import sys
from rl_runner import TrainConfig, train
if __name__ == "__main__":
    config = TrainConfig(
        algo=Mine, env_id="CartPole-v1", total_timesteps=40, num_envs=2, env_workers=2,
        eval_interval=0, eval_episodes=1,
    )
    print(train(config).metrics["version"], "IPython" in sys.modules)
"""


def config_for(algo, run_dir=None):
    small = {"total_timesteps": 8, "eval_interval": 0, "eval_episodes": 1, "eval_max_steps": 2}
    own = {"hidden_sizes": [2], "num_steps": 4}
    return TrainConfig(
        algo=algo, env_id="CartPole-v1", algo_kwargs=own, run_dir=run_dir, compile=False, **small
    )


def variant(version):
    class Mine(algorithms.A2C):
        def compute_loss(self, batch):
            terms = super().compute_loss(batch)
            return terms | {"version": terms["loss"].detach() * 0 + version}

    return Mine


@pytest.fixture
def main(workdir, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    yield main
    KEPT.clear()


@pytest.fixture
def define(main):
    def run_the_cell(version):
        exec(CELL.replace("VERSION", str(version)), vars(main))
        return main.Mine

    return run_the_cell


@pytest.mark.parametrize("spec", list_algorithm_specs(), ids=lambda spec: spec.name)
def test_a_shipped_class_is_its_short_name(spec):
    for kind in (spec.algorithm, getattr(rl_runner, spec.algorithm.__name__)):
        assert TrainConfig(algo=kind) == TrainConfig(algo=spec.name)


def test_an_instance_is_refused():
    class Rule(rl_runner.Controller):
        pass

    with pytest.raises(InputError, match="algo=Rule, and not an instance"):
        TrainConfig(algo=Rule())


def test_what_was_made_before_an_edit_is_refused(define):
    config = config_for(define(1), "run")
    agent, by_name = A2C(config), A2C(config_for("__main__:Mine"))
    define(2)
    with pytest.raises(InputError, match=r"defined again.*Make the config again"):
        train(config)
    for stale in (agent, by_name):
        with pytest.raises(InputError, match=r"defined again.*Make the agent again"):
            stale.learn()
    define(1)
    assert agent.learn().metrics["version"] == 1
    with pytest.raises(InputError, match=r"Mine\.compute_loss has changed"):
        train(config_for(define(2), "run"))


def test_an_edited_controller_never_gets_the_old_result(main):
    def config_with(action):
        exec(RULE.replace("ACTION", action), vars(main))
        return TrainConfig(algo=main.Rule, env_id="CartPole-v1", eval_episodes=1, run_dir="run")

    old = config_with("0")
    assert train(old).metrics == train(config_with("0")).metrics
    with pytest.raises(InputError, match=r"Rule\.act has changed"):
        train(config_with("1"))
    with pytest.raises(InputError, match="Rule has been defined again"):
        train(old)


@pytest.mark.slow
def test_a_scripts_own_class_trains_with_workers_and_shows_no_bar(write, process):
    write("script.py", CELL.replace("VERSION", "7") + SCRIPT)
    outcome = process(sys.executable, "script.py")
    assert (outcome.status, outcome.stdout) == (0, "7.0 False\n")
    assert all(line.startswith("finding: ") for line in outcome.stderr.splitlines())


@pytest.mark.slow
def test_classes_of_one_name_from_a_function_are_kept_apart(main):
    first, second = config_for(variant(1), "run"), config_for(variant(2))
    agent = A2C(first)
    with signal_at(2, signal.SIGINT), pytest.raises(KeyboardInterrupt):
        agent.learn()
    assert train(second).metrics["version"] == 2
    assert agent.learn().metrics["version"] == 1
    with pytest.raises(InputError, match="version has changed"):
        train(replace(second, run_dir="run"))
    assert train(replace(agent.config, run_dir=None)).metrics["version"] == 1


@pytest.mark.parametrize("place", ["a notebook or a script", "a function"])
def test_a_process_that_lacks_the_class_says_how_to_get_it(place, define, main):
    make = variant if place == "a function" else define
    A2C(config_for(make(1))).save("mine.pt")
    KEPT.clear(), vars(main).pop("Mine", None)
    with pytest.raises(InputError, match=f"Mine was defined in {place}, .*my_code:Mine"):
        load("mine.pt")
    TrainConfig(algo=(kind := make(1)))
    assert type(load("mine.pt").algorithm) is kind
