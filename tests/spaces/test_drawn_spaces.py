"""Whatever the spaces, an agent trains, saves, loads and predicts."""

import numpy as np
import pytest
from gymnasium.vector.utils import concatenate, create_empty_array

from rl_runner import load
from rl_runner.spaces import space_from_data, space_to_data
from tests.spaces.space_envs import (
    ACTION_KINDS,
    DRAW_ACTIONS,
    Strict,
    draw_observations,
    pick,
    require_member,
)

FITTING = {"discrete": ["dqn", "noisy_dqn", "ppo"], "bounded": ["sac", "td3", "a2c"]}


def slow(seeds):
    return [pytest.param(seed, marks=pytest.mark.slow) for seed in seeds]


def draw_case(seed):
    rng = np.random.default_rng(seed)
    kind = [*ACTION_KINDS, "discrete", "bounded"][seed % 7]
    return {
        "algo": pick(rng, FITTING.get(kind, ["ppo", "a2c"])),
        "observations": draw_observations(rng),
        "actions": DRAW_ACTIONS[kind](rng),
        "algo_kwargs": {"normalize_observations": bool(rng.integers(2))},
        "num_envs": int(rng.integers(1, 4)),
    }


def check_case(strict_agent, case, folder, compile):
    observations, actions = case["observations"], case["actions"]
    agent = strict_agent(**case, compile=compile)
    result = agent.learn()
    assert result.metrics["total_gradient_steps"] > 0
    assert len(Strict.received) > 24

    samples = [observations.sample() for _ in range(3)]
    batch = concatenate(observations, samples, create_empty_array(observations, 3))
    expected = agent.predict(batch)
    for loaded in (load(result.run_dir), load(agent.save(folder / "policy.pt"))):
        np.testing.assert_array_equal(loaded.predict(batch), expected, strict=True)
        alone = [loaded.predict(sample) for sample in samples]
        np.testing.assert_allclose(np.array(alone, float), expected.astype(float), 2e-3, 1e-4)
        sampled = [*loaded.predict(batch, False), loaded.predict(samples[0], False)]
        for action in [*expected, *alone, *sampled]:
            require_member(action, actions)


@pytest.mark.parametrize("seed", [*range(7), *slow(range(7, 300))])
def test_every_action_is_in_the_action_space(strict_agent, tmp_path, seed):
    check_case(strict_agent, draw_case(seed), tmp_path, compile=False)


# The seeds left out draw float16 or uint16 actions, for which compile=true is refused.
@pytest.mark.parametrize("seed", slow([*range(2, 11), 12, 14, 16]))
def test_every_action_is_in_the_action_space_in_native_code(strict_agent, tmp_path, seed):
    check_case(strict_agent, draw_case(seed), tmp_path, compile=True)


@pytest.mark.parametrize("seed", range(5))
def test_a_space_comes_back_from_plain_data(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        space = draw_observations(rng)
        restored = space_from_data(space_to_data(space))
        assert restored == space
        assert repr(restored) == repr(space)  # == overlooks the order of a Dict's keys
