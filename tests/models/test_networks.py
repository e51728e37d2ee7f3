"""Dense, stacked, noisy and target networks."""

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

from rl_runner.models import CriticEnsemble, MLPNoisyQNetwork, MLPQNetwork, NoisyLinear
from rl_runner.models.critics import StackedCritics
from rl_runner.models.layers.mlp import MLP


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "activation"),
    [("relu", nn.ReLU()), ("tanh", nn.Tanh()), ("elu", nn.ELU()), ("silu", nn.SiLU())],
)
def test_mlp_values_and_gradients(name, activation):
    mlp, inputs = MLP([3, 5, 2], name), torch.randn(7, 3)
    w1, b1, w2, b2 = parameters = list(mlp.parameters())
    outputs, expected = mlp(inputs), activation(inputs @ w1 + b1) @ w2 + b2
    assert_close(outputs, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), parameters) for y in (outputs, expected)))


def test_orthogonal_initialisation_has_its_gains():
    mlp = MLP([3, 8, 2])
    mlp.initialize_orthogonally(last_gain=0.1)
    w1, b1, w2, b2 = mlp.parameters()
    assert_close(w1 @ w1.T, 2 * torch.eye(3))
    assert_close(w2.T @ w2, 0.01 * torch.eye(2))
    assert not torch.cat([b1, b2]).any()


def test_stacked_critics_are_separate_networks():
    critics, inputs = StackedCritics(MLP([5, 8, 1], "relu", 3)), torch.randn(7, 5)
    w1, b1, w2, b2 = critics.parameters()
    values = critics(inputs[:, :3], inputs[:, 3:])
    for i in range(3):
        expected = ((inputs @ w1[i] + b1[i]).relu() @ w2[i] + b2[i]).flatten()
        assert_close(values[i], expected)
        assert_close(critics(inputs[:, :3], inputs[:, 3:], i), expected)
    assert len(set(values[:, 0].tolist())) == 3


def test_a_target_moves_by_tau_and_copies_buffers():
    ensemble = CriticEnsemble(nn.BatchNorm1d(1))  # weight 1, running mean 0
    ensemble.network.weight.detach().fill_(5.0)
    ensemble.network.running_mean.fill_(7.0)
    ensemble.update_target(0.25)
    assert ensemble.target.weight.item() == 0.75 * 1 + 0.25 * 5
    assert ensemble.target.running_mean.item() == 7
    assert ensemble.network.weight.item() == 5
    assert not ensemble.target.weight.requires_grad


def test_noisy_linear_by_hand():
    layer = NoisyLinear(2, 2)
    layer.load_state_dict(
        {
            "weight_mu": tensor([[1.0, 2.0], [3.0, 4.0]]),
            "weight_sigma": tensor([[0.5, 1.0], [1.0, 0.5]]),
            "bias_mu": tensor([1.0, -1.0]),
            "bias_sigma": tensor([0.1, 0.2]),
        }
    )
    inputs = tensor([[1.0, 2.0]])
    # f(4, -1) = (2, -1) for the inputs and f(9, -0.25) = (3, -0.5) for the outputs.
    # W = mu + sigma * [[6, -1], [-3, 0.5]] = [[4, 1], [0, 4.25]]; b = (1.3, -1.1).
    assert_close(layer(inputs, tensor([4.0, -1.0, 9.0, -0.25])), tensor([[5.3, 8.4]]))
    assert_close(layer.eval()(inputs), tensor([[8.0, 9.0]]))


def test_noisy_linear_initialisation():
    layer = NoisyLinear(100, 200, sigma_init=0.4)
    for mu, sigma in ((layer.weight_mu, layer.weight_sigma), (layer.bias_mu, layer.bias_sigma)):
        assert (mu.min().item(), mu.max().item()) == pytest.approx((-0.1, 0.1), abs=0.005)
        assert_close(sigma, torch.full_like(sigma, 0.4 / 10))


def test_a_noisy_network_draws_anew_in_training_mode_only():
    network, rows = MLPNoisyQNetwork(3, 4), torch.ones(2, 3)
    first = network(rows)
    assert_close(first[0], first[1])  # a batch shares one draw
    assert not torch.allclose(first, network(rows))
    first.sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    network.eval()
    assert torch.equal(network(rows), network(rows))


@pytest.mark.parametrize("kind", [MLPQNetwork, MLPNoisyQNetwork])
def test_q_networks_act_greedily(kind):
    network, rows = kind(3, 4).eval(), 5 * torch.randn(50, 3)
    values = network(rows)
    assert values.shape == (50, 4)
    assert torch.equal(values[range(50), network.act(rows)], values.amax(1))
