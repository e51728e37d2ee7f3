"""An env's slips are handled, or named with the value, the step and the fix."""

import json
import re
import sys
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from rl_runner import InputError, RunError, TrainConfig, load, train
from rl_runner.envs.making.keyword_arguments import as_declared
from rl_runner.storage.manifest import Manifest, read_manifest
from tests.conftest import RunFiles
from tests.envs.odd_envs import Licensed, Picky
from tests.experiment.interruptions import ROOT, outcome_of, train_through, train_until, walk_config

pytestmark = pytest.mark.usefixtures("workdir")

ENVS = "tests.envs.odd_envs"


def config(name, run_dir="run", num_envs=1, eval_interval=0, **env_kwargs):
    fields = {"num_envs": num_envs, "eval_interval": eval_interval, "env_kwargs": env_kwargs}
    return walk_config("dqn", run_dir, env_id=f"{ENVS}:{name}", **fields)


def test_tuples_and_keys_reach_the_env_as_they_were_given_also_after_a_resume(cli):
    given = {"goal": (1, (2, [3])), "table": {1: "a", (0, 1): "b", "1": None}, "start": [4, 5]}
    train_until(config("Picky", **given, file=Path("a.txt")), 52)
    Picky.seen.clear()
    cli("resume run_dir=run").result, cli("--config run/config.yaml").result, load("run").evaluate()
    assert set(map(repr, Picky.seen)) == {
        repr((given["goal"], (4, 5), Path("a.txt"), given["table"]))
    }
    keys = config("Picky", **given).to_keys()
    Manifest({"a-seed0": {"config": keys, "preset": None}}).write(Path())
    assert read_manifest(Path()).jobs["a-seed0"]["config"]["env"] == keys["env"]


def test_keys_that_were_typed_as_text_become_the_whole_numbers_that_the_env_declares():
    def make(hinted: dict[int, float] | None, usual=MappingProxyType({0: 1}), other=None): ...

    given = {"1": 9, "-2": 8, "x": 7}
    made = as_declared(make, dict.fromkeys(("hinted", "usual", "other"), given))
    assert made["hinted"] == made["usual"] == {1: 9, -2: 8, "x": 7}
    assert made["other"] == given


def test_annotations_that_are_text_are_read_too():
    def make(goal: "tuple[int, int] | None", file: "Path", odd: [int], lost: "Nowhere" = ()): ...  # noqa: F821

    made = as_declared(make, {"goal": [1, 2], "file": "a", "odd": [3], "lost": [4]})
    assert made == {"goal": (1, 2), "file": Path("a"), "odd": [3], "lost": (4,)}


def test_gymnasiums_resize_wrapper_takes_its_shape_from_a_list(cli):
    item = "{class: gymnasium.wrappers:ResizeObservation, kwargs: {shape: [20, 20]}}"
    wrapper = f"env.wrappers.custom=[{item}]"
    run = cli.train("algo=dqn env.id=tests.resume.envs:Screen", wrapper)
    assert load(run.path).algorithm.observation_space.shape == (20, 20)


def test_an_array_is_refused_by_its_key_with_the_way_out():
    with pytest.raises(InputError, match=r"env\.prices holds a ndarray.*env=.*module:function"):
        TrainConfig(algo="dqn", env_id="A-v0", env_kwargs={"prices": np.ones(3)})


@pytest.mark.parametrize(("text", "warns"), [("None", True), ("no", True), ("false", False)])
def test_text_that_was_meant_as_null_or_false(cli, text, warns):
    said = cli.small(f"algo=dqn env.id=FrozenLake-v1 env.is_slippery={text}").stderr
    assert bool(re.search("warning: env.is_slippery is the text .*null, false", said)) == warns


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('env.table={"a": 5, "b": [None, "c"]}', {"a": 5, "b": [None, "c"]}),
        ("algo.hidden_sizes=(64,64)", [64, 64]),
    ],
)
def test_the_advice_on_pythons_notation_works(cli, typed, meant):
    line = f"algo=dqn env.id={ENVS}:Picky"
    advised = cli.refusal(line, typed).partition("it is ")[2].strip()
    section, key = typed.partition("=")[0].split(".")
    assert cli.resolve(f"{line} {advised}")[section][key] == meant


