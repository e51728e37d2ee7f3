"""The managed classes, `train`, `load` and `load_config`."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rl_runner
from rl_runner import SAC, TD3, InputError, TrainConfig, load, load_config, train
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")

BUDGET = "total_timesteps=40 eval_interval=0 eval_episodes=2 eval_max_steps=10"
REPLAY = "algo.learning_starts=20 algo.train_frequency=4 algo.gradient_steps=1"
LINES = {
    "PPO": "algo=ppo env=pendulum algo.num_steps=20",
    "A2C": "algo=a2c env=cartpole num_envs=2",
    "DQN": f"algo=dqn env=cartpole {REPLAY}",
    "NoisyDQN": f"algo=noisy_dqn env=cartpole {REPLAY}",
    "Rainbow": f"algo=rainbow env=cartpole {REPLAY}",
    "DDPG": f"algo=ddpg env=pendulum {REPLAY}",
    "SAC": f"algo=sac env=pendulum {REPLAY}",
    "TQC": f"algo=tqc env=pendulum {REPLAY}",
    "XQC": f"algo=xqc env=pendulum {REPLAY}",
    "CrossQ": f"algo=crossq env=pendulum {REPLAY}",
    "DroQ": f"algo=droq env=pendulum {REPLAY}",
    "TD3": f"algo=td3 env=pendulum {REPLAY}",
}


@cache
def small_config(name):
    return load_config(*f"{LINES[name]} {BUDGET}".split())


@pytest.mark.parametrize("name", named(LINES, quick=["PPO", "DQN"]))
def test_the_command_line_and_every_entry_of_the_api_give_the_same_run(cli, run_files, name):
    run, config = cli(f"{LINES[name]} {BUDGET}").run, small_config(name)
    assert run.record["metrics"]["total_gradient_steps"] > 0
    named = getattr(rl_runner, f"train_{config.algo}", train)  # SAC's successors have none
    for result in (getattr(rl_runner, name)(config).learn(), train(config), named(config)):
        assert run_files(result.run_dir).config == run.config
        assert run_files(result.run_dir).weights() == run.weights()


@pytest.mark.parametrize("name", named(LINES, quick=["A2C", "TQC"]))
def test_an_agent_acts_in_its_env_and_survives_saving(name):
    managed = getattr(rl_runner, name)
    agent = managed(small_config(name))
    result = agent.learn()
    env = gym.make(agent.config.env_id)
    observations = np.stack([env.reset(seed=seed)[0] for seed in range(4)])
    actions = agent.predict(observations)
    assert actions.shape == (4, *env.action_space.shape)
    for observation, action in zip(observations, actions, strict=True):
        assert agent.predict(observation) == pytest.approx(action, abs=1e-5)
        for deterministic in (True, False):
            assert agent.predict(observation, deterministic=deterministic) in env.action_space
    assert agent.evaluate().items() <= result.metrics.items()
    saved = agent.save("models/agent.pt")
    for copy in (managed.load(saved), load(result.run_dir), load(str(result.checkpoint_path))):
        assert type(copy) is managed
        assert np.array_equal(copy.predict(observations), actions)
        assert copy.evaluate() == agent.evaluate()


def test_a_config_written_by_hand(run_files, workdir, capsys):
    config = TrainConfig(
        algo="td3",
        env_id="Pendulum-v1",
        seed=np.int64(1),
        total_timesteps=20,
        eval_interval=0,
        output_dir=Path("elsewhere"),
        algo_kwargs={"hidden_sizes": (8, 8)},
        env_kwargs={"evaluation": {"g": np.float32(12), "max_episode_steps": 5}},
    )
    agent = TD3(config)
    assert list(workdir.iterdir()) == []
    result = agent.learn()
    run = run_files(result.run_dir)
    assert result.run_dir.parent == workdir / "elsewhere"
    assert result.checkpoint_path == result.run_dir / "checkpoints" / "last.pt"
    assert result.metrics == run.record["metrics"]
    assert run.config["algo"]["exploration_noise"] > 0
    assert run.config["env"]["evaluation"] == {"g": 12.0, "max_episode_steps": 5}
    assert config.algo_kwargs == {"hidden_sizes": (8, 8)}
    metrics = agent.evaluate(num_episodes=20)
    assert metrics.keys() >= {"eval_return_mean", "eval_return_std"}
    assert (metrics["eval_episodes"], metrics["eval_length_mean"]) == (20, 5)
    assert capsys.readouterr().out == ""


def test_load_config_is_what_the_command_line_resolves(cli, write):
    write("mine/env/swing.yaml", "id: Pendulum-v1\ng: 3")
    line = "algo=td3 env=swing --config-dir mine protocol=long_evaluation algo.tau=0.5"
    loaded, resolved = load_config(*line.split()).to_keys(), cli.resolve(line)
    assert loaded.pop("eval_interval") is None  # it follows a total_timesteps replaced later
    assert resolved.pop("eval_interval") == resolved["total_timesteps"] // 10
    assert loaded == resolved


def test_predict_is_greedy_unless_told_to_sample():
    agent, observation = SAC(small_config("SAC")), [1.0, 0.0, 0.5]
    assert agent.predict(observation) == agent.predict(observation)
    assert agent.predict(observation, False) != agent.predict(observation, False)


def test_predicting_and_evaluating_first_leave_training_alone(run_files):
    config = small_config("SAC")
    agent = SAC(config)
    agent.predict(np.zeros(3), deterministic=False)
    agent.evaluate()
    assert run_files(agent.learn().run_dir).weights() == run_files(train(config).run_dir).weights()


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda config: SAC(config), "td3"),
        (lambda config: rl_runner.train_sac(config), "td3"),
        (lambda config: replace(config, total_timesteps=1.5), "total_timesteps"),
        (lambda config: replace(config, env_kwargs={"g": object()}), "env.g"),
        (lambda config: train(replace(config, algo="td4")), "td3"),
        (lambda config: train(replace(config, algo_kwargs={"lrr": 1})), "learning_rate"),
        (lambda config: TD3(config).evaluate(num_episodes=0), "episodes"),
        (lambda config: TD3(config).predict(np.zeros(5)), "shape"),
        (lambda config: load("nowhere.pt"), "nowhere.pt"),
        (lambda config: load_config("algo=td3", "env=pendulum", "sed=1"), "seed"),
    ],
)
def test_a_mistake_raises_and_writes_nothing(workdir, mistake, named):
    with pytest.raises(InputError, match=named):
        mistake(small_config("TD3"))
    assert list(workdir.iterdir()) == []


def test_a_class_loads_only_its_own_algorithm():
    with pytest.raises(InputError, match="td3"):
        SAC.load(TD3(small_config("TD3")).save("td3.pt"))


def test_an_agent_learns_once_unless_it_is_given_more_steps(run_files):
    agent = TD3(small_config("TD3"))
    result = agent.learn()
    run = run_files(result.run_dir)
    rows, action = run.rows(), agent.predict(np.ones(3))
    assert agent.learn() == result
    assert (run.rows(), agent.predict(np.ones(3))) == (rows, action)
    extended = agent.learn(total_timesteps=60)
    assert (extended.run_dir, extended.metrics["global_step"]) == (result.run_dir, 60)
    assert run.rows()[: len(rows)] == rows
    assert agent.predict(np.ones(3)) != action


def test_an_agent_whose_run_dir_was_refused_is_not_called_trained(write, workdir):
    write("first", "a file in the way")
    agent = TD3(replace(small_config("TD3"), run_dir="first"))
    with pytest.raises(InputError, match="run_dir"):
        agent.learn()
    (workdir / "first").unlink()
    assert agent.learn().metrics["global_step"] == 40


def test_a_run_from_python_names_its_preset(workdir):
    small = ("total_timesteps=8", "eval_interval=0", "eval_episodes=1", "eval_max_steps=2")
    result = rl_runner.train(rl_runner.load_config("algo=dqn", "env=cartpole", *small))
    assert "preset dqn_cartpole" in (result.run_dir / "run.log").read_text()
