"""A network acts as it was trained to, however it is reached."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from rl_runner import Callback, InputError, load, train
from rl_runner.algorithms import A2C, DQN, PPO, TD3, ReplayBatch, RolloutBatch
from rl_runner.api.agent import Agent
from rl_runner.core.randomness import Stream
from rl_runner.models import ActingNetwork
from rl_runner.models.policy import Policy
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.manual import example
from tests.resume.envs import Walk

pytestmark = pytest.mark.usefixtures("workdir")

VECTOR = Box(-99, 99, (2,))


class Regularised(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm1d(2, momentum=1.0), nn.Dropout(0.5)

    def forward(self, observations):
        return self.dropout(self.norm(observations))


class Updates(list, Callback):
    def on_update_end(self, progress, result):
        self.append(result.metrics)


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ppos_ratios_start_at_1_with_dropout_and_batch_norm_whose_statistics_still_move(compile):
    settings = {"encoder": f"{__name__}:Regularised", "update_epochs": 1, "minibatch_size": 24}
    config = walk_config("ppo", "run", settings | {"normalize_observations": False})
    agent = Agent(config.with_overrides({"compile": compile}))
    agent.learn([updates := Updates()])
    assert [float(update["approx_kl"]) for update in updates] == pytest.approx([0] * 4, abs=1e-7)
    norm = agent.algorithm.model.encoder.module.norm
    assert norm.num_batches_tracked == 4
    assert 0.1 < norm.running_mean[1] < 13 / 8  # of the steps that are left, in eighths


def test_a2c_scores_actions_by_the_function_that_chose_them():
    a2c, rows = A2C(VECTOR, Discrete(3), encoder=f"{__name__}:Regularised"), torch.randn(8, 2)
    chosen = a2c.explore(rows)
    log_probs, values, _ = a2c.evaluate(RolloutBatch(rows, chosen.actions, *torch.zeros(3, 8)))
    torch.testing.assert_close((log_probs, values), (chosen.log_probs, chosen.values))


def test_a_network_with_memory_acts_from_its_state_or_not_at_all():
    ppo = PPO(VECTOR, VECTOR, recurrent="lstm", recurrent_size=2, hidden_sizes=[])
    rows, carry = torch.randn(5, 2), torch.randn(5, 8)
    expected, _ = ppo.model.act_and_remember(rows, carry[:, :4], None)
    torch.testing.assert_close(ppo.model.act((rows, carry, torch.arange(5))), expected)
    for act in (ppo.model.act, ppo.policy, ppo.explore):
        with pytest.raises(InputError, match=r"has memory.*agent\.act"):
            act(rows)


def test_the_manuals_way_to_the_networks_gives_the_agents_actions():
    train(walk_config("td3", "run"))
    names = {"agent": load("run"), "observation": np.float32([3, -2])}
    exec(example("python-api", "algorithm.to_env"), names)
    expected = names["agent"].predict(names["observation"])
    assert names["action"] == pytest.approx(expected)
    assert names["algorithm"].actor.act(torch.tensor([[3.0, -2]]))[0].item() != expected[0]


def test_observations_are_prepared_as_the_env_gives_them():
    dqn = DQN(Dict(level=Discrete(2, start=5), place=VECTOR), Discrete(2))
    assert dqn.prepare({"level": 6, "place": [3, 4]}).tolist() == [[0, 1, 3, 4]]


@pytest.mark.parametrize("kind", [TD3, PPO, A2C])
def test_an_update_refuses_statistics_that_never_moved(kind):
    algorithm = kind(VECTOR, VECTOR, hidden_sizes=[4], normalize_observations=True)
    rows, numbers = torch.randn(4, 2), torch.zeros(4)
    batch = RolloutBatch(rows, rows, numbers, numbers, numbers)
    batch = ReplayBatch(rows, rows, numbers, rows, numbers) if kind is TD3 else batch
    with pytest.raises(InputError, match=r"never moved.*algorithm\.observe"):
        algorithm.update(batch)
    algorithm.observe(np.float32([1, 2]))
    assert algorithm.update(batch).num_gradient_steps > 0


class Biased(ActingNetwork):
    def act(self, observations, noise=None):
        logits = torch.tensor([1.0, 3.0]).log().expand(len(observations), 2)
        return (logits if noise is None else logits + noise).argmax(dim=1)


class Shaky(ActingNetwork):
    def act(self, observations, noise=None):
        return observations if noise is None else observations + 0.1 * noise


class Steady(nn.Module):
    def act(self, observations):
        return observations


def sampled(network, actions, deterministic=False):
    like = PPO(VECTOR, actions).policy
    policy = Policy(like.preprocessor, network, like.action_layout)
    return policy.choose(np.zeros((4000, 2), np.float32), None, Stream(0, "test"), deterministic)[0]


def test_a_users_network_is_given_noise_that_fits_the_action_space():
    assert sampled(Biased(), Discrete(2)).mean() == pytest.approx(0.75, abs=0.03)
    assert sampled(Biased(), Discrete(2), deterministic=True).all()
    assert sampled(Shaky(), Box(-1, 1, (2,))).std() == pytest.approx(0.1, abs=0.01)
    assert not sampled(Steady(), Box(-1, 1, (2,))).any()


def test_the_manuals_soft_q_samples_by_its_temperature(module):
    module("soft_q", example("own-method", "class SoftQ("))
    config = walk_config("soft_q:SoftQ", "run", {"normalize_observations": False})
    agent, rows = Agent(config), np.zeros((4000, 2), np.float32)
    expected = (agent.algorithm.q(torch.zeros(1, 2)) / 0.1).softmax(dim=1)[0].tolist()
    shares = np.bincount(agent.predict(rows, deterministic=False), minlength=3) / 4000
    assert shares == pytest.approx(expected, abs=0.03)
    assert len(set(agent.predict(rows))) == 1


@pytest.mark.slow
def test_the_generator_of_an_encoders_space_casts_no_doubt_on_a_resume(monkeypatch):
    def config(folder):
        monkeypatch.setattr(Walk, "observation_space", space := Box(-100, 100, (2,)))
        space.sample()
        return walk_config("sac", folder, {"encoder": "tests.resume.features:Small"})

    straight = train_through(config("straight"))
    train_until(config("run"), 52)
    run = train_through(config("run"))
    assert (run.record["exact"], outcome_of(run)) == (True, outcome_of(straight))
