"""Forbidden actions: their probabilities and targets by hand, and that none is ever taken."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rl_runner import InputError, RunError, train
from rl_runner.algorithms import DQN, PPO, NoisyDQN, Rainbow, ReplayBatch, RolloutBatch
from rl_runner.algorithms.noisy_dqn import WeightNoise
from rl_runner.api.agent import Agent
from rl_runner.models.distributions import any_allowed
from rl_runner.spaces import ActionLayout
from tests.algorithms.demanding_envs import ACTIONS
from tests.algorithms.demanding_runs import config, give_outputs, onnx_of, require_exact_resumes
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")

SPACE, MASKED = Box(-1, 1, (1,)), {"action_mask": True}
WILD = {"eval_epsilon": 0.5, "eval_deterministic": False}


def seen(*masks):
    return torch.zeros(len(masks), 1), torch.tensor(masks).bool()


def test_probabilities_and_entropies_by_hand():
    ppo = PPO(SPACE, MultiDiscrete([3, 2]), **MASKED)
    give_outputs(ppo.model.actor, math.log(1), math.log(9), math.log(3), 5.0, 0.0)
    batch = RolloutBatch(seen([1, 0, 1, 0, 1]), torch.tensor([[2, 1]]), *torch.zeros(3, 1))
    log_probs, _, entropy = ppo.evaluate(batch)
    # The first part has 1/4 and 3/4 left, and the second no choice.
    assert log_probs.item() == pytest.approx(math.log(0.75))
    assert entropy.item() == pytest.approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))
    (gradient,) = torch.autograd.grad(log_probs.sum(), list(ppo.model.actor.parameters())[-1])
    assert gradient.tolist() == pytest.approx([-0.25, 0, 0.25, 0, 0])


@pytest.mark.parametrize(("double", "next_value"), [(False, 4.0), (True, 2.0)])
def test_the_target_takes_the_best_allowed_action(double, next_value):
    dqn = DQN(SPACE, Discrete(3), double=double, **MASKED)
    give_outputs(dqn.network, 3.0, 9.0, 1.0)
    give_outputs(dqn.target, 2.0, 8.0, 4.0)
    one = torch.ones(1)
    batch = ReplayBatch(seen([1, 1, 1]), one.long(), one, seen([1, 0, 1]), one / 2)
    assert dqn.compute_loss(batch, None)["target_mean"].item() == 1 + next_value / 2


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("algorithm", [NoisyDQN, Rainbow])
def test_the_noisy_targets_follow_the_mask(algorithm, double):
    made = algorithm(SPACE, Discrete(3), double=double, **MASKED)
    made.network.eval(), made.target.eval()
    zero, values = torch.zeros(1), made.target(seen([1, 1, 1]))[0]
    for action, mask in enumerate(torch.eye(3).tolist()):
        batch = ReplayBatch(seen([1, 1, 1]), zero.long(), zero, seen(mask), zero + 1)
        found = made.compute_loss(batch, WeightNoise(None, None))["target_mean"]
        assert found.item() == pytest.approx(values[action].item(), abs=1e-5)


def test_random_actions_are_even_among_the_allowed():
    mask = torch.tensor([[False, True, False, True, True, False]]).expand(300, -1)
    assert any_allowed(torch.arange(300) / 300 + 1e-3, mask).bincount().tolist() == [
        0,
        100,
        0,
        100,
        100,
    ]
    assert any_allowed(torch.tensor([0, 1 - 2**-24]), mask[:2]).tolist() == [1, 4]
    drawn = ActionLayout(Discrete(6)).random(np.random.default_rng(0), 300, mask.numpy())
    assert np.bincount(drawn).tolist() == pytest.approx([0, 100, 0, 100, 100], rel=0.2)


@pytest.mark.parametrize(
    ("algo", "actions", "source", "settings"),
    [
        *(("ppo", actions, "method", {}) for actions in ACTIONS),
        ("a2c", "multi_discrete", "observation", {"normalize_observations": True}),
        ("a2c", "discrete", "info", {"recurrent": "gru"}),
        ("dqn", "discrete", "info", {"n_step": 2, "prioritized": True}),
        ("dqn", "discrete", "observation", {"double": True, "dueling": True}),
        ("noisy_dqn", "discrete", "method", {}),
        ("rainbow", "discrete", "info", {}),
    ],
)
def test_no_forbidden_action_is_ever_taken(algo, actions, source, settings):
    env = {"actions": actions, "source": source}
    assert (
        train(config(algo, "Forbidding", env, MASKED | settings, **WILD)).metrics["eval_episodes"]
        == 5
    )


VECTOR_ENVS = [
    {"mode": "NextStep"},
    {"mode": "NextStep", "wrapped": True, "source": "info"},
    {"mode": "SameStep", "source": "info"},
    {"mode": "SameStep", "wrapped": True, "source": "info"},
    {"mode": "SameStep", "wrapped": True, "source": "observation"},
    {"mode": "SameStep", "source": "observation"},
    {"mode": "Disabled", "source": "info"},
]


@pytest.mark.parametrize(
    ("algo", "env"),
    named(
        product(["dqn", "a2c"], VECTOR_ENVS),
        quick=[("dqn", VECTOR_ENVS[0]), ("a2c", VECTOR_ENVS[4]), ("a2c", VECTOR_ENVS[6])],
    ),
    ids=str,
)
def test_nor_in_a_vector_env(algo, env):
    assert (
        train(config(algo, "forbidding_batch", env, MASKED, **WILD)).metrics["eval_episodes"] == 5
    )


@pytest.mark.slow
def test_natively_with_workers_it_resumes_exactly_and_exports(workdir):
    agent = require_exact_resumes(
        config("dqn", "Forbidding", (), MASKED, compile=True, env_workers=1, **WILD)
    )
    exported, observation = onnx_of(agent, workdir), np.zeros(1, np.float32)
    for index, mask in enumerate(np.eye(5, dtype=bool)):
        assert agent.predict(observation, action_mask=mask) == index + 2
        assert exported(observation=observation, action_mask=mask) == {"action": index + 2}
    assert agent.predict([[0.0]] * 5, False, action_mask=np.eye(5)).tolist() == [2, 3, 4, 5, 6]
    for mask, cause in [(None, "pass action_mask"), ([0] * 5, "no action"), ([1] * 4, "shape")]:
        with pytest.raises(InputError, match=cause):
            agent.predict(observation, action_mask=mask)


def test_a_mask_in_the_observation_serves_predict():
    agent = Agent(config("ppo", "Forbidding", {"source": "observation"}, MASKED))
    assert agent.predict({"age": [0.0], "action_mask": [0, 0, 0, 1, 0]}) == 5
    with pytest.raises(InputError, match="only True or 1"):
        agent.predict({"age": [0.0], "action_mask": [0, -np.inf, 0, 0, 0]})


def test_a_mask_may_be_an_attribute_and_an_unused_method_is_not_called(cli, module):
    assert train(config("a2c", "Forbidding", {"source": "attribute"}, MASKED)).metrics
    code = "from gymnasium.envs.classic_control import CartPoleEnv\n"
    module("game", f"{code}class Game(CartPoleEnv):\n    def action_masks(self, player): ...")
    assert cli.small("algo=a2c env.id=game:Game").status == 0


@pytest.mark.parametrize(
    ("fault", "named"),
    [("empty", "a mask that allows no action"), ("long", r"action_mask.*shape \(9,\)")],
)
def test_a_faulty_mask_is_named_with_its_step(fault, named):
    with pytest.raises(RunError, match=rf"at step \d+: env \d gave.*{named}"):
        train(config("a2c", "Forbidding", {"fault": fault}, MASKED))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("algo=ppo env=cartpole", "the env gave no mask"),
        ("algo=ppo env=pendulum", "needs discrete actions"),
        ("algo=sac env=pendulum", "algo.action_mask is not a setting"),
    ],
)
def test_a_mask_that_cannot_be_had_is_refused(cli, line, named):
    assert named in cli.refusal(f"{line} algo.action_mask=true")


def test_a_mask_that_is_not_used_gets_a_warning(cli):
    assert "offers an action mask" in cli.small("algo=a2c env=taxi").stderr
    assert (
        "offers an action mask" not in cli.small("algo=a2c env=taxi algo.action_mask=true").stderr
    )
