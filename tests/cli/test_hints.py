"""Hints that lead to a run, for other packages' envs and for people from Stable-Baselines3."""

import inspect
import re
import zipfile
from dataclasses import fields

import pytest

from rl_runner.config.sb3_names import OUR_KEYS
from rl_runner.config.train_config import top_level_keys
from rl_runner.registry import get_algorithm_spec, list_algorithm_specs
from tests.manual import DOCS


@pytest.mark.parametrize(
    ("env_id", "package"),
    [
        ("MiniGrid-Empty-5x5-v0", "minigrid"),
        pytest.param("minatar.gym:MinAtar/SpaceInvaders-v1", "minatar", marks=pytest.mark.slow),
    ],
)
def test_the_hint_on_another_packages_id_leads_to_a_run(cli, monkeypatch, env_id, package):
    with monkeypatch.context() as patch:
        patch.setattr("gymnasium.registry", {})
        advised = cli.refusal(f"algo=dqn env.id={env_id}").partition("Write: ")[2]
    pytest.importorskip(package)
    assert cli.train(f"algo=dqn {advised}").record["status"] == "finished"


def test_the_start_names_the_preset_that_would_fit(cli, write):
    write("mine/env/heavy.yaml", "defaults: [pendulum, _self_]\ng: 12")
    for env in ("--config-dir mine env=heavy", "env.id=Pendulum-v1"):
        outcome = cli.small(f"algo=td3 {env}")
        assert "preset=td3_pendulum has settings" in outcome.stderr
        assert outcome.run.config["algo"]["learning_starts"] < 1000
        assert cli.resolve(f"algo=td3 {env} preset=td3_pendulum")["algo"]["learning_starts"] == 1000
    assert "preset=ppo_cartpole has settings for this env" in cli.small("env=cartpole").stderr
    assert "has settings" not in cli.small("algo=td3 env=pendulum preset=none").stderr


def test_files_of_stable_baselines3_are_named_for_what_they_are(cli, write):
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.writestr("policy.pth", "")
    write("ppo.yml", "CartPole-v1:\n  n_timesteps: !!float 1e5\n  policy: 'MlpPolicy'")
    assert re.search(
        "model of Stable-Baselines3.*from-sb3.md", cli.refusal("eval checkpoint=model.zip")
    )
    assert re.search("Baselines3 Zoo.*from-sb3.md", cli.refusal("--config ppo.yml"))


@pytest.mark.parametrize(
    ("line", "ours"),
    [
        ("algo=sac algo.ent_coef=auto", "algo.alpha"),
        ("algo=ppo algo.net_arch=[8]", "algo.hidden_sizes"),
        ("algo=ppo algo.batch_size=8", "algo.minibatch_size"),
        ("algo=td3 algo.n_steps=3", "algo.n_step"),
        ("algo=ppo n_envs=8", "num_envs"),
    ],
)
def test_its_keys_get_hints(cli, line, ours):
    assert f" is {ours} here. docs/from-sb3.md" in cli.refusal(f"{line} env=pendulum")


def test_every_hint_names_a_key_of_ours():
    known = {item.name for spec in list_algorithm_specs() for item in fields(spec.settings)}
    assert {name for names in OUR_KEYS.values() for name in names} <= known | {*top_level_keys()}


@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn", "sac", "td3", "ddpg"])
def test_the_manual_lists_every_default_that_differs(algo):
    theirs = inspect.signature(getattr(pytest.importorskip("stable_baselines3"), algo.upper()))
    ours = get_algorithm_spec(algo).settings().to_mapping()
    table = (DOCS / "from-sb3.md").read_text().partition("## Defaults that differ")[2]
    for name, parameter in theirs.parameters.items():
        key = next((key for key in [*OUR_KEYS.get(name, ()), name] if key in ours), None)
        if (
            key
            and isinstance(parameter.default, int | float | str)
            and parameter.default != ours[key]
        ):
            row = rf"\| `{key}` \|[^|]*\b{algo}\b[^|]*\| {ours[key]} \| {parameter.default} \|"
            assert re.search(row, table), row
