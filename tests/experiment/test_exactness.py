"""A run that is stopped in mid-episode, and resumed in a new process, equals the straight one."""

import json
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rl_runner import train
from rl_runner.envs.restoring import tracking
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.training import supervisor as supervision
from tests.conftest import RunFiles
from tests.experiment.interruptions import (
    ROOT,
    at_step,
    outcome_of,
    train_through,
    train_until,
    walk_config,
)
from tests.quick import named
from tests.tiny_envs import VARIANTS

RESUME_ALL = """
import json, sys, traceback
from rl_runner import load
from rl_runner.envs.restoring import tracking
from rl_runner.envs.restoring.tracking import TrackedEnv

tracking._LEAST_STEPS_IN_A_STRETCH = 1
step, steps = TrackedEnv.step, dict.fromkeys(sys.argv[1:], 0)
def counted(env, action):
    steps[name] += 1
    return step(env, action)
TrackedEnv.step = counted
for name in steps:
    try:
        load(f"{name}/stopped").learn()
    except Exception:
        traceback.print_exc()
print(json.dumps(steps))
"""


class Case(NamedTuple):
    algo: str
    overrides: dict
    stop: int = 52


def real(algo, env_id, total, stop, **env_kwargs):
    overrides = {"total_timesteps": total, "num_envs": 2, "eval_interval": 0, "eval_episodes": 1}
    return Case(algo, {"env_id": env_id, "env_kwargs": env_kwargs, **overrides}, stop)


def atari(**settings):
    return {"atari": {"screen_size": 16, "fire_on_reset": True, **settings}}


EXTENSIONS = {"double": True, "dueling": True, "prioritized": True, "n_step": 3}
CASES = {
    "ppo": Case("ppo", {}),
    "sac": Case("sac", {}),
    "native": Case("dqn", {"compile": True, "algo_kwargs": EXTENSIONS}),
    "ou_noise": Case("ddpg", {"algo_kwargs": {"noise_type": "ou", "n_step": 3}}),
}
OTHER_CASES = {
    **{
        name: Case(algo, {"algo_kwargs": own})
        for name, (algo, own) in VARIANTS.items()
        if name not in CASES
    },
    "before_learning_starts": Case("td3", {}, 8),
}
COSTLY_CASES = {
    "workers": Case("a2c", {"env_workers": 2}),
    "halfcheetah": real("sac", "HalfCheetah-v5", 80, 56, max_episode_steps=12),
    "lunar_lander": real("ppo", "LunarLander-v3", 360, 302, max_episode_steps=70),
    "sticky_pong": real(
        "dqn",
        "ALE/Pong-v5",
        160,
        130,
        repeat_action_probability=0.25,
        max_episode_steps=30,
        wrappers=atari(),
    ),
    "breakout": real(
        "dqn", "ALE/Breakout-v5", 160, 130, wrappers=atari(terminal_on_life_loss=True)
    ),
}
NATIVE_CASES = {
    name: Case(algo, {"compile": True, "algo_kwargs": own})
    for name, (algo, own) in VARIANTS.items()
}


class Resumed(NamedTuple):
    straight: RunFiles
    run: RunFiles
    checkpoint: dict
    """As it was saved at the stop."""
    env_steps: int
    """Those that the new process made."""
    stderr: str


