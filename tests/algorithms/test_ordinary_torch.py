"""What works on any torch module works on our networks."""

import io
from copy import deepcopy

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from rl_runner.algorithms import DQN, TD3, ReplayBatch, optimizers
from rl_runner.algorithms.optimizers import Adam
from rl_runner.models import MLPQNetwork
from rl_runner.models.targets import move_toward
from rl_runner.registry import get_algorithm_spec
from tests.quick import named
from tests.tiny_envs import ALGORITHMS_AND_KINDS, is_on_policy, made_up_rollout, where_known

OBSERVATIONS, ACTIONS = Box(-9, 9, (3,)), {"discrete": Discrete(3), "bounded": Box(-1, 1, (2,))}
ROWS = torch.randn(8, 3, generator=torch.Generator().manual_seed(0))


def build(algo, kind, **keywords):
    spec = get_algorithm_spec(algo)
    settings = where_known(algo, {"hidden_sizes": [8]})
    return spec.algorithm(OBSERVATIONS, ACTIONS[kind], **settings, **keywords)


def learn(algorithm, algo, rows=ROWS):
    torch.manual_seed(0)  # for dropout
    for turn in range(3):
        chosen, rewards = algorithm.explore(rows), rows[:, 0]
        if is_on_policy(algo):
            batch = made_up_rollout(rows, chosen, rewards)
        else:
            batch = ReplayBatch(rows, chosen, rewards, rows.flip(0), rewards.sigmoid())
        algorithm.update(batch)
        algorithm.advance(500 * (turn + 1), 0.1)
    return parameters_to_vector(algorithm.policy.parameters()).detach()


def through_a_vector(algorithm):
    parameters = list(algorithm.policy.parameters())
    vector_to_parameters(parameters_to_vector(parameters).detach().clone(), parameters)
    return algorithm


def assigned(algorithm):
    algorithm.policy.load_state_dict(deepcopy(algorithm.policy.state_dict()), assign=True)
    return algorithm


@pytest.mark.parametrize(
    ("algo", "kind", "treat"),
    named(
        [
            (*pair, t)
            for pair in ALGORITHMS_AND_KINDS
            for t in (deepcopy, through_a_vector, assigned)
        ],
        quick=[
            *((*pair, deepcopy) for pair in ALGORITHMS_AND_KINDS),
            *[("ppo", "discrete", through_a_vector), ("sac", "bounded", through_a_vector)],
            *[("a2c", "bounded", assigned), ("dqn", "discrete", assigned)],
        ],
    ),
)
def test_it_goes_on_learning_as_if_untouched(algo, kind, treat):
    untouched, treated = build(algo, kind), build(algo, kind)
    before = learn(untouched, algo)
    learn(treated, algo)
    expected = learn(untouched, algo)
    torch.testing.assert_close(learn(treat(treated), algo), expected, rtol=0, atol=1e-6)
    assert (expected - before).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("algo", "kind"),
    named(ALGORITHMS_AND_KINDS, [("ppo", "bounded"), ("sac", "bounded"), ("rainbow", "discrete")]),
)
def test_no_tensor_is_left_on_the_cpu_when_the_device_is_another(algo, kind, monkeypatch):
    """The meta device stands in for a GPU: torch refuses to mix it with the CPU."""

    def adam_step(*arguments):  # torch's own has no form for this device
        tensors = [
            t for given in arguments[:-2] for t in (given if type(given) is list else [given])
        ]
        assert all(tensor.is_meta for tensor in tensors)

    monkeypatch.setattr(optimizers, "adam_step", adam_step)
    algorithm = build(algo, kind, device="meta", normalize_observations=True)
    assert learn(algorithm, algo, algorithm.observe(ROWS.to("meta"))).is_meta
    assert algorithm.policy(ROWS.to("meta")).is_meta


def test_a_q_network_computes_with_whatever_it_holds():
    network = MLPQNetwork(3, 2, [4])
    ones = {name: torch.ones_like(weight) for name, weight in network.state_dict().items()}
    assert functional_call(network, ones, torch.ones(1, 3)).tolist() == [[17, 17]]
    network.load_state_dict(ones, assign=True)
    assert network(torch.ones(1, 3)).tolist() == [[17, 17]]
    network.action_stream.layers[1] = nn.Identity()
    network.action_stream.layers[0].register_forward_hook(lambda layer, given, rows: rows + 1)
    assert network(torch.ones(1, 3)).tolist() == [[5] * 4]


@pytest.mark.parametrize("limit", [None, 100.0])
def test_shared_frozen_and_complex_parameters_move_as_under_torchs_adam(limit):
    torch.manual_seed(0)
    ours = nn.ParameterList([torch.randn(3), torch.randn(2, dtype=torch.complex64), torch.randn(2)])
    ours[2].requires_grad_(False)
    theirs = deepcopy(ours)
    mine, torchs = (
        [Adam(ours, 0.1, limit) for _ in "ab"],
        [torch.optim.Adam(theirs, 0.1) for _ in "ab"],
    )
    for step in range(6):
        for side in (ours, theirs):
            side[0].requires_grad_(step < 4)
        for one, other in zip(mine, torchs, strict=True):
            one.minimize(sum(parameter.abs().square().sum() for parameter in ours))
            other.zero_grad()
            sum(parameter.abs().square().sum() for parameter in theirs).backward()
            other.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-5)


def test_a_shared_layer_moves_toward_its_network_once():
    layer = nn.Linear(1, 1, bias=False)
    network = nn.Sequential(layer, layer)
    target = deepcopy(network)
    nn.init.ones_(layer.weight), nn.init.zeros_(target[0].weight)
    move_toward(target, network, 0.25)
    assert target[1].weight.item() == 0.25


class Dropping(nn.Linear):
    def forward(self, observations):
        return nn.functional.dropout(super().forward(observations), 0.5, self.training)


def test_an_actor_is_in_evaluation_mode_while_it_acts():
    td3 = TD3(OBSERVATIONS, ACTIONS["bounded"], actor_arch=f"{__name__}:Dropping")
    assert td3.explore(ROWS).all()
    assert not td3.actor.act(ROWS).all()  # its own loss learns with dropout


def test_the_policy_follows_a_network_that_is_built_again():
    dqn = build("dqn", "discrete")
    first = dqn.policy.network
    assert dqn.build() is dqn.policy.network is not first


class Collecting(DQN):
    def build(self):
        self.heads = [nn.Linear(2, 2), {"deep": (nn.Linear(2, 2), torch.rand(2)), "count": 0}]
        self.history, self.beta = [], 0.0
        return super().build()


def test_what_an_algorithm_keeps_in_lists_dicts_and_plain_attributes_is_saved():
    original, restored = (Collecting(OBSERVATIONS, Discrete(3), seed=seed) for seed in (0, 1))
    original.history.append(torch.ones(2))
    original.heads[1]["count"], original.beta, original.latest = 3, 0.5, torch.ones(1)
    torch.save(original.state_dict(), file := io.BytesIO())
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for read in (
        lambda a: a.heads[0].weight,
        lambda a: a.heads[1]["deep"][0].bias,
        lambda a: a.heads[1]["deep"][1],
        lambda a: torch.tensor([a.heads[1]["count"], a.beta, *a.history[0], *a.latest]),
    ):
        assert read(restored).equal(read(original))
    with pytest.raises(KeyError, match="target"):
        restored.load_state_dict({k: v for k, v in original.state_dict().items() if k != "target"})
