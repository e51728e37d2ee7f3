"""The running scale of rewards, by hand and in whole runs."""

from itertools import pairwise

import numpy as np
import pytest

from rl_runner.models.moments import LARGEST_RETURN
from rl_runner.models.reward_scale import RewardScale
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.quick import named

BOTH_KINDS = pytest.mark.parametrize("is_robust", [False, True])


def steps(rewards, terminated=(), truncated=(), invalid=None):
    """The last three are lists of rows."""
    rows = np.arange(len(rewards))
    block = {"terminated": np.isin(rows, terminated), "truncated": np.isin(rows, truncated)}
    valid = {} if invalid is None else {"valid": ~np.isin(rows, invalid)}
    return {"rewards": np.float32(rewards), **block, **valid}


def having_seen(block, gamma=0.5, is_robust=False, num_envs=1):
    scale = RewardScale(num_envs, gamma, is_robust)
    scale.notice(block)
    return scale


def scaled(scale, *rewards):
    found = scale.scaled(np.float32(rewards))
    assert found.dtype == np.float32
    return found.tolist()


def test_rewards_are_divided_by_the_deviation_of_the_discounted_return():
    # Returns 2, 0.5(2) + 4 = 5, then a new episode's 8: variance 6.
    scale = having_seen(steps([2, 4, 8], terminated=[1]))
    assert scaled(scale, 2, -4, 1e3) == pytest.approx([2 / 6**0.5, -4 / 6**0.5, 10])
    # The episode goes on, with 0.5(8) + 1 = 5: variance (9 + 0 + 9 + 0) / 4.
    scale.notice(steps([1]))
    assert scaled(scale, 1) == pytest.approx([4.5**-0.5])


def test_each_env_has_a_return_of_its_own():
    scale = having_seen(steps([2, 8, 4, 1], terminated=[1]), num_envs=2)
    assert scaled(scale, 1) == pytest.approx([1 / np.std([2, 8, 5, 1])])


@BOTH_KINDS
def test_before_the_first_reward_all_are_0(is_robust):
    assert scaled(having_seen(steps([0] * 9, truncated=[4]), is_robust=is_robust), 0, 0) == [0, 0]


@pytest.mark.parametrize("size", [1, -1e9, 1e-9, 1e-42])
def test_a_late_first_reward_is_as_large_as_a_return_may_be_and_not_clipped_to_it(size):
    block = steps([0] * 9999 + [size], terminated=[9999])
    plain, robust = (having_seen(block, is_robust=choice) for choice in (False, True))
    sign = np.sign(size)
    assert scaled(plain, size, 0) == [10 * sign, 0]  # it lies 100 deviations out
    assert scaled(robust, size, 0) == pytest.approx([LARGEST_RETURN * sign, 0])


def test_a_rare_large_reward_keeps_its_proportion_to_the_others():
    scale = having_seen(steps([1, -1] * 5000 + [-1e4]), gamma=0, is_robust=True)
    assert scaled(scale, 1, -1e4, 1e5) == pytest.approx(LARGEST_RETURN * np.array([1e-4, -1, 10]))


@pytest.mark.parametrize(
    ("ending", "largest"),
    [
        ({"terminated": [1, 4]}, 1.75),
        ({"truncated": [1, 4]}, 2),
        ({"terminated": [1], "truncated": [4]}, 2),
        ({"terminated": [1, 4], "truncated": [1, 4]}, 1.75),
    ],
)
def test_the_scale_allows_for_a_value_that_goes_on_past_a_time_limit(ending, largest):
    scale = having_seen(steps([1] * 5, **ending), is_robust=True)
    assert scaled(scale, largest) == pytest.approx([LARGEST_RETURN])


def test_a_step_that_was_spent_on_a_reset_counts_for_nothing():
    with_it = steps([1, 2, 0, 5, -1], terminated=[2], truncated=[1, 4], invalid=[2])
    without = steps([1, 2, 5, -1], truncated=[1, 3])
    for is_robust in (False, True):
        one, other = (having_seen(block, 0.9, is_robust) for block in (with_it, without))
        assert scaled(one, 1) == scaled(other, 1) != [0]


@BOTH_KINDS
def test_rewards_that_only_hindsight_has_paid_set_the_scale(is_robust):
    scale = having_seen(steps([0] * 9), is_robust=is_robust)
    scale.allow_for(np.float32([0, 3, 2]), np.float32([0.5, 0, 0.5]))  # values of 0, 3 and 4
    assert scaled(scale, 4, 0) == pytest.approx([LARGEST_RETURN, 0])


@BOTH_KINDS
@pytest.mark.parametrize("seed", range(3))
def test_no_bit_depends_on_where_blocks_are_cut_or_the_state_is_saved(is_robust, seed):
    random, envs, count = np.random.default_rng(seed), 3, 200
    terminated, truncated, invalid = (random.integers(envs * count, size=20) for _ in range(3))
    block = steps(random.normal(1, 3, envs * count), terminated, truncated, invalid)

    def state_after(cuts, batches):
        scale = RewardScale(envs, 0.9, is_robust)
        for start, stop in pairwise(sorted({0, *cuts, *batches})):
            scale.notice({name: rows[start * envs : stop * envs] for name, rows in block.items()})
            if stop in batches:
                scaled(scale, 1)
            elif stop % 2:
                state, scale = scale.state_dict(), RewardScale(envs, 0.9, is_robust)
                scale.load_state_dict(state)
        return scale.state_dict()

    expected = state_after([], [90, 91, 150, count])
    assert state_after(random.integers(count, size=40), [90, 91, 150, count]) == expected
    assert state_after([], [count])["moments"] == pytest.approx(expected["moments"], rel=1e-12)


def test_another_run_inherits_every_step_and_no_open_episode():
    child = RewardScale(2, 0.5, is_robust=False)
    child.inherit(having_seen(steps([2, 4])).state_dict())
    child.notice(steps([8, 1]))
    assert scaled(child, 1) == pytest.approx([1 / np.std([2, 5, 8, 1])])


@pytest.mark.parametrize("algo", named(["dqn", "sac", "ppo"], ["dqn"]))
def test_logs_evaluations_and_a_stop_leave_the_scale_and_the_weights_alone(algo, cli):
    def config(folder, **intervals):
        own = {} if algo == "ppo" else {"learning_starts": 20, "train_frequency": 11}
        return walk_config(algo, folder, own | {"robust_scaling": True}, num_envs=1, **intervals)

    straight = outcome_of(train_through(config("straight")))
    stopped = train_until(config("stopped"), 47)
    assert outcome_of(cli(f"resume run_dir={stopped.path}").run) == straight
    watched = outcome_of(train_through(config("watched", log_interval=7, eval_interval=41)))
    assert (watched["picker"], watched["weights"]) == (straight["picker"], straight["weights"])
