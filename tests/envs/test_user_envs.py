"""A user's own env, from a file in the current folder."""

import shlex
import sys

import pytest

from rl_runner import TrainConfig, train

pytestmark = pytest.mark.usefixtures("my_envs")


@pytest.mark.parametrize(
    ("env", "length"),
    [
        pytest.param("Corridor-v0", 5, marks=pytest.mark.slow),
        ("Corridor-v0 env.size=9", 9),
        pytest.param("Corridor", 3, marks=pytest.mark.slow),
        ("Corridor env.size=9", 9),
    ],
)
def test_by_id_or_by_class(cli, env, length):
    run = cli.train(f"algo=a2c env.id=my_envs:{env}")
    assert set(run.values("episode_length")) == {length}
    assert run.path.name.startswith("a2c-corridor-seed0-")


@pytest.mark.slow
def test_through_the_script_and_then_its_printed_command(process):
    line = "algo=a2c env.id=my_envs:Corridor-v0 env.size=9 total_timesteps=10 eval_interval=0"
    trained = process("rl-runner", *line.split(), "algo.num_steps=5")
    assert trained.run.values("episode_length") == [9]
    printed = shlex.split(trained.stderr.splitlines()[-1])
    assert printed[0] == "rl-runner"
    assert process(*printed).result["metrics"]["eval_length_mean"] == 9


def test_through_the_api_without_a_lasting_change_to_sys_path():
    before = list(sys.path)
    result = train(TrainConfig(algo="a2c", env_id="my_envs:Corridor", total_timesteps=10))
    assert result.metrics["eval_length_mean"] == 3
    assert sys.path == before


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        ("my_env:Corridor", "no module my_env"),
        ("my_envs.py:Corridor", "write my_envs"),
        ("my_envs:Coridor", "Did you mean Corridor"),
        ("my_envs:Corridor-v3", "Corridor-v0"),
        ("my_envs:NotAnEnv", "subclass of gymnasium's Env"),
        ("Maze-v0", "package:Id"),
        ("my_envs:Corridor env.sise=3", "env.size"),
    ],
)
def test_a_wrong_name_is_told_the_fix(cli, env, advice):
    assert advice in cli.refusal(f"algo=a2c total_timesteps=5 env.id={env}")


def test_a_missing_argument_is_refused_by_its_key(cli, write):
    write(
        "needy_envs.py",
        "from my_envs import Corridor\n"
        "class Needy(Corridor):\n"
        "    def __init__(self, size):\n"
        "        super().__init__(size)\n",
    )
    assert "env.size" in cli.refusal("algo=a2c total_timesteps=5 env.id=needy_envs:Needy")


def test_an_error_inside_the_users_file_is_shown_where_it_is(cli, write, workdir):
    write("broken_envs.py", "import a_package_that_is_missing")
    outcome = cli("algo=a2c env.id=broken_envs:Maze")
    assert outcome.status == 1
    assert 'broken_envs.py", line 1' in outcome.stderr
    assert "a_package_that_is_missing" in outcome.stderr
    assert not (workdir / "outputs").exists()
