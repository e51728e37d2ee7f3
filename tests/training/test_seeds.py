"""The seed decides a run, and nothing else does."""

import random

import numpy as np
import pytest
import torch

from tests.quick import named
from tests.tiny_envs import ALGORITHMS, ALGORITHMS_AND_KINDS, Clock
from tests.training.watching import clock_agent, short_agent, watch, weights


def final_weights(algo, output_dir, kind=None, **overrides):
    settings = {"normalize_observations": True}
    agent = short_agent(algo, output_dir, kind, settings, preset=None, **overrides)
    agent.learn()
    return weights(agent.algorithm.policy)


@pytest.mark.parametrize(
    ("algo", "kind"),
    named(ALGORITHMS_AND_KINDS, quick=[("ppo", "discrete"), ("td3", "bounded")]),
)
def test_watching_a_run_does_not_change_it(algo, kind, tmp_path):
    quiet = final_weights(algo, tmp_path, kind, eval_interval=0, log_interval=0)
    intervals = {"eval_interval": 37, "log_interval": 5, "checkpoint_interval": 90}
    sampling = {"eval_deterministic": False, "eval_epsilon": 0.3}
    assert torch.equal(quiet, final_weights(algo, tmp_path, kind, **intervals, **sampling))


@pytest.mark.parametrize("algo", named(ALGORITHMS, quick=["noisy_dqn"]))
def test_only_the_seed_decides_the_weights(algo, tmp_path):
    finals = []
    for global_seed, seed in enumerate([0, 0, 1]):
        for seed_generator in (random.seed, np.random.seed, torch.manual_seed):
            seed_generator(global_seed)
        finals.append(final_weights(algo, tmp_path, seed=seed))
    assert torch.equal(finals[0], finals[1])
    assert not torch.equal(finals[0], finals[2])


def test_neighbouring_seeds_share_no_env_stream(tmp_path):
    envs = [env for seed in (0, 1) for env in watch(clock_agent("a2c", tmp_path, seed=seed)).envs]
    draws = [draw for env in envs for draw in env.draws]
    assert len(envs) == 8
    assert len(set(draws)) == len(draws) == 8 * 14


def test_evaluation_plays_the_same_episodes_each_time_and_none_of_training(tmp_path):
    agent = clock_agent("a2c", tmp_path, {"record": True}, eval_episodes=6, eval_interval=80)
    watch(agent)
    training = {draw for env in Clock.recorded if len(env.actions) == 40 for draw in env.draws}
    evaluation = [draw for env in Clock.recorded for draw in env.draws if len(env.actions) < 40]
    assert len(training) == 4 * 14
    assert [evaluation.count(draw) for draw in set(evaluation)] == [4] * 6  # two end the run
    assert training.isdisjoint(evaluation)
