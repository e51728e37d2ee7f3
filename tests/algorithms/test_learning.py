"""Every registered algorithm learns a task whose best policy is known."""

import pytest

from rl_runner import train
from tests.quick import named
from tests.tiny_envs import ALGORITHMS, ALGORITHMS_AND_KINDS, SOLVED, tiny_config


def test_every_algorithm_has_a_task():
    assert {algo for algo, _ in ALGORITHMS_AND_KINDS} == set(ALGORITHMS)


QUICK = [
    *((algo, "discrete") for algo in ("ppo", "dqn", "rainbow")),
    *((algo, "bounded") for algo in ("a2c", "sac", "td3")),
]
EXTENSIONS = {
    "dqn": {"double": True, "dueling": True, "prioritized": True, "n_step": 2},
    "noisy_dqn": {"dueling": True, "prioritized": True},
    "rainbow": {"double": False, "dueling": False, "prioritized": False, "n_step": 1},
    "ddpg": {"noise_type": "ou", "ou_dt": 1.0, "n_step": 2},
}
NORMALISATION = {
    "ppo": {"normalize_observations": True, "normalize_rewards": True},
    "sac": {"normalize_observations": True, "alpha": "auto"},
}


def score_of(algo, folder, kind, settings=()):
    config = tiny_config(algo, folder, kind, settings, preset="paper", eval_episodes=100)
    return train(config).metrics["eval_return_mean"]


@pytest.mark.parametrize(("algo", "kind"), named(ALGORITHMS_AND_KINDS, quick=QUICK))
def test_learns(algo, kind, tmp_path):
    assert score_of(algo, tmp_path, kind) > SOLVED


@pytest.mark.slow
@pytest.mark.parametrize("algo", EXTENSIONS)
def test_learns_with_extensions_combined(algo, tmp_path):
    assert score_of(algo, tmp_path, None, EXTENSIONS[algo]) > SOLVED


@pytest.mark.parametrize("algo", named(NORMALISATION, quick=["ppo"]))
def test_learns_with_normalisation(algo, tmp_path):
    assert score_of(algo, tmp_path, "bounded", NORMALISATION[algo]) > SOLVED