def stop_and_resume(cases, tmp_path_factory):
    folder, checkpoints = tmp_path_factory.mktemp("exactness"), {}
    cases = {
        name: case for name, case in cases.items() if find_compiler() or "compile" not in case[1]
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracking, "_LEAST_STEPS_IN_A_STRETCH", 1)  # as in a long run
        for name, (algo, overrides, stop) in cases.items():
            train(walk_config(algo, folder / name / "straight", **overrides))
            run = train_until(walk_config(algo, folder / name / "stopped", **overrides), stop)
            checkpoints[name] = run.checkpoint()
        child = subprocess.run(
            [sys.executable, "-c", RESUME_ALL, *cases],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
    assert child.returncode == 0, child.stderr
    return {
        name: Resumed(
            RunFiles(folder / name / "straight"),
            RunFiles(folder / name / "stopped"),
            checkpoints[name],
            steps,
            child.stderr,
        )
        for name, steps in json.loads(child.stdout.splitlines()[-1]).items()
    }


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    return stop_and_resume(CASES, tmp_path_factory)


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return stop_and_resume(OTHER_CASES, tmp_path_factory)


@pytest.fixture(scope="module")
def costly(tmp_path_factory):
    return stop_and_resume(COSTLY_CASES, tmp_path_factory)


@pytest.fixture(scope="module")
def resumed_natively(tmp_path_factory):
    return stop_and_resume(NATIVE_CASES, tmp_path_factory)


def check(results, name, case):
    if name not in results:
        pytest.skip("needs a C++ compiler")
    straight, run, checkpoint, env_steps, stderr = results[name]
    assert run.record["status"] == "finished", stderr
    (resume,) = run.record["resumes"]
    assert (resume["global_step"], resume["inexact_because"]) == (case.stop, [])
    assert run.config["compile"] == ("compile" in case.overrides)
    assert run.weights() != {key: t.numpy().tobytes() for key, t in checkpoint["policy"].items()}
    assert outcome_of(run) == outcome_of(straight)
    episodes = [row for row in run.rows("episode_length") if row["global_step"] <= case.stop]
    in_open_episodes = case.stop - sum(row["episode_length"] for row in episodes)
    assert in_open_episodes > 0
    if "env_workers" not in case.overrides:  # a worker's steps are out of the counter's sight
        replayed = env_steps - (run.record["global_step"] - case.stop)
        assert in_open_episodes <= replayed <= case.stop


@pytest.mark.parametrize("name", CASES)
def test_a_resumed_run_equals_the_straight_one(resumed, name):
    check(resumed, name, CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_CASES)
def test_so_does_every_other_algorithm(others, name):
    check(others, name, OTHER_CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", NATIVE_CASES)
def test_every_algorithm_resumes_exactly_in_native_code(resumed_natively, name):
    check(resumed_natively, name, NATIVE_CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", COSTLY_CASES)
def test_so_do_workers_and_real_envs(costly, name):
    check(costly, name, COSTLY_CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["halfcheetah", "lunar_lander", "sticky_pong"])
def test_the_real_envs_were_restored_from_a_later_episode(costly, name):
    """Only the first follows from the seed alone."""
    envs = costly[name].checkpoint["trainer"]["source"]["collector"]["envs"]
    assert not all(env["is_seeded"] for env in envs)


@pytest.mark.slow
def test_breakout_was_stopped_after_a_lost_life(costly):
    assert costly["breakout"].run.rows("episode_return") == []
    assert costly["breakout"].checkpoint["trainer"]["store"]["columns"]["terminated"].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "scheduled"),
    [("dqn", "epsilon"), ("sac", "alpha"), ("ppo", "learning_rate")],
)
def test_two_stops_with_four_envs_leave_schedules_and_intervals_on_course(workdir, algo, scheduled):
    config = walk_config(algo, "run", checkpoint_interval=25)
    train_until(config, 28)
    train_until(config, 60)
    run = train_through(config)
    assert [resume["global_step"] for resume in run.record["resumes"]] == [28, 60]
    assert len(set(run.values(scheduled))) >= 3
    straight = train_through(walk_config(algo, "straight", checkpoint_interval=25))
    assert outcome_of(run) == outcome_of(straight)


@pytest.mark.parametrize("killed_at", named([700, 1500], quick=[1500]))
def test_rows_after_the_checkpoint_are_written_once(workdir, monkeypatch, killed_at):
    """A copy of a live folder is what SIGKILL leaves. At step 700 there is no checkpoint yet."""
    monkeypatch.setattr(supervision, "_SECONDS_BETWEEN_TICKS", 0)
    monkeypatch.setattr(supervision, "_SECONDS_BETWEEN_SAVES", float("inf"))
    intervals = {"checkpoint_interval": 1000, "eval_interval": 600, "log_interval": 200}
    overrides = {"algo_kwargs": {"num_steps": 50}, "total_timesteps": 1600, **intervals}
    with at_step(killed_at, lambda: shutil.copytree("straight", "run")):
        straight = train_through(walk_config("a2c", "straight", **overrides))
    before = RunFiles("run").rows()
    assert before[-1]["global_step"] > killed_at - 100
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"global_step": 15')
    run = train_through(walk_config("a2c", "run", **overrides))
    kept = [row for row in before if row["global_step"] <= killed_at // 1000 * 1000]
    assert run.rows()[: len(kept)] == kept
    assert outcome_of(run) == outcome_of(straight)
    events = EventAccumulator("run/tensorboard").Reload().Scalars("episode_return")
    assert [event.step for event in events] == [
        r["global_step"] for r in run.rows("episode_return")
    ]
