"""docs/from-sb3.md, against the signatures of Stable-Baselines3 and sb3-contrib."""

import inspect
import re
from dataclasses import fields

import numpy as np
import pytest

from rl_runner import DQN, PPO, Callback, TrainConfig, load
from rl_runner.config.sb3_names import OUR_KEYS, advice_from_sb3
from rl_runner.registry import get_algorithm_spec, list_algorithm_specs
from tests.experiment.interruptions import walk_config
from tests.manual import DOCS, example

PAGE = (DOCS / "from-sb3.md").read_text(encoding="utf-8")
THEIRS = {
    **{
        name: ("stable_baselines3", name.lower())
        for name in ["PPO", "A2C", "DQN", "SAC", "TD3", "DDPG"]
    },
    **{name: ("sb3_contrib", name.lower()) for name in ("TQC", "CrossQ")},
    **dict.fromkeys(("MaskablePPO", "RecurrentPPO"), ("sb3_contrib", "ppo")),
}
TOP_LEVEL = {item.name for item in fields(TrainConfig)}
ALL_OURS = {item.name for spec in list_algorithm_specs() for item in fields(spec.settings)}


def section(title):
    return re.split(r"\n#+ ", PAGE.partition(f"# {title}\n")[2])[0]


def names_in(text):
    return set(re.findall(r"`(?:algo\.)?(\w+)`", text))


def rows_for(algo, title):
    """The names in the two cells of each row, unless it begins with other algorithms' names."""
    for theirs, ours in re.findall(r"^\| (.*`.*) \| (.*) \|$", section(title), re.MULTILINE):
        owners = [name.lower() for name in re.findall(r"(\w+)'s\b", theirs)]
        if algo in owners or not owners:
            yield names_in(theirs), names_in(ours)


def defaults_of(name):
    algorithm = getattr(pytest.importorskip(THEIRS[name][0]), name)
    policy = next(kind for alias, kind in algorithm.policy_aliases.items() if "Mlp" in alias)
    defaults = {
        parameter.name: parameter.default
        for kind in (policy, algorithm)
        for parameter in inspect.signature(kind).parameters.values()
        if parameter.default is not parameter.empty
        and parameter.name not in ("_init_setup_model", "policy_kwargs")
    }
    if name == "DDPG":  # it has TD3's policy, and sets an argument of that itself
        defaults |= algorithm("MlpPolicy", "Pendulum-v1", _init_setup_model=False).policy_kwargs
    return defaults


@pytest.mark.parametrize("name", THEIRS)
def test_every_argument_is_in_the_right_section_and_every_other_default_is_listed(name):
    algo = THEIRS[name][1]
    ours = get_algorithm_spec(algo).settings().to_mapping()
    same = names_in(section("The same name")) & {*ours, *TOP_LEVEL}
    absent = {argument for theirs, _ in rows_for(algo, "No counterpart") for argument in theirs}
    for argument, default in defaults_of(name).items():
        key = next((key for key in [*OUR_KEYS.get(argument, ()), argument] if key in ours), None)
        rows = rows_for(algo, "Another name or unit")
        is_renamed = any(argument in theirs and key in own for theirs, own in rows)
        assert [argument in same, is_renamed, argument in absent].count(True) == 1, argument
        assert key is None or argument not in absent, argument
        if key and isinstance(default, int | float | str) and default != ours[key]:
            row = rf"\| `{key}` \|[^|]*\b{algo}\b[^|]*\| {ours[key]} \| {default} \|"
            assert re.search(row, section("Defaults that differ")), row


def test_the_page_and_the_hints_name_nothing_that_is_not_there():
    theirs = {argument for name in THEIRS for argument in defaults_of(name)}
    assert names_in(section("The same name")) - {"seed", "device"} <= theirs & ALL_OURS
    assert set(re.findall(r"algo\.(\w+)", PAGE)) <= ALL_OURS
    absent = {argument for own, _ in rows_for("sac", "No counterpart") for argument in own}
    assert absent <= theirs
    for argument in absent - ALL_OURS - {*OUR_KEYS}:
        assert "has no counterpart" in advice_from_sb3(argument, ALL_OURS)


def test_log_std_init_converts_as_the_page_says():
    theirs, ours = map(float, re.search(r"of ±2, their (\S+) is our (\S+)", PAGE).groups())
    config = TrainConfig(algo="ppo", env_id="Pendulum-v1", algo_kwargs={"log_std_init": ours})
    actions = PPO(config).predict(np.zeros((4000, 3), np.float32), deterministic=False)
    assert actions.std() == pytest.approx(np.exp(theirs), rel=0.05)


def test_a_run_keeps_two_checkpoints_and_the_manuals_callback_keeps_more(workdir):
    exec(example("callbacks", "KeepPolicies"), module := {"Callback": Callback})
    keys = {"total_timesteps": 80, "eval_interval": 40, "checkpoint_interval": 40}
    agent = DQN(walk_config("dqn", "run", **keys))
    agent.learn([module["KeepPolicies"](agent)])
    assert {file.name for file in (workdir / "run/checkpoints").iterdir()} == {"last.pt", "best.pt"}
    first, last = (load(f"run/policies/{step}.pt").algorithm.policy for step in (40, 80))
    weights = [list(policy.parameters())[-1] for policy in (first, last, agent.algorithm.policy)]
    assert [weights[-1].equal(each) for each in weights[:2]] == [False, True]
