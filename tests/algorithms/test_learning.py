"""Every registered algorithm learns a task whose best policy is known."""

import pytest

from rl_runner import train
from tests.tiny_envs import ALGORITHMS, ALGORITHMS_AND_KINDS, SOLVED, tiny_config


def test_every_algorithm_has_a_task():
    assert {algo for algo, _ in ALGORITHMS_AND_KINDS} == set(ALGORITHMS)


@pytest.mark.parametrize(("algo", "kind"), ALGORITHMS_AND_KINDS)
def test_learns(algo, kind, tmp_path):
    result = train(tiny_config(algo, tmp_path, kind, eval_episodes=100))
    assert result.metrics["eval_return_mean"] > SOLVED


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("dqn", {"double": True, "dueling": True, "prioritized": True, "n_step": 2}),
        ("noisy_dqn", {"dueling": True, "prioritized": True}),
        ("rainbow", {"double": False, "dueling": False, "prioritized": False, "n_step": 1}),
        ("ddpg", {"noise_type": "ou", "ou_dt": 1.0, "n_step": 2}),
    ],
)
def test_learns_with_extensions_combined(algo, settings, tmp_path):
    result = train(tiny_config(algo, tmp_path, None, settings, eval_episodes=100))
    assert result.metrics["eval_return_mean"] > SOLVED


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"normalize_observations": True, "normalize_rewards": True}),
        ("sac", {"normalize_observations": True, "alpha": "auto"}),
    ],
)
def test_learns_with_normalisation(algo, settings, tmp_path):
    result = train(tiny_config(algo, tmp_path, "bounded", settings, eval_episodes=100))
    assert result.metrics["eval_return_mean"] > SOLVED
