"""Each feature learns what needs it, and its manual page's command runs."""

import shlex

import pytest

from rl_runner import load_config, train
from tests.algorithms.demanding_runs import config
from tests.manual import example
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")

SEEDS = range(601, 606)
SMALL = {"hidden_sizes": [32], "num_steps": 16, "minibatch_size": 64, "learning_rate": 1e-2}
TASKS = {
    "Doors": (
        SMALL | {"action_mask": True, "recurrent": "gru", "recurrent_size": 16, "ent_coef": 0.02},
        30_000,
        0.95,
    ),
    "Aiming": (SMALL | {"learning_rate_schedule": "linear"}, 10_000, 0.9),
}


@pytest.mark.parametrize(
    ("page", "having"),
    named(
        [
            ("masks", "env=taxi"),
            ("memory", "cartpole_no_velocity"),
            ("hindsight", "bit_flipping"),
            ("mixed-actions", "Aiming"),
        ],
        quick=[("hindsight", "bit_flipping"), ("mixed-actions", "Aiming")],
    ),
)
def test_the_manuals_command_runs(cli, module, page, having):
    module("my_envs", example("mixed-actions", "class Aiming"))
    _, _, _, *words = shlex.split(example(page, having, "sh").splitlines()[0])
    assert cli.small("total_timesteps=256", *words).result["metrics"]["eval_episodes"] == 1


@pytest.mark.scores
@pytest.mark.parametrize("name", TASKS)
def test_ppo_solves_a_small_task_on_4_of_5_seeds(name):
    settings, steps, goal = TASKS[name]
    fields = {"num_envs": 8, "total_timesteps": steps, "eval_episodes": 100, "compile": True}
    configs = [config("ppo", name, (), settings, preset="paper", seed=n, **fields) for n in SEEDS]
    print(scores := [train(each).metrics["eval_return_mean"] for each in configs])
    assert sum(score >= goal for score in scores) >= 4


def scores_of(line, metric):
    words = (*line.split(), "eval_interval=0", "eval_episodes=100")
    print(line, scores := [train(load_config(*words, f"seed={n}")).metrics[metric] for n in SEEDS])
    return scores


@pytest.mark.scores
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_masks_reach_a_mean_of_7_on_taxi(algo):
    assert sum(scores_of(f"algo={algo} env=taxi", "eval_return_mean")) / 5 >= 7


@pytest.mark.scores
@pytest.mark.parametrize(
    ("line", "metric", "goal", "without"),
    [
        ("algo=ppo env=cartpole_no_velocity", "eval_return_mean", 475, "algo.recurrent=null"),
        ("algo=dqn env=bit_flipping", "eval_success_rate", 0.9, "algo.her=null"),
        ("algo=sac env=point_maze", "eval_success_rate", 0.9, None),
    ],
)
def test_a_preset_meets_its_goal_on_4_of_5_seeds(line, metric, goal, without):
    assert sum(score >= goal for score in scores_of(line, metric)) >= 4
    assert without is None or max(scores_of(f"{line} {without}", metric)) < goal / 2


@pytest.mark.slow
def test_ppo_finishes_a_job_shops_episodes(cli, module):
    pytest.importorskip("JSSEnv")  # no extra has it: it installs a package named `tests`
    module("my_envs", example("masks", "class JobShop"))
    _, _, _, *words = shlex.split(example("masks", "JobShop", "sh"))
    run = cli("total_timesteps=6000 eval_interval=0 eval_episodes=1", *words).run
    assert len(run.values("episode_length")) >= 2
    assert "eval_episodes_cut" not in run.record["metrics"]
