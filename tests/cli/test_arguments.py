"""Hydra's flags, the bare mode word, and help."""

import re
import sys

import pytest

from rl_runner.cli.hydra.config_groups import CONF_DIR


@pytest.mark.parametrize(
    "line",
    [
        "--config-dir mine algo=td3 env=swing seed=5",
        "algo=td3 --config-dir mine env=swing seed=5",
        "train algo=td3 env=swing --config-dir=mine seed=5",
        "--config-dir mine train algo=td3 env=swing seed=5",
        "mode=train +algo=td3 env=swing ++seed=5 -cd mine",
    ],
)
def test_flags_may_stand_anywhere(cli, write, line):
    write("mine/env/swing.yaml", "id: Pendulum-v1\ng: 3")
    config = cli.resolve(line)
    assert (config["algo"]["name"], config["env"]["g"], config["seed"]) == ("td3", 3, 5)


def test_a_first_bare_word_is_the_mode(cli):
    cli.train("algo=td3 env=pendulum run_dir=first")
    assert cli("eval run_dir=first").result == cli("mode=eval run_dir=first").result


def test_cfg_job_runs_nothing_and_shows_what_a_run_would_save(cli, workdir):
    line = "algo=td3 env=pendulum total_timesteps=5 eval_episodes=1 device=cpu threads=1"
    shown = cli.resolve(line)
    assert list(workdir.iterdir()) == []
    saved = cli(f"{line} eval_max_steps=2").run.config
    assert shown.keys() == saved.keys()
    decided = {key: value for key, value in shown.items() if value not in ("auto", None)}
    assert decided == {key: saved[key] for key in decided}


@pytest.mark.parametrize("number", ["1e5", "100_000", "100000", "100000.0"])
def test_a_whole_number_may_be_written_in_any_way(cli, number):
    steps = cli.resolve(f"algo=td3 env=pendulum total_timesteps={number}")["total_timesteps"]
    assert (steps, type(steps)) == (100_000, int)


def test_hydra_run_dir_is_the_run_folder(cli, workdir):
    run = cli.train("algo=td3 env=pendulum seed=7 hydra.run.dir=runs/s${seed}")
    assert run.path == workdir / "runs" / "s7"
    assert run.record["status"] == "finished"
    assert [path.name for path in workdir.iterdir()] == ["runs"]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("algo=td3 --cfg hydra env=pendulum", "sweeper:"),
        ("algo=td3 --info defaults env=pendulum", "algo/td3"),
        ("--hydra-help", "--multirun"),
    ],
)
def test_hydras_own_reports(cli, workdir, line, shown):
    outcome = cli(line)
    assert outcome.status == 0, outcome.stderr
    assert shown in outcome.stdout
    assert list(workdir.iterdir()) == []


@pytest.mark.parametrize("words", [[], ["--help"]], ids=["nothing", "help"])
def test_bare_help_lists_the_groups_without_importing_torch(process, words):
    outcome = process(sys.executable, "-X", "importtime", "-m", "rl_runner", *words)
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert outcome.status == 0
    assert "rl_runner.cli.main" in imported
    assert "torch" not in imported
    for group in ("algo", "env", "mode"):
        listed = re.search(rf"^{group}:(.*(\n .*)*)", outcome.stdout, re.MULTILINE)[1].split()
        assert set(listed) == {file.stem for file in (CONF_DIR / group).glob("*.yaml")}


@pytest.mark.parametrize("algo", ["ppo", "noisy_dqn", "td3"])
def test_an_algorithms_help_gives_every_setting_a_default_and_a_meaning(cli, algo):
    config = cli.resolve(f"algo={algo} env.id=Any-v0 preset=paper")
    explained = re.findall(r"^ +algo\.(\w+)=(\S+) +\S", cli(f"algo={algo} --help").stdout, re.M)
    assert {key for key, _ in explained} == set(config["algo"]) - {"name"}
    pasted = " ".join(f"algo.{key}={default}" for key, default in explained)
    assert cli.resolve(f"algo={algo} env.id=Any-v0 preset=paper {pasted}") == config


def test_help_lists_the_users_own_files(cli, write):
    write("mine/protocol/house_rules.yaml", "# @package _global_\n")
    assert "house_rules" in cli("--config-dir mine --help").stdout
