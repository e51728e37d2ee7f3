"""Relabelled transitions, by hand and against a plain list of episodes."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from rl_runner import InputError, train
from rl_runner.api.agent import Agent
from rl_runner.data.goal_rules import GoalRules
from rl_runner.data.hindsight import Hindsight
from rl_runner.envs.groups.goals import Judge
from rl_runner.registry import get_algorithm_spec
from rl_runner.spaces import ObservationLayout
from tests.algorithms.demanding_runs import config, onnx_of, require_exact_resumes
from tests.data.by_hand import Fed, block, replay_parts
from tests.quick import named
from tests.tiny_envs import ALGORITHMS, is_on_policy, where_known
from tests.training.watching import joined, watch

NUMBER = Box(-1e6, 1e6, (1,))
LAYOUT = ObservationLayout(Dict(achieved_goal=NUMBER, desired_goal=NUMBER, observation=NUMBER))
FAR, HER = -9, {"her": "future", "n_step": 1}


class Line:
    """Its methods take one pair of goals, and give one number for a batch too."""

    def compute_reward(self, achieved, desired, info):
        return -np.linalg.norm(achieved - desired)

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) == 0)


def buffer_for(strategy, capacity, num_envs, goals=10**6, env=None):
    rules = GoalRules(Judge(env or Line()), LAYOUT)
    return Fed(Hindsight(*replay_parts(LAYOUT, capacity, num_envs), 0.5, strategy, goals, rules))


def add(buffer, places, terminated, truncated):
    """Each env moves from its place to the next."""
    before, after = (
        LAYOUT.stack(
            [
                {"achieved_goal": [p + n], "desired_goal": [FAR], "observation": [p + n]}
                for p in places
            ]
        )
        for n in (0, 1)
    )
    rewards = FAR - np.float32(places) - 1
    buffer.add(block(before, rewards, after, terminated, truncated))


def rows_of(buffer, slots):
    """The place, the goal, the reward and the discount of each."""
    before, _, rewards, after, discounts, *_ = buffer.picker.take(np.array(slots))
    assert (before["f1"] == after["f1"]).all()
    assert (after["f0"] == before["f0"] + 1).all()
    return list(
        map(tuple, np.column_stack([before["f2"], before["f1"], rewards, discounts]).tolist())
    )


@pytest.mark.parametrize(
    ("strategy", "goals"), [("final", [3]), ("future", [2, 3]), ("episode", [1, 2, 3])]
)
def test_the_middle_of_three_steps_by_hand(strategy, goals):
    buffer = buffer_for(strategy, 10, 1, goals=4)
    for place in (0, 1, 2, 10):
        add(buffer, [place], [False], [place == 2])
    rows = rows_of(buffer, [1] * 100)
    # It went from 1 to 2. Only the goal 2 is reached by that, and ends the episode.
    outcomes = {1: (1, 1, -1, 0.5), 2: (1, 2, 0, 0), 3: (1, 3, -1, 0.5)}
    assert rows.count(real := (1, FAR, -11, 0.5)) == 20
    assert set(rows) == {real, *(outcomes[goal] for goal in goals)}


def test_an_end_that_the_goal_did_not_cause_stays_and_one_that_it_did_goes():
    buffer = buffer_for("episode", 10, 2, goals=1)
    add(buffer, [0, FAR - 2], [0, 0], [0, 0])
    add(buffer, [1, FAR - 1], [1, 1], [0, 0])
    buffer.store.columns["rewards"][:4] = [-10, -1, -11, 0]
    assert (1, 1, -1, 0) in rows_of(buffer, [2] * 40)
    assert (FAR - 1, FAR - 1, -1, 0.5) in rows_of(buffer, [3] * 40)


def test_without_compute_terminated_the_end_is_kept():
    class Rewarding:
        compute_reward = Line.compute_reward

    buffer = buffer_for("final", 10, 1, goals=1, env=Rewarding())
    add(buffer, [0], [False], [True])
    assert (0, 1, 0, 0.5) in rows_of(buffer, [0] * 4)


@pytest.mark.parametrize("strategy", ["final", "future", "episode"])
@pytest.mark.parametrize("seed", named(range(5), quick=[0]))
def test_goals_come_from_what_is_kept_of_the_same_episode(strategy, seed):
    rng = np.random.default_rng(seed)
    envs, rows = rng.integers(1, 4), rng.integers(2, 9)
    buffer, places, history = buffer_for(strategy, envs * rows, envs), 1000 * np.arange(envs), []
    for step in range(30):
        ended = rng.random(envs) < 0.2
        add(buffer, places, ended & False, ended & (step % 2 == 0))
        buffer.truncate(ended & (step % 2 == 1))
        history = [*history, places][-rows:]
        places = np.where(ended, places + 10_000 - places % 1000, places + 1)
        if step == 17:
            saved, buffer = buffer.state_dict(), buffer_for(strategy, envs * rows, envs)
            buffer.load_state_dict(saved)
        kept = np.ravel(history).tolist()
        found = {
            row[:2] for row in rows_of(buffer, list(range(len(buffer.store))) * 80) if row[1] != FAR
        }
        expected = set()
        for place in kept:
            goals = [other + 1 for other in kept if other // 1000 == place // 1000]
            chosen = {
                "final": goals[-1:],
                "future": [g for g in goals if g > place],
                "episode": goals,
            }
            expected |= {(place, goal) for goal in chosen[strategy]}
        assert found == expected


@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize(
    ("algo", "name"),
    named(
        [*((algo, "Bits") for algo in ALGORITHMS if not is_on_policy(algo)), ("dqn", "bits_batch")],
        quick=[("sac", "Bits"), ("td3", "Bits"), ("dqn", "bits_batch")],
    ),
)
def test_every_off_policy_algorithm_learns_from_relabelled_batches(algo, name):
    env = {"continuous": True} if "bounded" in get_algorithm_spec(algo).action_kinds else {}
    settings = where_known(algo, HER | {"buffer_capacity": 30, "normalize_rewards": False})
    batch = joined(watch(Agent(config(algo, name, env, settings, preset="paper"))).batches)
    achieved, desired, _ = batch.next_observations.split(3, dim=1)
    has_won = (achieved == desired).all(1)
    assert 0.4 < has_won.float().mean() < 0.9
    assert batch.rewards.equal(has_won.float() - 1)
    assert (batch.discounts == 0).equal(has_won)


@pytest.mark.slow
def test_natively_with_workers_it_resumes_exactly_and_exports(workdir):
    settings = HER | {"normalize_observations": True, "prioritized": True, "buffer_capacity": 60}
    agent = require_exact_resumes(config("dqn", "Bits", (), settings, compile=True, env_workers=1))
    observation = agent.algorithm.observation_space.sample()
    inputs = {f"observation.{key}": part for key, part in observation.items()}
    assert onnx_of(agent, workdir)(**inputs) == {"action": agent.predict(observation)}


@pytest.mark.usefixtures("workdir")
def test_rewards_that_compute_reward_does_not_give_are_refused():
    with pytest.raises(InputError, match="gave the reward -2, and compute_reward gives -1"):
        train(config("dqn", "Bits", {"scale": 2.0}, HER))


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("Doors", HER, "needs a Dict observation"),
        ("Informed", HER, r"reads info\['cost'\]"),
        ("Bits", HER | {"n_step": 3}, "relabels single steps"),
        ("Bits", {"her_goals": 2}, "her_goals has no effect, since algo.her is not set"),
    ],
)
def test_what_cannot_work_is_refused(name, settings, named):
    with pytest.raises(InputError, match=named):
        Agent(config("dqn", name, (), settings))
