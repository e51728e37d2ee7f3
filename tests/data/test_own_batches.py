"""Replay as `draw_batch` gets it."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner import RunError, train
from rl_runner.algorithms import DQN, SAC, Transitions
from rl_runner.api.agent import Agent
from rl_runner.core.tensors import mapped
from tests.algorithms.demanding_runs import require_exact_resumes
from tests.algorithms.method_envs import Dot
from tests.algorithms.method_runs import config
from tests.conftest import RunFiles
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")

MADE_UP = Transitions(
    [[50, 0], [60, 0]], [0, 1], [-1, -2], [[51, 0], [61, 0]], [False, True], {"cost": [5, 6]}
)


class Drawing(DQN):
    reads_info = ("cost",)

    def draw_batch(self, replay):
        return replay.transitions()


class Dreaming(Drawing):
    """Adds steps with another reward, and has a loss over sequences."""

    def draw_batch(self, replay):
        real = replay.raw(3)
        replay.add(real._replace(rewards=-real.rewards))
        return replay.transitions(added_share=0.25)._replace(
            extras={"ahead": replay.sequences(3, 2)}
        )

    def compute_loss(self, batch, noise):
        metrics, ahead = super().compute_loss(batch, noise), batch.extras["ahead"]
        return metrics | {"loss": metrics["loss"] + ahead.mean(self.network(ahead.observations))}


@pytest.fixture
def replay_after(register):
    """Gives the replay of a run that has ended."""

    def run(env="Metered", **settings):
        register(Drawing)
        agent, found = (
            Agent(config(Drawing, env, settings={"gamma": 0.5} | settings, total_timesteps=51)),
            [],
        )
        agent.algorithm.draw_batch = lambda replay: (found.append(replay), replay.transitions())[1]
        agent.learn()
        return found[-1]

    return run


@pytest.mark.parametrize(
    "settings", [{}, {"n_step": 3, "prioritized": True, "normalize_rewards": True}]
)
def test_a_hook_that_changes_nothing_gives_the_same_weights(settings):
    one, other = (train(config(DQN, settings=settings, algo=algo)) for algo in ("dqn", Drawing))
    assert RunFiles(one.run_dir).weights() == RunFiles(other.run_dir).weights()


@pytest.mark.parametrize(
    ("env", "capacity"), [("Metered", 99), ("Metered", 12), ("metered_batch", 99)]
)
def test_a_sequence_ends_with_its_episode_and_at_the_newest_step(replay_after, env, capacity):
    batch = replay_after(env, buffer_capacity=capacity, n_step=2).sequences(4, 300)
    steps, episodes = batch.observations.unbind(-1)
    assert batch.valid.shape == batch.actions.shape == (4, 300)
    newest = (0, 4) if env == "metered_batch" else (1, 5)  # its step, and its episode
    last = torch.where(episodes[0] == newest[1], newest[0], 2)
    places = steps[0] + torch.arange(4)[:, None]
    assert batch.valid.equal(places <= last)
    assert steps.equal(places.minimum(last))
    assert (episodes == episodes[0]).all()
    assert episodes.max() == newest[1]
    assert batch.rewards.equal(10 * (steps + 1))
    assert batch.extras["cost"].equal(steps + 1)
    assert batch.next_observations[..., 0].equal(steps + 1)
    assert batch.discounts.equal(0.5 * ((steps < 2) | (episodes % 2 == 1)))
    assert batch.mean(steps) == pytest.approx(steps[batch.valid].mean())


def test_sequences_of_images_are_whole_and_the_networks_take_them(replay_after):
    batch = replay_after("Dot").sequences(3, 20)
    assert batch.observations[1:][batch.valid[1:]].equal(
        batch.next_observations[:-1][batch.valid[1:]]
    )
    network = DQN(Dot.observation_space, Discrete(2)).network
    torch.testing.assert_close(network(batch.observations)[1], network(batch.observations[1]))


def test_critics_and_actors_take_sequences():
    sac = SAC(Box(-1, 1, (3,)), Box(-1, 1, (2,)), hidden_sizes=[4])
    rows, noise = torch.rand(5, 2, 3), torch.rand(5, 2, 2)
    actions, log_probs = sac.actor.sample(rows, noise)
    torch.testing.assert_close(log_probs[3], sac.actor.sample(rows[3], noise[3]).log_probs)
    torch.testing.assert_close(sac.critic(rows, actions)[:, 3], sac.critic(rows[3], actions[3]))
    torch.testing.assert_close(sac.critic.first(rows, actions), sac.critic(rows, actions)[0])


@pytest.mark.parametrize("native", named([False, True], [False]))
def test_sac_gives_a_loss_over_sequences_its_own_noise_for_every_step(register, native):
    class Sequential(SAC):
        def draw_batch(self, replay):
            return replay.sequences(3, 5)

        def compute_critic_loss(self, batch, noise, alpha):
            assert noise.shape == batch.actions.shape == (3, 5, 1)
            actions, _ = self.actor.sample(batch.next_observations, noise)
            later = batch.discounts * self.critic.lowest_target(batch.next_observations, actions)
            errors = self.critic(batch.observations, batch.actions) - batch.rewards - later.detach()
            return {"critic_loss": batch.mean(errors.square().mean(dim=0))}

    register(Sequential)
    result = train(config(Sequential, env_kwargs={"is_continuous": True}, compile=native))
    assert {"critic_loss", "actor_loss"} <= result.metrics.keys()


def test_raw_steps_are_in_the_envs_units_and_come_back_as_any_other(replay_after):
    replay = replay_after(normalize_observations=True, normalize_rewards=True, action_mask=True)
    raw = replay.raw(1)
    (seen, mask), step = raw.observations, raw.next_observations[0][0, 0]
    assert (seen[0, 0] + 1, raw.rewards, raw.extras["cost"], mask[0, 1]) == (
        step,
        10 * step,
        step,
        step != 2,
    )
    replay.add(raw)
    added, real = replay.transitions(1, added_share=1), replay.transitions(999, added_share=0)
    same = (real.observations[0] == added.observations[0]).all(dim=1)
    assert set(real.rewards[same].tolist()) == {added.rewards.item()} != {raw.rewards.item()}


def test_added_steps_are_as_likely_as_any_and_the_oldest_make_room(replay_after):
    replay = replay_after(buffer_capacity=9)
    replay.add(MADE_UP._replace(rewards=[-8, -9]))
    for _ in range(5):
        replay.add(MADE_UP)
    batch = replay.transitions(2000)
    added = batch.rewards < 0
    assert (len(replay), added.float().mean()) == (18, pytest.approx(0.5, abs=0.04))
    rows = torch.stack(
        [
            batch.observations[:, 0],
            batch.actions,
            batch.rewards,
            batch.discounts,
            batch.extras["cost"],
        ],
        1,
    )
    assert rows[added].unique(dim=0).tolist() == [[50, 0, -1, 0.5, 5], [60, 1, -2, 0, 6]]
    assert (replay.transitions(8, added_share=0.25).rewards < 0).sum() == 2


def test_a_methods_priorities_decide_what_is_drawn_and_outrank_the_updates(register):
    class Fussy(Drawing):
        def draw_batch(self, replay):
            batch = replay.transitions(200)
            replay.prioritize(batch, 1.0 * (batch.rewards == 20))
            self.shares = [
                *getattr(self, "shares", []),
                (batch.rewards == 20).float().mean().item(),
            ]
            return batch

    register(Fussy)
    settings = {"prioritized": True, "priority_exponent": 1, "gradient_steps": 3}
    (agent := Agent(config(Fussy, settings=settings))).learn()
    assert agent.algorithm.shares[0] == pytest.approx(1 / 3, abs=0.05)
    assert agent.algorithm.shares[2::3] == [1] * 6


@pytest.mark.parametrize("native", named([False, True], [False]))
def test_it_resumes_exactly_with_what_was_added(register, native):
    register(Dreaming)
    settings = {"buffer_capacity": 30, "normalize_rewards": True, "action_mask": True}
    require_exact_resumes(config(Dreaming, settings=settings, total_timesteps=144, compile=native))


def two_in_one(replay):
    batch = replay.transitions()
    return batch._replace(weights=batch.weights * 2)


@pytest.mark.parametrize(
    ("draw", "settings", "message"),
    [
        (lambda replay: None, {}, "must return a ReplayBatch"),
        (lambda replay: replay.transitions(0), {}, "a whole number of rows from 1, not 0"),
        (lambda replay: replay.sequences(2.5), {}, "length must be a whole number"),
        (lambda replay: replay.transitions(added_share=50), {}, "added_share must be from 0 to 1"),
        (
            lambda r: mapped(lambda t: t[0], r.sequences(1))._replace(valid=None),
            {"n_step": 2},
            "Set algo.n_step=1",
        ),
        (lambda r: r.prioritize(r.transitions(), np.ones(8)), {}, "needs algo.prioritized=true"),
        (
            lambda r: r.prioritize(r.transitions(), -np.ones(8)),
            {"prioritized": True},
            "none of them below 0",
        ),
        (lambda r: r.sequences(3), {}, "the inherited compute_loss takes single steps"),
        (
            lambda r: r.transitions()._replace(weights=None),
            {"prioritized": True},
            "the first update gave none",
        ),
        (two_in_one, {"prioritized": True}, "the very `weights`"),
        (lambda r: r.add(MADE_UP), {"prioritized": True}, "does not work with algo.prioritized"),
        (lambda r: r.add(MADE_UP._replace(extras={})), {}, "the extras lack cost"),
        (lambda r: r.add(MADE_UP._replace(actions=[0, 2])), {}, "from 0 to 1"),
        (
            lambda r: r.add(MADE_UP._replace(rewards=[[0], [2]])),
            {},
            r"rewards have the shape \(2, 1\)",
        ),
        (lambda r: r.add(MADE_UP._replace(rewards=[0, np.nan])), {}, "rewards hold NaN"),
    ],
)
def test_a_mistake_is_named(register, draw, settings, message):
    register(kind := type("Mine", (Drawing,), {"draw_batch": lambda _, replay: draw(replay)}))
    with pytest.raises(RunError, match=message):
        train(config(kind, settings=settings))
