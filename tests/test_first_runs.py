"""The benchmark of first runs: its envs are sound, and its figures are what they claim."""

import math
import warnings

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from rl_runner import PPO, TrainConfig, load_config, train
from rl_runner.training.findings.advice import advice_in
from tests.benchmarks.first_runs.__main__ import main
from tests.benchmarks.first_runs.ledger import Ledger
from tests.benchmarks.first_runs.plant import Plant, box
from tests.benchmarks.first_runs.scoring import anchors_of, evaluation_seeds, mean_return, share_of
from tests.benchmarks.first_runs.tables import tables
from tests.benchmarks.first_runs.tasks import TASKS, names_in

OWN = names_in("seen", "unseen")


@pytest.mark.parametrize("name", OWN)
def test_an_env_passes_the_checks_without_a_warning(name):
    task = TASKS[name]
    config = TrainConfig(algo="ppo", env_id=task.env_id, env_kwargs=task.keywords, compile=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        probe = PPO(config)._plan.env
    assert probe.warnings == ()
    assert probe.borrowed is None  # a seed for every episode would hold the clocks still


@pytest.mark.parametrize("name", OWN)
def test_a_controller_keeps_to_the_spaces_and_beats_the_trivial_policies(name):
    env, seeds = TASKS[name].make(), evaluation_seeds(1, 3)

    def checked_rule(observation):
        assert observation in env.observation_space
        action = env.rule(observation)
        assert action in env.action_space
        return action

    anchors = anchors_of(env, seeds)
    assert mean_return(env, checked_rule, seeds) > max(anchors["random"], anchors["constant"])


class Echo(Plant):
    """Shows 0, 1, 1, 1, and pays 10 for each action that repeats what it shows."""

    observation_space, action_space, length = box((0, 1)), Discrete(2), 4

    def start(self):
        pass

    def observe(self):
        return np.float32([self.steps > 0])

    def advance(self, action):
        return 10 * (action == (self.steps > 1)), False

    def rule(self, observation):
        return int(observation[0])


def test_a_share_runs_from_the_best_trivial_policy_to_the_controller():
    anchors = anchors_of(Echo(), range(100))
    assert anchors == {"random": pytest.approx(20, abs=3), "constant": 30, "controller": 40}
    assert [share_of(value, anchors) for value in (10, 30, 39, 45)] == [-2, 0, 0.9, 1.5]
    assert share_of(0, {"random": -2, "constant": -7, "controller": 6}) == 0.25


def test_the_tables_hold_medians_counts_and_the_geometric_mean():
    def row(env, value, settings=(), **more):
        job = {"contestant": "auto", "env": env, "steps": 100_000, "settings": settings}
        return job | {"return": value, "share": value, "cpu_seconds": 4} | more

    rooms = [row("Room", 0.9), row("Room", 1.3), row("Room", -math.inf, failure="NaN")]
    others = [row("Room", 0.5, ["algo.gamma=0.9"]), row(names_in("unseen")[0], 1.0)]
    robots = {"HalfCheetah": 9815 / 32, "Hopper": 2121, "Walker2d": 3299, "Ant": 3196}
    robots |= {"Humanoid": 6138, "AntWithContacts": 8}
    lines = tables([*rooms, *others, *(row(*each) for each in robots.items())]).splitlines()
    assert {
        "| Env | auto | auto algo.gamma=0.9 |",
        "| Room | 0.90 | 0.50 |",
        "| Runs at 0.9 or more | 2 of 3 | 0 of 1 |",
        "| Runs at 0.9 or more | 1 of 1 |",
        "| Room | 4.0 | 4.0 |",
        "| HalfCheetah | 6,156 | 307 (0.03) |",
        "| Above SAC |  | 4 of 5 |",
        "| Geometric mean of the shares |  | 0.50 |",
    } <= set(lines)


def test_a_job_is_not_given_out_twice(tmp_path):
    one, other = Ledger(tmp_path), Ledger(tmp_path)
    job = {"contestant": "auto", "env": "Room", "seed": 1, "settings": []}
    with one.claim(job) as first, other.claim(job) as meanwhile:
        one.add(job)
    with other.claim(job) as later, other.claim(job | {"settings": ["a=1"]}) as another:
        assert (meanwhile, later) == (None, None)
        assert len({first, another} - {None}) == 2


@pytest.mark.slow
def test_the_command_scores_a_run_on_the_episodes_of_its_anchors(tmp_path, capsys):
    words = "--contestants ppo dqn --envs Room --seeds 7 --steps 64 --set compile=false"
    for _ in range(2):
        main([str(tmp_path), *words.split()])
    assert "skipped: dqn cannot act" in capsys.readouterr().out
    (row,) = Ledger(tmp_path).rows()
    (folder,) = (tmp_path / "runs").glob("Room-ppo-*")
    again = PPO(load_config("--config", str(folder / "config.yaml"), f"output_dir={tmp_path}"))
    again.learn()
    env, seeds = TASKS["Room"].make(), evaluation_seeds(7, 50)
    assert row["return"] == pytest.approx(mean_return(env, again.predict, seeds), rel=1e-5)
    assert row["share"] == share_of(row["return"], anchors_of(env, seeds))


@pytest.mark.scores
@pytest.mark.parametrize(
    ("algo", "name"),
    [("ppo", "Battery"), ("ppo", "Room"), ("dqn", "Inventory"), ("sac", "Room"), ("sac", "Servo")],
)
def test_a_failed_first_run_learns_by_following_its_first_finding(workdir, algo, name):
    words = [f"algo={algo}", f"env.id={TASKS[name].env_id}", "preset=paper"]
    small = ["total_timesteps=10000", "algo.hidden_sizes=[64,64]"]
    failed = train(load_config(*words, *(small if algo == "sac" else ["total_timesteps=100000"])))
    advice = advice_in(failed.findings[0])
    advised = train(load_config("--config", str(failed.run_dir / "config.yaml"), *advice))
    anchors = anchors_of(TASKS[name].make(), evaluation_seeds(0, 10))
    scores = [run.metrics["eval_return_mean"] for run in (failed, advised)]
    print(algo, name, anchors, scores, *failed.findings, "and then", *advised.findings, sep="\n")
    before, after = (share_of(score, anchors) for score in scores)
    assert before < 0.8 < after
