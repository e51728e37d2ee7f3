"""`reads_info` and `prepare_rollout`."""

from dataclasses import replace

import pytest
import torch

from rl_runner import InputError, RunError, train
from rl_runner.algorithms import A2C, DQN, PPO, Rollout, UpdateResult
from rl_runner.api.agent import Agent
from tests.algorithms.demanding_runs import require_exact_resumes
from tests.algorithms.method_runs import config
from tests.conftest import RunFiles
from tests.quick import named
from tests.training.watching import joined, watch

pytestmark = pytest.mark.usefixtures("workdir")

GROUPS = {
    "plain": {},
    "workers": {"env_workers": 2},
    **{
        mode: {"env": "metered_batch", "env_kwargs": {"mode": mode}}
        for mode in ("NEXT_STEP", "SAME_STEP", "DISABLED")
    },
}


class Reading(PPO):
    reads_info = ("cost", "spike")


class Passing(Reading):
    def prepare_rollout(self, rollout):
        return super().prepare_rollout(rollout)


class Curious(Reading):
    """As the manual's, with a value head."""

    def build(self):
        model = super().build()
        self.head = self.build_mlp(1, for_critic=True)
        self.head_optimizer = self.build_optimizer(self.head)
        return model

    def prepare_rollout(self, rollout):
        bonus = self.head(rollout.next_observations)[..., 0] - rollout.extras["cost"]
        batch = super().prepare_rollout(rollout._replace(rewards=rollout.rewards + bonus))
        self.head_optimizer.minimize(bonus.square().mean())
        return batch._replace(extras={"bonus": bonus.flatten(0, 1)})

    def compute_loss(self, batch):
        return super().compute_loss(batch) | {"bonus": batch.mean(batch.extras["bonus"])}


def first_rollout(register, **arguments):
    register(Passing)
    agent, rollouts = Agent(config(Passing, **arguments)), []
    prepare = agent.algorithm.prepare_rollout
    agent.algorithm.prepare_rollout = lambda own: (rollouts.append(own), prepare(own))[1]
    agent.algorithm.update = lambda batch: UpdateResult({}, 0)
    agent.learn()
    return agent.algorithm, rollouts[0]


@pytest.mark.parametrize("group", named(GROUPS, ["plain", "NEXT_STEP", "SAME_STEP", "DISABLED"]))
def test_a_rollout_has_each_step_as_the_env_made_it(register, group):
    ppo, rollout = first_rollout(register, **GROUPS[group])
    assert {tuple(field.shape[:2]) for field in (*rollout[:-1], *rollout.extras.values())} == {
        (8, 3)
    }
    steps = [1, 2, 3, 0, 1, 2, 3, 0] if group == "NEXT_STEP" else [1, 2, 3, 1, 2, 3, 1, 2]
    steps = torch.tensor(steps)[:, None].expand(8, 3)
    valid, episodes = steps > 0, rollout.next_observations[..., 1]
    assert rollout.valid.equal(valid)
    assert rollout.extras["cost"].equal(steps.float())
    assert rollout.extras["spike"].equal(7.0 * (steps == 2))
    assert rollout.rewards.equal(10.0 * steps)
    assert rollout.next_observations[..., 0][valid].equal(steps[valid].float())
    assert rollout.observations[..., 0][valid].equal(steps[valid] - 1.0)
    assert rollout.truncated[valid].equal(((steps == 3) & (episodes == 1))[valid])
    assert rollout.terminated[valid].equal(((steps == 3) & (episodes == 0))[valid])
    values = ppo.value(rollout.next_observations.flatten(0, 1)).view(8, 3)
    torch.testing.assert_close(rollout.next_values, values * ~rollout.terminated)


def test_with_masks_and_memory_the_next_observations_are_what_the_networks_take(register):
    settings = {"action_mask": True, "recurrent": "gru", "normalize_observations": True}
    ppo, rollout = first_rollout(register, settings=settings)
    goes_on = ~(rollout.terminated | rollout.truncated)[:-1]
    for after, before in zip(rollout.next_observations, rollout.observations, strict=True):
        assert after[:-1][goes_on].equal(before[1:][goes_on])
    values = ppo.value(tuple(leaf.flatten(0, 1) for leaf in rollout.next_observations)).view(8, 3)
    torch.testing.assert_close(rollout.next_values[:-1][goes_on], values[:-1][goes_on])
    assert ppo.mask_in(rollout.next_observations)[:3, 0, 1].tolist() == [False, True, True]
    assert ppo.build_mlp(5)(rollout.observations).shape == (8, 3, 5)


@pytest.mark.parametrize("group", ["plain", "NEXT_STEP"])
def test_a_hook_that_changes_nothing_gives_the_same_batches_and_weights(group):
    settings = {"normalize_observations": True, "normalize_rewards": True}
    agents = [
        Agent(config(kind, settings=settings, algo=kind, **GROUPS[group]))
        for kind in (Reading, Passing)
    ]
    fast, own = (watch(agent) for agent in agents)
    torch.testing.assert_close(own.batches, fast.batches, rtol=0, atol=0)
    assert RunFiles(own.result.run_dir).weights() == RunFiles(fast.result.run_dir).weights()
    assert fast.result.metrics["eval_info_cost_sum_mean"] == 6


