"""An algorithm's `state_dict` holds all that it needs to go on."""

import io

import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner.algorithms import ReplayBatch
from rl_runner.registry import get_algorithm_spec
from tests.tiny_envs import VARIANTS_AND_KINDS, is_on_policy, made_up_rollout, where_known

ACTIONS = {"discrete": Discrete(3), "bounded": Box(-1, 1, (2,))}
WHERE_KNOWN = {
    "hidden_sizes": [8],
    "normalize_observations": True,
    "robust_scaling": True,
    "learning_rate_schedule": "linear",
    "clip_coef_schedule": "linear",
    "update_epochs": 2,
    "minibatch_size": 4,
    "target_update_interval": 16,
    "exploration_fraction": 1.0,
    "exploration_noise": 0.1,
    "alpha": "auto",
}


def build(algo, kind, own, seed):
    spec = get_algorithm_spec(algo)
    settings = where_known(algo, WHERE_KNOWN) | own
    return spec.algorithm(Box(-9, 9, (3,)), ACTIONS[kind], seed=seed, **settings)


def practise(algorithm, algo, turns):
    """Act, learn and advance on made-up data. Returns all that came out."""
    outputs = []
    for turn in turns:
        torch.manual_seed(turn)  # for dropout, whose generator the trainer saves
        rows = torch.randn(8, 4, generator=torch.Generator().manual_seed(turn))
        observations, rewards = algorithm.observe(rows[:, :3]), rows[:, 3]
        chosen = algorithm.explore(observations)
        if is_on_policy(algo):
            batch = made_up_rollout(observations, chosen, rewards)
        else:
            discounts = torch.full((8,), 0.9)
            batch = ReplayBatch(observations, chosen, rewards, observations.flip(0), discounts)
        outputs.append((batch.actions, algorithm.update(batch).metrics, algorithm.gradient_steps))
        algorithm.advance(8 * (turn + 1), turn / 10)
    return outputs, algorithm.policy.state_dict()


@pytest.mark.parametrize(("algo", "kind", "own"), VARIANTS_AND_KINDS, ids=str)
def test_a_restored_algorithm_goes_on_exactly_as_the_original(algo, kind, own):
    original, restored = (build(algo, kind, own, seed) for seed in (0, 1))
    practise(original, algo, range(5))  # odd: between two delayed or target updates
    torch.save(original.state_dict(), file := io.BytesIO())
    file.seek(0)
    restored.load_state_dict(torch.load(file, weights_only=True))
    expected = practise(original, algo, range(5, 9))
    torch.testing.assert_close(practise(restored, algo, range(5, 9)), expected, rtol=0, atol=0)
