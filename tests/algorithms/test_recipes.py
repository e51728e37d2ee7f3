"""The manual's recipes are short, run natively, resume exactly and learn."""

import re
import shlex
import shutil
from dataclasses import replace

import pytest

from rl_runner import load, load_config, train
from tests.algorithms.demanding_runs import require_exact_resumes
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until
from tests.manual import DOCS, example

pytestmark = pytest.mark.usefixtures("workdir")

REPLAY = "algo.hidden_sizes=[8] algo.learning_starts=24 algo.batch_size=8 algo.train_frequency=6"
SHORT = {
    "REDQ": f"{REPLAY} algo.n_critics=3 algo.gradient_steps=2 algo.policy_delay=2",
    "Resetting": f"{REPLAY} algo.reset_interval=45 algo.keep=0.5",
    "DiscreteSAC": REPLAY,
    "BetaPPO": "algo.hidden_sizes=[8] algo.num_steps=16 algo.minibatch_size=24",
    "QLambda": REPLAY,
    "DrQ": f"{REPLAY} env.id=tests.algorithms.method_envs:Dot",
    "Student": REPLAY,
}
GOALS = {
    **dict.fromkeys(("REDQ", "Resetting", "BetaPPO", "Student"), -250),
    **dict.fromkeys(("DiscreteSAC", "QLambda"), 300),
}


def words_of(name):
    _, _, _, *words = shlex.split(example("recipes", f":{name} ", "sh").splitlines()[-1])
    return [word for word in words if word != "env=pong"]


def short_config(module, name):
    module("my_method", example("recipes", f"class {name}("))
    if name == "Student":
        train(
            load_config(
                "algo=sac",
                "env=pendulum",
                "total_timesteps=8",
                "run_dir=teacher",
                "eval_episodes=1",
            )
        )
    budget = "total_timesteps=144 num_envs=3 eval_interval=0 eval_episodes=1 eval_max_steps=9"
    return load_config(*words_of(name), *f"{budget} {SHORT[name]}".split())


def test_each_is_under_40_lines_and_is_tested():
    recipes = re.findall("```python\n(.*?)```", (DOCS / "recipes.md").read_text(), re.DOTALL)
    assert sorted(recipes) == sorted(example("recipes", f"class {name}(") for name in SHORT)
    assert max(len(code.splitlines()) for code in recipes) < 40


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORT)
def test_it_runs_natively_and_resumes_exactly(module, name):
    config = replace(short_config(module, name), compile=True)
    if name not in ("BetaPPO", "DrQ"):
        assert require_exact_resumes(config).algorithm.gradient_steps > 5
        return
    straight = RunFiles(train(replace(config, run_dir="straight")).run_dir)
    train_until(replace(config, run_dir="stopped"), 60)
    assert outcome_of(train_through(replace(config, run_dir="stopped"))) == outcome_of(straight)
    slower = [
        line for line in (straight.path / "run.log").read_text().splitlines() if "slower" in line
    ]
    assert all("hands these operations back to torch" in line for line in slower), slower
    assert straight.checkpoint()["native"] == {"changes": 0, "obstacle": None}


@pytest.mark.slow
def test_the_student_does_without_its_teacher(module):
    result = train(short_config(module, "Student"))
    shutil.rmtree("teacher")
    with pytest.warns(UserWarning, match="Only the policy was loaded.*teacher"):
        agent = load(result.run_dir)
    assert agent.evaluate().items() <= result.metrics.items()


@pytest.mark.scores
@pytest.mark.parametrize("name", GOALS)
def test_the_manuals_command_learns(module, name):
    module("my_method", example("recipes", f"class {name}("))
    if name == "Student":
        train(load_config("algo=sac", "env=pendulum", "run_dir=teacher"))
    metrics = train(load_config(*words_of(name), "eval_interval=0", "eval_episodes=30")).metrics
    print(name, metrics["eval_return_mean"])
    assert metrics["eval_return_mean"] > GOALS[name]


@pytest.mark.parametrize("name", ["Careful", "Restless", "AdamWSAC"])
def test_the_examples_of_the_hooks_run(cli, module, name):
    module("my_method", example("method-hooks", f"class {name}("))
    own = "algo.num_steps=8" if name == "Restless" else REPLAY
    env = "env.id=tests.algorithms.method_envs:Throttle"
    assert cli.train(f"algo=my_method:{name} {env} {own}").record["metrics"]["total_gradient_steps"]
