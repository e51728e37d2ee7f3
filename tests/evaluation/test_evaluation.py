"""What an evaluation measures, and which policy is kept as the best."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch

from rl_runner import Callback, TrainConfig, load
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.errors import RunError
from rl_runner.evaluation.actors import Actor
from rl_runner.evaluation.evaluator import Evaluator
from rl_runner.spaces import ObservationLayout
from tests.tiny_envs import ALGORITHMS, Clock
from tests.training.watching import clock_agent, series, short_agent, watch, weights


@pytest.mark.filterwarnings("ignore:.*share an object")
def test_short_episodes_do_not_crowd_out_long_ones(tmp_path):
    agent = short_agent("ppo", tmp_path, env_id="tests.tiny_envs:ShortOrLong", num_envs=2)
    assert agent.evaluate(num_episodes=10) == {
        "eval_return_mean": 50.5,
        "eval_return_std": 49.5,
        "eval_length_mean": 50.5,
        "eval_episodes": 10,
    }


@pytest.mark.parametrize("episodes", [2, 7])
def test_the_result_does_not_depend_on_the_number_of_envs(episodes, tmp_path):
    one, four = (short_agent("td3", tmp_path, num_envs=n).evaluate(episodes) for n in (1, 4))
    assert one["eval_episodes"] == episodes
    assert four == pytest.approx(one, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "share"),
    [
        pytest.param({}, 0.0, marks=pytest.mark.slow),
        ({"eval_deterministic": False}, 0.25),
        ({"eval_epsilon": 0.2}, 0.1),
    ],
    ids=["greedy", "sampled", "epsilon"],
)
def test_how_often_evaluation_leaves_the_greedy_action(options, share, tmp_path):
    agent = clock_agent("ppo", tmp_path, {"length": 500, "record": True}, **options)
    *_, weight, bias = agent.algorithm.model.actor.parameters()
    weight.detach().zero_()
    bias.detach().copy_(torch.tensor([0.75, 0.25]).log())
    Clock.recorded.clear()
    agent.evaluate(num_episodes=4)
    actions = [action for env in Clock.recorded for action in env.actions]
    assert np.mean(actions) == pytest.approx(share, rel=0.2)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_predictions_are_greedy_and_alike_alone_or_in_a_batch(algo, tmp_path):
    agent = short_agent(algo, tmp_path)
    rows = np.random.default_rng(0).uniform(-3, 3, (50, 3)).astype(np.float32)
    np.testing.assert_allclose([agent.predict(row) for row in rows], agent.predict(rows), atol=1e-5)


class Spoiler(Callback):
    """Keeps each evaluated policy. After the third, it turns the actor to one of the bounds."""

    def __init__(self, algorithm):
        self.algorithm, self.policies = algorithm, []

    def on_eval_end(self, progress, result):
        self.policies.append(weights(self.algorithm.policy))
        if len(self.policies) == 3:
            *_, bias = self.algorithm.policy.network.actor.parameters()
            bias.detach().fill_(50.0)


def test_best_is_the_policy_with_the_best_evaluation(tmp_path):
    settings = {"normalize_observations": True}
    agent = short_agent("ppo", tmp_path, "bounded", settings, eval_interval=32, eval_episodes=20)
    spoiler = Spoiler(agent.algorithm)
    seen = watch(agent, [spoiler])
    returns = [value for _, value in series(seen.rows, "eval_return_mean")]
    best, last = (load(seen.result.run_dir / f"checkpoints/{n}.pt") for n in ("best", "last"))
    assert returns[0] < max(returns) > returns[-1]
    assert torch.equal(weights(best.algorithm.policy), spoiler.policies[np.argmax(returns)])
    assert best.evaluate(seed=best.config.seed)["eval_return_mean"] == max(returns)
    assert best.evaluate()["eval_return_mean"] != max(returns)  # on fresh episodes
    assert last.evaluate()["eval_return_mean"] == returns[-1]


def test_a_nan_in_evaluation_ends_the_run_and_keeps_its_training(tmp_path, monkeypatch):
    step = Clock.step

    def step_with_nan(env, action):
        observation, reward, *rest = step(env, action)
        return observation, reward if env.record else math.nan, *rest

    monkeypatch.setattr(Clock, "step", step_with_nan)
    agent = clock_agent("a2c", tmp_path, eval_interval=80)
    with pytest.raises(RunError, match="at step 80: the evaluation env gave a reward of nan"):
        agent.learn()
    (run_dir,) = tmp_path.iterdir()
    assert torch.equal(weights(load(run_dir).algorithm.policy), weights(agent.algorithm.policy))
    assert not (run_dir / "checkpoints/best.pt").exists()


def scores_of(actor, env_id, **fields):
    config = TrainConfig(algo="ppo", env_id=env_id, threads=1, **fields)
    layout = ObservationLayout(gym.make("CartPole-v1").observation_space)
    recipe = recipe_for(scenario_for(config, "evaluation"))
    return Evaluator(actor, layout, config, recipe).evaluate()


class Balancer(Actor):
    def act(self, rows, envs):
        return (rows @ [0.1, 0.5, 10, 2] > 0).astype(np.int64)


class Counter(Actor):
    """Pushes left until the pole falls, and notes how long each episode took."""

    def start(self, count):
        self.ages, self.lengths = np.zeros(count, int), []

    def act(self, rows, envs):
        self.ages[envs] += 1
        return np.zeros(len(rows), np.int64)

    def forget(self, ended):
        self.lengths += self.ages[ended].tolist()
        self.ages[ended] = 0


@pytest.mark.parametrize(
    ("env_id", "vectorized"),
    [
        ("CartPole-v1", False),
        ("CartPole-v1", True),
        ("rl_runner.envs.classic_tensors:CartPole", False),
    ],
)
def test_a_controller_that_is_no_algorithm_is_evaluated(env_id, vectorized):
    fields = {"num_envs": 2, "eval_episodes": 3, "eval_max_steps": 60, "vectorized": vectorized}
    assert scores_of(Balancer(), env_id, **fields)["eval_return_mean"] == 60
    assert scores_of(Counter(), env_id, **fields)["eval_return_mean"] < 12


def test_an_actor_is_told_which_envs_play_and_which_begin_again():
    scores = scores_of(actor := Counter(), "CartPole-v1", num_envs=3, eval_episodes=7)
    lengths = [*actor.lengths, *actor.ages]
    assert len(lengths) == 7
    assert np.mean(lengths) == pytest.approx(scores["eval_length_mean"])
    assert np.std(lengths) == pytest.approx(scores["eval_return_std"])
