"""The reference scripts, on small budgets."""

import runpy
import sys

import pytest

SCRIPTS = [
    ("ppo", "cartpole"),
    ("a2c", "cartpole"),
    ("dqn", "cartpole"),
    ("noisy_dqn", "cartpole"),
    ("rainbow", "cartpole"),
    ("ddpg", "pendulum"),
    ("sac", "pendulum"),
    ("td3", "pendulum"),
]


@pytest.fixture
def script(workdir, monkeypatch):
    def run(algo, env, line):
        monkeypatch.setattr(sys, "argv", ["script", *line.split()])
        runpy.run_module(f"rl_runner.examples.{algo}_{env}_reference", run_name="__main__")

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env"),
    SCRIPTS,
)
def test_a_script_trains_with_its_three_options(script, workdir, run_files, capsys, algo, env):
    script(algo, env, "--total-timesteps 1 --output-dir results --seed 3")
    (folder,) = (workdir / "results").iterdir()
    run, printed = run_files(folder), capsys.readouterr().out
    assert folder.name.startswith(f"{algo}-{env}-seed3-")
    assert (run.config["total_timesteps"], run.record["status"]) == (1, "finished")
    assert str(folder) in printed
    assert "eval_return_mean" in printed


def test_a_script_resolves_the_same_config_as_the_command_line(script, cli, workdir, run_files):
    script("a2c", "cartpole", "--total-timesteps 80 --output-dir results")
    (folder,) = (workdir / "results").iterdir()
    assert run_files(folder).config == cli("algo=a2c env=cartpole total_timesteps=80").run.config


def test_a_script_refuses_a_bad_option(script, workdir, capsys):
    with pytest.raises(SystemExit, match="2"):
        script("td3", "pendulum", "--total-timesteps 1.5")
    assert "total_timesteps" in capsys.readouterr().err
    assert list(workdir.iterdir()) == []