@pytest.mark.parametrize(
    ("space", "wrong", "cause"),
    [
        ("discrete", 3, r"3 as its observation, which does not fit Discrete\(2\)"),
        ("discrete", 0.5, "0.5 as its observation"),
        ("bytes", [0.25, 0.5], r"\[0.25, 0.5\] as its observation.*whole numbers"),
        ("bytes", [1, 256], r"\[1, 256\]"),
        ("vector", 0.5, r"0.5 as its observation.*the shape \(\)"),
        ("vector", "text", "'text' as its observation.*must hold numbers"),
        ("nested", {"a": 1.0, "b": 0}, r"1.0 as its observation\.a"),
        ("nested", {"b": 0}, "{'b': 0} as its observation.*lacks a part"),
    ],
)
def test_an_observation_that_does_not_fit_is_named_with_its_step(space, wrong, cause):
    with pytest.raises(RunError, match=f"at step 50: env 0 gave {cause}"):
        train(config("Slipping", space=space, wrong=wrong))
    with pytest.raises(InputError, match=f"Slipping gave {cause}"):
        train(config("Slipping", "early", space=space, wrong=wrong, at=1))


def test_a_reward_of_one_element_is_taken_and_others_are_named():
    assert set(train_through(config("Slipping")).values("episode_return")) == {7}
    with pytest.raises(RunError, match="at step 50: the env gave 'high' as its reward"):
        train(config("Slipping", "text", reward="high"))
    with pytest.raises(InputError, match=r"array\(\[1., 2.\]\) as its reward.*Add a wrapper"):
        train(config("TwoRewards", "vector"))
    summed = config("TwoRewards", "summed", wrappers={"custom": [{"class": f"{ENVS}:Summed"}]})
    train_until(summed, 52)
    run = train_through(summed)
    assert run.values("episode_return") == [3 * length for length in run.values("episode_length")]
    assert run.record["exact"]


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("OldReset", "unexpected keyword argument 'seed'"),
        ("OnlyAnObservation", "reset returns one value"),
        ("OldStep", "step returns 4 values"),
        ("OldStep env.max_episode_steps=9", "step returns 4 values"),
    ],
)
def test_the_old_api_is_refused_with_the_signatures(cli, env, cause):
    message = cli.refusal(f"algo=dqn env.id={ENVS}:{env}")
    assert cause in message
    assert "def reset(self, *, seed=None, options=None)" in message


def test_an_env_without_spaces_is_told_so(cli):
    assert "needs an observation_space" in cli.refusal(f"algo=dqn env.id={ENVS}:WithoutSpaces")


def test_a_seed_that_the_env_drops_still_fixes_the_run_or_is_named():
    one, other = (train_through(config("Unseeded", name)) for name in ("one", "other"))
    assert outcome_of(one) == outcome_of(other)
    with pytest.warns(UserWarning, match="Two resets of .* with one seed gave different"):
        train(walk_config("dqn", "run", env_id="tests.experiment.stateful_envs:Unrepeatable"))


def test_a_simulator_that_allows_one_instance(cli):
    with pytest.raises(InputError, match=r"no licence is free.*\n.*set eval_interval=0"):
        train(config("Licensed", eval_interval=30))
    with pytest.raises(InputError, match=r"Copy 2 .*no licence is free.*\n.*set num_envs=1"):
        train(config("Licensed", num_envs=2))
    assert not Path("run").exists()
    train_until(config("Licensed"), 52)
    assert cli("resume run_dir=run").run.record["status"] == "finished"
    assert cli("resume run_dir=run total_timesteps=120").run.record["exact"]
    assert cli("eval run_dir=run").status == 0
    assert not Licensed.is_open


@pytest.mark.slow
def test_an_env_that_prints_and_changes_folder_disturbs_neither_output_nor_paths(
    process, write, workdir
):
    write("assets/map.txt", "")
    line = f"algo=dqn env.id={ENVS}:Wandering num_envs=2 total_timesteps=40 run_dir=run"
    line += " eval_episodes=2"
    outcome = process(sys.executable, "-m", "rl_runner", *line.split(), PYTHONPATH=str(ROOT))
    assert json.loads(outcome.stdout)["run_dir"] == str(workdir / "run")
    assert all(
        text in outcome.stderr for text in ("loading", "a banner", "mode=eval run_dir=run\n")
    )
    assert [path.name for path in (workdir / "assets").iterdir()] == ["map.txt"]
    load("run").learn(total_timesteps=50)
    assert (Path.cwd(), RunFiles("run").record["global_step"]) == (workdir, 50)


def test_a_module_that_changes_folder_as_it_is_imported(cli, module, write, workdir):
    write("assets/map.txt", "")
    module(
        "moving",
        "import os\nfrom tests.resume.envs import Walk\nos.chdir('assets')\n"
        "def make() -> Walk:\n    open('map.txt').close()\n    return Walk()",
    )
    assert cli.train("algo=dqn env.id=moving:make run_dir=run").path == workdir / "run"
