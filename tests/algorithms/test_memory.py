"""Recurrent PPO and A2C, and mixed actions."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import distributions, nn

from rl_runner import InputError, train
from rl_runner.algorithms import PPO, RolloutBatch
from rl_runner.api.agent import Agent
from rl_runner.core.randomness import stream_seed
from rl_runner.models.layers.recurrent import Recurrence
from tests.algorithms.demanding_envs import ACTIONS, Forbidding
from tests.algorithms.demanding_runs import config, give_outputs, onnx_of, require_exact_resumes
from tests.training.watching import watch

pytestmark = pytest.mark.usefixtures("workdir")

LSTM = {"recurrent": "lstm", "recurrent_size": 6, "action_mask": True}


@pytest.mark.parametrize(("cell", "layer"), [("lstm", nn.LSTM), ("gru", nn.GRU)])
def test_the_cells_are_torchs_and_start_again_where_the_serial_jumps(cell, layer):
    ours, theirs = Recurrence(cell, 3, 4), layer(3, 4)
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        own.detach()[1] = other.t()
    inputs = torch.randn(5, 2, 3)
    serials = torch.tensor([[0, 50], [1, 51], [2, 53], [3, 54], [4, 55]])
    outputs, _ = ours(
        inputs.flatten(0, 1), torch.zeros(10, 2 * ours.state_size), serials.flatten(), 5
    )
    second = torch.cat([theirs(inputs[:2, 1])[0], theirs(inputs[2:, 1])[0]])
    torch.testing.assert_close(
        outputs[1].view(5, 2, 4), torch.stack([theirs(inputs[:, 0])[0], second], 1)
    )


@pytest.mark.parametrize(("size", "length"), [(4, 4), (16, 8)])
def test_minibatches_are_whole_sequences_that_cover_the_rollout(size, length):
    ppo = PPO(
        Box(0, 1, (1,)),
        Discrete(2),
        recurrent="gru",
        num_steps=8,
        minibatch_size=size,
        update_epochs=1,
    )
    batches = [rows.reshape(length, -1) for rows in ppo.minibatches(24)]
    assert sorted(np.concatenate(batches, axis=1).ravel()) == list(range(24))
    assert all((np.diff(rows, axis=0) == 3).all() for rows in batches)


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("Forbidding", {}),
        ("forbidding_batch", {"mode": "NextStep", "wrapped": True, "source": "info"}),
    ],
)
def test_an_update_sees_what_acting_saw_in_any_order_of_rows(name, env):
    agent = Agent(config("ppo", name, env, LSTM | {"learning_rate": 0}, preset="paper"))
    for batch in watch(agent).batches:
        ages, _, carries, _ = batch.observations
        is_reset = torch.zeros(24, dtype=bool) if batch.valid is None else ~batch.valid
        assert (carries == 0).all(1).equal((ages[:, 0] == 0) | is_reset)
        for rows in (batch, batch.select(torch.randperm(24)[:20])):
            log_probs, values, _ = agent.algorithm.evaluate(rows)
            torch.testing.assert_close(
                (log_probs, values), (rows.log_probs, rows.returns - rows.advantages)
            )


def test_a_time_limit_bootstraps_from_what_was_remembered_before_the_reset():
    settings = LSTM | {"learning_rate": 0, "gae_lambda": 0, "gamma": 0.5, "num_steps": 4}
    fields = {"preset": "paper", "num_envs": 1, "total_timesteps": 4}
    agent = Agent(config("a2c", "Doors", {"max_episode_steps": 2}, settings, **fields))
    (batch,) = watch(agent).batches
    episode = torch.cat([batch.observations[0][:2], torch.tensor([[0, 0, 0, 0.5]])])
    whole = episode, torch.ones(3, 3).bool(), torch.zeros(3, 24), torch.arange(3)
    assert batch.returns[1].item() == pytest.approx(
        0.5 * agent.algorithm.model(whole, 3)[1][2].item(), rel=1e-4
    )


@pytest.mark.slow
def test_all_of_it_together_resumes_exactly_natively_and_exports(workdir):
    agent = require_exact_resumes(
        config("ppo", "Forbidding", {"actions": "mixed"}, LSTM, compile=True)
    )
    exported, env, scores = onnx_of(agent, workdir), Forbidding("mixed"), []
    for number in range(5):
        observation, _ = env.reset(seed=stream_seed(0, "evaluation", number))
        state, ended = None, False
        while not ended:
            before = np.zeros(12, np.float32) if state is None else state
            outputs = exported(observation=observation, action_mask=env.mask > 0, state=before)
            action, state = agent.act(observation, state, action_mask=env.mask)
            expected = {
                "gear": action["gear"],
                "rest.0": action["rest"][0],
                "rest.1": action["rest"][1],
            }
            expected = {f"action.{name}": part for name, part in expected.items()} | {
                "next_state": state
            }
            torch.testing.assert_close(outputs, expected)
            observation, reward, *ends, _ = env.step(action)
            scores, ended = [*scores, reward], any(ends)
    assert sum(scores) / 5 == agent.evaluate()["eval_return_mean"]
    with pytest.raises(InputError, match=r"agent\.act"):
        agent.predict(observation, action_mask=[1] * 7)
    with pytest.raises(InputError, match=r"of the shape \(12,\)"):
        agent.act(observation, np.zeros(3), action_mask=[1] * 7)


@pytest.mark.slow
def test_so_it_does_in_a_tensor_env():
    agent = require_exact_resumes(
        config("a2c", "TensorForbidding", (), LSTM | {"recurrent": "gru"}, compile=True)
    )
    assert 2 <= agent.evaluate()["eval_return_mean"] <= 20


@pytest.mark.slow
def test_workers_and_vector_envs_give_the_run_of_plain_envs(run_files):
    def weights(name, env=(), **fields):
        made = config("a2c", name, {"actions": "mixed", **dict(env)}, LSTM, **fields)
        return run_files(train(made).run_dir).weights()

    plain = weights("Forbidding")
    assert (
        weights("Forbidding", env_workers=2)
        == plain
        == weights("forbidding_batch", {"mode": "NextStep"})
    )


def test_mixed_actions_have_the_product_of_their_parts_distributions():
    ppo = PPO(Box(0, 1, (1,)), ACTIONS["mixed"], log_std_init=-1)
    outputs = torch.tensor([0.1, 0.9, -0.4, 0.3, -0.2, 1.0, 0.0, -1.0, 0.5])
    give_outputs(ppo.model.actor, *outputs.tolist())
    actions = torch.tensor([[2, 0.5, -3, 1, 0]])
    log_prob, _, entropy = ppo.evaluate(
        RolloutBatch(torch.zeros(1, 1), actions, *torch.zeros(3, 1))
    )
    parts = [
        (distributions.Categorical(logits=outputs[:3]), actions[0, 0]),
        (distributions.Normal(outputs[3:5], np.exp(-1)), actions[0, 1:3]),
        (distributions.Categorical(logits=outputs[5:].view(2, 2)), actions[0, 3:]),
    ]
    assert log_prob.item() == pytest.approx(
        sum(part.log_prob(own).sum().item() for part, own in parts)
    )
    assert entropy.item() == pytest.approx(sum(part.entropy().sum().item() for part, _ in parts))
    assert ppo.to_env(actions).tolist() == [[3, 3.5, 2, 1, 0]]


def test_any_agent_acts_with_a_state_of_none():
    agent = Agent(config("a2c", "Aiming"))
    (sides, throws), state = agent.act(np.zeros((4, 1)))
    assert (sides.shape, throws.shape, state) == ((4,), (4, 1), None)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("algo=ppo env=cartpole algo.recurrent=lstm algo.minibatch_size=48", "a multiple of"),
        (
            "algo=ppo env=cartpole algo.recurrent_size=8",
            "since algo.recurrent is not set",
        ),
        ("algo=sac env.id=tests.algorithms.demanding_envs:Aiming", "fit: ppo, a2c, ppo_rnd,"),
    ],
)
def test_what_cannot_work_is_refused(cli, line, named):
    assert named in cli.refusal(line)
