"""The extensions of DQN, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import tensor
from torch.testing import assert_close

from rl_runner import InputError
from rl_runner.algorithms import DQN, NoisyDQN, Rainbow, ReplayBatch, dqn_loss, rainbow_loss
from rl_runner.models import MLPNoisyQNetwork, MLPQNetwork
from rl_runner.models.categorical import project
from rl_runner.models.q_networks import CategoricalQNetwork

SPACES = Box(-1, 1, (1,)), Discrete(2)
ROWS = torch.zeros(2, 1)
BATCH = ReplayBatch(ROWS, tensor([1, 0]), tensor([1.0, 3.0]), ROWS, tensor([0.5, 0.0]))
Q_VALUES, NEXT_Q_VALUES = tensor([[9.0, 1.0], [3.5, 7.0]]), tensor([[2.0, 6.0], [50.0, 60.0]])
ATOMS = tensor([-2.0, 0.0, 2.0, 4.0])


def test_the_double_target_values_the_given_actions():
    metrics = dqn_loss(BATCH, Q_VALUES, NEXT_Q_VALUES, loss="mse", next_actions=tensor([0, 1]))
    # Values 1 and 3.5 against targets 1 + 0.5(2) = 2 and 3.
    assert (metrics["target_mean"], metrics["loss"]) == (2.5, (1 + 0.25) / 2)


@pytest.mark.parametrize(("kind", "losses"), [("mse", (9, 0.25)), ("huber", (2.5, 0.125))])
def test_importance_weights_scale_each_loss_and_not_its_priority(kind, losses):
    metrics = dqn_loss(BATCH._replace(weights=tensor([0.5, 1])), Q_VALUES, NEXT_Q_VALUES, loss=kind)
    assert metrics["loss"] == (0.5 * losses[0] + losses[1]) / 2  # errors of -3 and 0.5
    assert metrics["priorities"].tolist() == [3, 0.5]


@pytest.mark.parametrize("algorithm", [DQN, NoisyDQN])
@pytest.mark.parametrize(("double", "next_value"), [(False, 6), (True, 2)])
def test_double_takes_the_action_from_the_online_network(algorithm, double, next_value):
    dqn = algorithm(*SPACES, hidden_sizes=[], double=double)
    for network, values in ((dqn.network, [9.0, 1.0]), (dqn.target, [2.0, 6.0])):
        for name, parameter in network.named_parameters():
            parameter.detach().copy_(tensor(values if name.endswith(("bias", "bias_mu")) else 0))
    metrics, _, priorities = dqn.update(BATCH._replace(weights=torch.ones(2)))
    assert metrics["target_mean"] == (1 + 0.5 * next_value + 3) / 2
    assert priorities.tolist() == [0.5 * next_value, 6]
    assert "priorities" not in metrics


def test_dueling_adds_the_value_to_centred_advantages():
    network = MLPQNetwork(1, 3, [], dueling=True)
    weights = [[[1.0, 2.0, 6.0]], [0.0, 0.0, 0.0], [[5.0]], [1.0]]
    for parameter, values in zip(network.parameters(), weights, strict=True):
        parameter.detach().copy_(tensor(values))
    # At 2 the advantages are 2, 4 and 12, with the mean 6, and the value is 11.
    assert network(tensor([[2.0]])).tolist() == [[7, 9, 17]]


def test_each_dueling_stream_has_the_last_hidden_layer_and_noise_of_its_own():
    network = MLPNoisyQNetwork(3, 2, [5, 7], dueling=True)
    shapes = [tuple(p.shape) for name, p in network.named_parameters() if "weight_mu" in name]
    assert shapes == [(3, 5), (5, 7), (7, 2), (5, 7), (7, 1)]
    streams = (network.trunk, network.action_stream, network.value_stream)
    used = [range(99)[part] for stream in streams for part in stream.noise_parts]
    assert [index for part in used for index in part] == list(range(sum(map(sum, shapes))))
    assert network.noise_size == sum(map(sum, shapes))


def test_categorical_dueling_centres_each_atom_and_acts_on_the_mean():
    sizes = {"observation_size": 1, "num_actions": 2, "hidden_sizes": []}
    network = CategoricalQNetwork(tensor([0.0, 10.0]), dueling=True, **sizes).eval()
    network.action_stream.layers[0].bias_mu.detach().copy_(tensor([5, 0, 5, 2 * math.log(3)]))
    network.value_stream.layers[0].bias_mu.detach().copy_(tensor([0, math.log(3)]))
    assert_close(network.logits(ROWS)[0], tensor([[0, 0], [0, math.log(9)]]))
    assert_close(network(ROWS)[0], tensor([5.0, 9.0]))
    assert network.act(ROWS).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([-2, 0, 2, 4], [0.1, 0.2, 0.3, 0.4]),  # on the atoms, where floor and ceiling are equal
        ([0, 1, 2, 3], [0, 0.1 + 0.1, 0.1 + 0.3 + 0.2, 0.2]),
        ([-9, -1.5, 3.5, 9], [0.1 + 0.15, 0.05, 0.075, 0.225 + 0.4]),
        ([0.5] * 4, [0, 0.75, 0.25, 0]),
    ],
)
def test_the_projection_by_hand(points, expected):
    projected = project(tensor([points]).float(), tensor([[0.1, 0.2, 0.3, 0.4]]), ATOMS)
    assert projected[0].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_the_projection_is_equation_7_of_the_paper(seed):
    rng = np.random.default_rng(seed)
    count, low, span = rng.integers(2, 60), rng.normal(0, 50), rng.uniform(1, 200)
    atoms, gap = np.linspace(low, low + span, count), span / (count - 1)
    points = rng.uniform(low - span / 2, low + 1.5 * span, (8, count))
    probabilities = rng.dirichlet(np.ones(count), 8)
    distances = np.abs(points.clip(low, low + span)[:, None] - atoms[:, None])
    expected = ((1 - distances / gap).clip(0, 1) * probabilities[:, None]).sum(2)
    assert_close(project(*map(tensor, (points, probabilities, atoms))), tensor(expected))


@pytest.mark.parametrize(
    ("next_actions", "target"),
    [(None, [0, 0.2, 0.6, 0.2]), (tensor([0, 0]), [0, 0.55, 0.4, 0.05])],
)
def test_the_categorical_loss(next_actions, target):
    # Row 0 moves the atoms to 0, 1, 2 and 3; action 1 has the higher mean. Row 1 ends at 3.
    next_logits = tensor([[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]]).log().expand(2, 2, 4) + 7
    taken = np.array([[1 / 8, 1 / 8, 1 / 2, 1 / 4], [1 / 4] * 4])
    logits = torch.zeros(2, 2, 4)
    logits[0, 1] = tensor(taken[0]).log()
    batch = BATCH._replace(weights=tensor([1.0, 0.5]))
    metrics = rainbow_loss(
        batch, logits.requires_grad_(), next_logits, ATOMS, next_actions=next_actions
    )
    losses = [-np.dot(target, np.log(taken[0])), math.log(4)]
    assert metrics["priorities"].tolist() == pytest.approx(losses)
    assert metrics["loss"].item() == pytest.approx((losses[0] + 0.5 * losses[1]) / 2)
    assert metrics["q_value_mean"].item() == pytest.approx((1.75 + 1) / 2)
    assert metrics["target_mean"].item() == pytest.approx((np.dot(target, ATOMS.tolist()) + 3) / 2)
    metrics["loss"].backward()
    assert logits.grad[0, 1].tolist() == pytest.approx((taken[0] - target) / 2, abs=1e-6)
    assert not logits.grad[0, 0].any()


def test_rainbow_has_every_extension_on():
    settings = Rainbow(*SPACES).settings
    assert (settings.double, settings.dueling, settings.n_step) == (True, True, 3)
    assert settings.prioritization() == (0.5, 0.4)


def test_an_empty_range_of_returns_is_refused():
    with pytest.raises(InputError, match=r"algo.v_min=20.0 must be below algo.v_max=10.0"):
        Rainbow(*SPACES, v_min=20)
