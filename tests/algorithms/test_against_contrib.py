"""A masked and a recurrent PPO update against sb3-contrib's, from the same weights and rollout."""

import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env

from rl_runner.algorithms import PPO, RolloutBatch
from tests.algorithms.demanding_envs import Forbidding
from tests.algorithms.test_against_sb3 import (
    RATE,
    assert_all_moved,
    assert_same_losses,
    assert_same_weights,
    dense,
    load_weights,
)

STEPS, ENVS = 12, 3
SHARED = {"learning_rate": RATE, "ent_coef": 0.1}


class Free(Forbidding):
    def step(self, action):
        self.mask[:] = 1
        return super().step(action)


@pytest.mark.parametrize("is_masked", [True, False], ids=["masked", "recurrent"])
def test_one_update(is_masked, monkeypatch):
    env = make_vec_env(lambda: (Forbidding if is_masked else Free)("multi_discrete"), ENVS, seed=0)
    sizes = {"net_arch": [8]} | ({} if is_masked else {"lstm_hidden_size": 5})
    theirs = (MaskablePPO if is_masked else RecurrentPPO)(
        "MlpPolicy" if is_masked else "MlpLstmPolicy",
        env,
        n_steps=STEPS,
        batch_size=STEPS * ENVS,
        n_epochs=4,
        clip_range=0.02,
        policy_kwargs=sizes,
        seed=0,
        device="cpu",
        **SHARED,
    )
    own = {"action_mask": True} if is_masked else {"recurrent": "lstm", "recurrent_size": 5}
    ours = PPO(
        env.observation_space,
        env.action_space,
        num_steps=STEPS,
        minibatch_size=STEPS * ENVS,
        update_epochs=4,
        clip_coef=0.02,
        hidden_sizes=[8],
        **own,
        **SHARED,
    )
    policy, buffer, update = theirs.policy, theirs.rollout_buffer, theirs.train
    theirs.train = lambda: None
    theirs.learn(2 * STEPS * ENVS)  # the second rollout starts within episodes

    def pairs():
        found = [
            (ours.model.actor, dense(policy.mlp_extractor.policy_net, policy.action_net)),
            (ours.model.critic, dense(policy.mlp_extractor.value_net, policy.value_net)),
        ]
        if is_masked:
            return found
        both = zip(policy.lstm_actor.parameters(), policy.lstm_critic.parameters(), strict=True)
        return [*found, (ours.model.memory, [torch.stack([a.t(), b.t()]) for a, b in both])]

    def rows(array):
        return torch.tensor(array).flatten(0, 1)

    if is_masked:
        leaves = [rows(buffer.action_masks).bool()]
    else:
        states = (
            buffer.hidden_states_pi,
            buffer.cell_states_pi,
            buffer.hidden_states_vf,
            buffer.cell_states_vf,
        )
        carries = np.concatenate(states, axis=-1)[:, 0] * (1 - buffer.episode_starts[..., None])
        leaves = [rows(carries), rows(np.cumsum(1 + buffer.episode_starts, axis=0)).long()]
        assert buffer.episode_starts.sum() > 0 and carries[0].any()  # noqa: PT018
    batch = RolloutBatch(
        (rows(buffer.observations), *leaves),
        rows(buffer.actions).long(),
        *map(rows, (buffer.log_probs, buffer.advantages, buffer.returns)),
    )
    before = load_weights(pairs)
    metrics = ours.update(batch).metrics
    monkeypatch.setattr(np.random, "randint", lambda size: 0)  # or it cuts a sequence anywhere
    update()
    names = {
        "policy_loss": "policy_gradient_loss",
        "value_loss": "value_loss",
        "entropy_loss": "entropy_loss",
    }
    assert_same_losses(metrics, theirs, names)
    assert metrics["clip_fraction"] > 0
    assert_same_weights(pairs)
    assert_all_moved(pairs, before)
