"""`algo=auto`. Only the first test knows the table's choices."""

from dataclasses import replace

import pytest

from rl_runner import A2C, TrainConfig, load_config, train
from rl_runner.experiment.planning import with_defaults
from tests.conftest import RunFiles
from tests.experiment.glanced_envs import Shift

ENVS = "env.id=tests.experiment.glanced_envs"
SMALL = {"total_timesteps": 8, "eval_interval": 0, "eval_episodes": 1, "compile": False}


def chosen(line):
    config = load_config(*line.split())
    return " ".join([config.algo, *filter(config.algo_kwargs.get, ("her", "action_mask"))])


@pytest.mark.parametrize(
    ("line", "choice"),
    [
        *((f"{ENVS}:Shift env.actions={kind}", "ppo") for kind in ("discrete", "multi", "mixed")),
        (f"{ENVS}:Shift env.actions=unbounded", "ppo"),
        ("env=pendulum num_envs=31", "xqc"),
        ("env=pendulum num_envs=32", "ppo"),
        ("env=pendulum_tensor", "ppo"),
        (f"{ENVS}:many env.actions=bounded", "ppo"),
        (f"{ENVS}:Shift env.actions=bounded env.shape=[16,16]", "ppo"),
        ("env=taxi", "ppo action_mask"),
        ("env=taxi algo.action_mask=false", "ppo"),
        ("env=taxi algo.double=true", "dqn action_mask"),
        ("env=bit_flipping", "dqn her"),
        ("env=bit_flipping algo.clip_coef=0.1", "ppo"),
        (f"{ENVS}:Reach", "sac her"),
        (f"{ENVS}:Reach algo.her=null", "xqc"),
        (f"{ENVS}:PaysOtherwise", "ppo"),
        ("env=pendulum algo.recurrent=lstm", "ppo"),
        ("env=pendulum_tensor algo.tau=0.1", "xqc"),
        ("env=pendulum preset=td3_pendulum", "td3"),
        ("env=taxi preset=paper", "ppo action_mask"),
    ],
)
def test_it_chooses_what_suits(line, choice):
    assert chosen(line) == choice


def test_it_is_the_default_everywhere_and_loads_no_preset(cli, write):
    write("fields.yaml", "env_id: CartPole-v1")
    write("keys.yaml", "env: {id: CartPole-v1}")
    keys = with_defaults(TrainConfig(env_id="CartPole-v1")).to_keys()
    lines = ["env=cartpole", "algo=auto env=cartpole", "--config fields.yaml", "--config keys.yaml"]
    assert list(map(cli.resolve, lines)) == [keys] * 4
    assert cli.resolve(f"algo={keys['algo']['name']} env=cartpole preset=none") == keys


def test_a_run_says_its_choice_records_it_and_is_found_again(cli):
    line = f"{ENVS}:MaskInInfo algo.num_steps=20 run_dir=run"
    first, again = cli.small(line), cli.small(line)
    name = first.run.config["algo"]["name"]
    assert f"algo=auto chose {name} with algo.action_mask=true, since the env" in first.stderr
    assert first.run.config["algo"]["action_mask"] is True
    assert "finished already" in again.stderr
    assert again.result == first.result


def test_an_env_object_needs_no_other_word(workdir):
    config = TrainConfig(**SMALL, run_dir="run")
    result = train(config, env=Shift("bounded"))
    expected = load_config(f"{ENVS}:Shift", "env.actions=bounded", "total_timesteps=8")
    assert RunFiles("run").config["algo"] == expected.to_keys()["algo"]
    assert train(config, env=Shift("bounded")) == result


@pytest.mark.parametrize(
    "make", [lambda: TrainConfig(env_id="Pendulum-v1"), lambda: load_config("env=pendulum")]
)
def test_a_managed_class_means_its_own_algorithm(make):
    own = A2C(replace(make(), compile=False)).config
    assert own.algo == "a2c"
    assert own.algo_kwargs == load_config("algo=a2c", "env.id=Pendulum-v1").algo_kwargs


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("env=pendulum algo.gama=0.9", ["algo=auto chose", "Did you mean algo.gamma?"]),
        ("env=cartpole algo.tau=1 algo.clip_coef=1", ["algo=auto chose", "No other algorithm"]),
        ("env=bit_flipping algo.n_step=3", ["algo=auto set algo.her=future", "algo.her=null"]),
        (f"{ENVS}:BadMask", ["allows no action", "algo=auto set", "algo.action_mask=false"]),
    ],
)
def test_a_refusal_names_what_auto_did(cli, line, words):
    message = cli.refusal(f"{line} total_timesteps=8")
    assert [word for word in words if word not in message] == []


def test_so_does_a_failure(cli):
    outcome = cli.small(f"{ENVS}:BadMask env.since=30")
    assert outcome.status == 1
    assert "algo.action_mask=false" in outcome.stderr.splitlines()[-1]