def test_extras_follow_their_rows_into_each_minibatch(register):
    class Checking(Reading):
        def prepare_rollout(self, rollout):
            return rollout.as_batch(rollout.rewards, after=rollout.next_observations)

        def compute_loss(self, batch):
            step = batch.observations[:, 0] + 1
            wrong = (batch.extras["cost"] != step) | (batch.extras["after"][:, 0] != step)
            return super().compute_loss(batch) | {"wrong": wrong.sum(), "step": step.mean()}

    register(Checking)
    for count in (1, 3):
        metrics = train(config(Checking, num_envs=count)).metrics
        assert (metrics["wrong"], metrics["step"] > 1) == (0, True)


@pytest.mark.parametrize(
    ("group", "settings", "native"),
    named(
        [
            ("plain", {"action_mask": True, "recurrent": "lstm"}, False),
            *((group, {"normalize_observations": True}, True) for group in ("plain", "workers")),
            ("plain", {"action_mask": True, "recurrent": "lstm"}, True),
        ],
        [("plain", {"action_mask": True, "recurrent": "lstm"}, False)],
    ),
    ids=str,
)
def test_it_resumes_exactly_in_the_middle_of_a_rollout(register, group, settings, native):
    register(Curious)
    require_exact_resumes(
        config(Curious, settings=settings, total_timesteps=144, compile=native, **GROUPS[group])
    )


def test_advantages_by_hand():
    column = lambda *values: torch.tensor(values)[:, None]  # noqa: E731
    rollout = Rollout(
        *[column(0.0, 0, 0, 0)] * 3,
        rewards=column(1.0, 2, 3, 4),
        values=column(1.0, 1, 1, 1),
        next_observations=None,
        next_values=column(2.0, 4, 6, 8),
        terminated=column(False, False, True, False),
        truncated=column(False, True, False, False),
        valid=column(True, True, True, False),
        extras={},
    )
    advantages = rollout.advantages(0.5, 0.5)
    assert advantages[:, 0].tolist() == [1 + 3 / 4, 3, 2, 7]
    batch = rollout.as_batch(advantages)
    assert (batch.advantages.tolist(), batch.returns.tolist()) == ([1.75, 3, 2, 0], [2.75, 4, 3, 1])


@pytest.mark.parametrize("n_step", [1, 2])
def test_replay_has_the_numbers_too_summed_as_rewards_are(register, n_step):
    register(kind := type("Mine", (DQN,), {"reads_info": ("cost",)}))
    batch = joined(watch(Agent(config(kind, settings={"n_step": n_step, "gamma": 0.5}))).batches)
    torch.testing.assert_close(10 * batch.extras["cost"], batch.rewards)
    assert set(batch.extras["cost"].tolist()) >= ({1, 2, 3} if n_step == 1 else {2, 3.5, 3})
    assert Agent(config(kind, preset=None)).config.algo_kwargs["n_step"] == 1


@pytest.mark.parametrize("group", ["plain", "NEXT_STEP"])
@pytest.mark.parametrize("cost", ["high", [1, 2]])
def test_what_is_no_number_stops_the_run(register, group, cost):
    register(Reading)
    own = config(Reading, **GROUPS[group])
    with pytest.raises(RunError, match=r"as info\['cost'\], which the algorithm reads"):
        train(replace(own, env_kwargs=own.env_kwargs | {"cost": cost}))


def test_a_key_that_no_info_has_is_warned_of(register):
    register(kind := type("Mine", (A2C,), {"reads_info": ("csot",)}))
    with pytest.warns(UserWarning, match="no number named csot"):
        train(config(kind))


@pytest.mark.parametrize(
    ("base", "members", "env", "message"),
    [
        (PPO, {"reads_info": "cost"}, "Metered", "must be a tuple of keys"),
        (
            PPO,
            {"reads_info": ("a",)},
            "rl_runner.envs.classic_tensors:CartPole",
            "a tensor env has no info",
        ),
        (PPO, {"draw_batch": print}, "Metered", "has draw_batch, which its family never calls"),
        (DQN, {"prepare_rollout": print}, "Metered", "It can override draw_batch"),
        (
            PPO,
            {"build_for_training": lambda self: setattr(self, "reads_info", ("a",))},
            "Metered",
            "is set on the class",
        ),
    ],
)
def test_what_would_do_nothing_is_refused(register, base, members, env, message):
    kind = type("Mine", (base,), members)
    with pytest.raises(InputError, match=message):
        register(kind) or train(config(kind, env))


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda own: own, "must return a RolloutBatch"),
        (
            lambda own: own._replace(rewards=own.rewards[..., None]).advantages(1, 1),
            r"rewards have the shape \[8, 3, 1\]",
        ),
        (lambda own: own.as_batch(own.rewards, scale=2.0), "gave float"),
        (
            lambda own: own.as_batch(own.rewards)._replace(extras=own.extras),
            r"flatten.*gave \[8, 3\]",
        ),
    ],
)
def test_a_batch_that_no_minibatch_could_take_is_named(register, prepare, message):
    register(kind := type("Mine", (Reading,), {"prepare_rollout": lambda _, own: prepare(own)}))
    with pytest.raises(RunError, match=message):
        train(config(kind))
