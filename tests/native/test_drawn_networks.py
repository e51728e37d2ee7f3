"""Drawn networks, with drawn changes at drawn steps: `auto` ends with eager's weights."""

import random
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.checkpoint import checkpoint

from rl_runner import Callback, TrainConfig, algorithms
from rl_runner.algorithms.optimizers import Adam
from rl_runner.api.agent import Agent
from rl_runner.experiment import compilation
from rl_runner.models import MLPQNetwork
from tests.quick import named

WIDTH, STEPS = 6, 40


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers, self.gain = function, nn.ModuleList(layers), 1.0

    def forward(self, rows):
        return self.gain * self.function(rows, *self.layers)


class Cached(nn.Module):
    table = None

    def forward(self, rows):
        if self.table is None:
            self.table = torch.linspace(0.5, 1.5, WIDTH)
        return rows * self.table


class Counted(nn.Module):
    calls = 0

    def forward(self, rows):
        self.calls += 1
        return rows * (1 + 1 / self.calls)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, rows):
        return rows.clone()

    @staticmethod
    def backward(context, gradient):
        return -0.5 * gradient


def as_image(rows):
    return rows.view(-1, 1, 2, 3)


def as_sequence(rows):
    return rows.view(-1, 2, 3)


def linear():
    return nn.Linear(WIDTH, WIDTH)


FUNCTIONS = [
    *(torch.sin, torch.cos, torch.tanh, torch.sigmoid, torch.erf, torch.atan, torch.asinh),
    *(torch.abs, torch.neg, functional.softsign, functional.logsigmoid, functional.tanhshrink),
    *(functional.normalize, Reversed.apply),
    lambda x: x.softmax(1),
    lambda x: x.log_softmax(1),
    lambda x: x.cumsum(1),
    lambda x: x.sigmoid().cumprod(1),
    lambda x: x.sort(1).values,
    lambda x: x.topk(3).values.repeat(1, 2),
    lambda x: x.roll(2, 1).flip(1),
    lambda x: x - x.logsumexp(1, keepdim=True),
    lambda x: x - x.amax(1, keepdim=True),
    lambda x: x / (x.std(1, keepdim=True) + 1),
    lambda x: x.square().add(1).rsqrt(),
    lambda x: x.abs().add(1).pow(0.7).log1p(),
    lambda x: x.clamp(-0.5, 0.5),
    lambda x: torch.where(x > 0, x, 0.1 * x),
    lambda x: x.masked_fill(x > 1, 0),
    lambda x: x[:, [5, 0, 0, 1, 2, 3]],
    lambda x: functional.pad(x[:, 1:], (1, 0)),
    lambda x: torch.cat(x.chunk(2, 1)[::-1], 1),
    lambda x: torch.einsum("bi,bj->bij", x, x.tanh()).tril().mean(2),
    lambda x: x.double().exp().clamp(max=3).float(),
    lambda x: torch.fft.irfft(torch.fft.rfft(x) * 0.5),
    lambda x: x + 0.1 * torch.randn_like(x),
    lambda x: x + (x.tanh() - x).detach(),
    lambda x: x.clone().mul_(0.5).add_(x.flip(1)),
    lambda x: functional.scaled_dot_product_attention(*[as_sequence(x)] * 3).flatten(1),
    lambda x: functional.interpolate(functional.avg_pool1d(x[:, None], 2), WIDTH)[:, 0],
    lambda x: functional.max_pool2d(as_image(x), 3, 1, 1).flatten(1),
]
LAYERS = [
    *(nn.ReLU, nn.GELU, nn.Mish, nn.SiLU, nn.ELU, nn.SELU, nn.CELU, nn.Softplus, nn.PReLU),
    *(nn.LeakyReLU, nn.RReLU, nn.Hardtanh, nn.Hardswish, nn.Dropout, nn.AlphaDropout),
    *(linear, Cached),
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.RMSNorm(WIDTH),
    lambda: nn.GroupNorm(2, WIDTH),
    lambda: nn.BatchNorm1d(WIDTH).eval(),
    lambda: nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GLU()),
    lambda: nn.utils.parametrizations.weight_norm(linear()),
    lambda: nn.utils.parametrizations.spectral_norm(linear()),
    lambda: Function(lambda x, f: f(x) if len(x) > 1 else x, nn.BatchNorm1d(WIDTH)),
    lambda: Function(lambda x, f: x + f(f(x).tanh()), linear()),
    lambda: Function(lambda x, f: f(x, x.sin()), nn.Bilinear(WIDTH, WIDTH, WIDTH)),
    lambda: Function(lambda x, f: x + f(torch.arange(len(x)) % 3), nn.Embedding(3, WIDTH)),
    lambda: Function(lambda x, f: f(x[:, None])[:, 0], nn.Conv1d(1, 1, 3, padding=1)),
    lambda: Function(lambda x, f: f(as_image(x)).flatten(1), nn.Conv2d(1, 1, 3, padding=1)),
    lambda: Function(lambda x, f: f(as_sequence(x))[0].flatten(1), nn.LSTM(3, 3, batch_first=True)),
    lambda: Function(lambda x, f: f(as_sequence(x))[0].flatten(1), nn.GRU(3, 3, batch_first=True)),
    lambda: Function(lambda x, f: f(x, x.tanh()), nn.GRUCell(WIDTH, WIDTH)),
    lambda: Function(
        lambda x, f: f(as_sequence(x)).flatten(1),
        nn.TransformerEncoderLayer(3, 1, 4, batch_first=True),
    ),
    *(lambda function=function: Function(function) for function in FUNCTIONS),
]
UNTRACEABLE = [
    Counted,
    lambda: Function(lambda x: torch.complex(x, x.cos()).conj().imag),
    lambda: Function(lambda x: x * random.uniform(0.5, 1)),
    lambda: Function(lambda x: x / (1 + x.abs().max().item())),
    lambda: Function(lambda x: x + x[x > 0].sum() / 50),
    lambda: Function(
        lambda x: checkpoint(lambda y: functional.dropout(y).tanh(), x, use_reentrant=False)
    ),
]


def rescale(algorithm):
    parameters = list(algorithm.network.parameters())
    vector_to_parameters(0.9 * parameters_to_vector(parameters).detach(), parameters)


def assign(algorithm):
    state = {name: 0.9 * t if t.ndim else t for name, t in algorithm.network.state_dict().items()}
    algorithm.network.load_state_dict(state, assign=True)


def replace_first_layer(algorithm):
    algorithm.network.encoder[0] = nn.Linear(2, WIDTH)


def start_drifting(algorithm):
    algorithm.drift = 0.9


CHANGES = [
    *(rescale, assign, replace_first_layer, start_drifting),
    lambda a: setattr(a, "weight", -a.weight),
    lambda a: setattr(a, "weight", a.scalar(0.7)),
    lambda a: a.terms.append(torch.sin),
    lambda a: setattr(a, "optimizer", Adam(a.network, 2e-2, 1.0, a.adam_eps)),
    lambda a: setattr(a.optimizer, "learning_rate", a.scalar(3e-2)),
    lambda a: setattr(a.optimizer, "max_grad_norm", 0.05),
    lambda a: a.learning_rate.mul_(2),
    lambda a: setattr(a.network.encoder[-1], "gain", -0.5),
    lambda a: a.network.encoder[0].requires_grad_(False),
    lambda a: a.network.encoder[0].register_forward_hook(lambda layer, given, rows: 0.5 * rows),
    lambda a: a.network.eval(),
    lambda a: a.network.share_memory(),
]


def algorithm_with(layers):
    class Drawn(algorithms.DQN):
        adam_eps = 1e-2  # with the usual one, a gradient that is only rounding takes whole steps

        def build_network(self):
            self.weight, self.drift, self.terms = 0.3, 1.0, [torch.square]
            middle = [make() for make in layers]
            encoder = nn.Sequential(nn.Linear(2, WIDTH), *middle, Function(torch.tanh))
            return MLPQNetwork(WIDTH, 3, [], encoder=encoder)

        def advance(self, env_steps, progress):
            super().advance(env_steps, progress)
            if self.drift != 1:
                self.weight = self.weight * self.drift

        def compute_loss(self, batch, noise):
            metrics, values = super().compute_loss(batch, noise), self.network(batch.observations)
            penalty = sum(term(values).mean() for term in self.terms)
            return metrics | {"loss": metrics["loss"] + self.weight * penalty}

    return Drawn


def final_state(choice, changes):
    """The weights, and the steps at which it was native."""
    native_at = []

    class Meddler(Callback):
        def on_collect_end(self, progress, result):
            if agent.algorithm.backend is not None:
                native_at.append(progress.global_step)
            changes.get(progress.global_step, id)(agent.algorithm)

    settings = {"batch_size": 8, "learning_starts": 8, "train_frequency": 1, "learning_rate": 1e-2}
    settings |= {"epsilon_end": 1.0, "target_update_interval": 1000}  # so no tie changes the data
    fields = {"total_timesteps": STEPS, "eval_interval": 0, "eval_episodes": 1, "compile": choice}
    fields["preset"] = "paper"
    agent = Agent(
        TrainConfig(algo="mine", env_id="tests.resume.envs:Walk", algo_kwargs=settings, **fields)
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agent.learn([Meddler()])
    print(choice, *(each.message for each in caught), sep="\n")
    return agent.algorithm.network.state_dict(), native_at


@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("seed", named(range(500), quick=[7]))
def test_auto_ends_with_eagers_weights(seed, register, monkeypatch):
    monkeypatch.setattr(compilation, "_COMPILING_COSTS", 0)
    draw = random.Random(seed)
    layers = draw.choices(LAYERS + UNTRACEABLE, k=draw.randint(1, 3))
    register(algorithm_with(layers))
    changes = {draw.randrange(9, STEPS): draw.choice(CHANGES) for _ in range(draw.randint(0, 2))}
    (eager, _), (auto, native_at) = (final_state(choice, changes) for choice in (False, "auto"))
    torch.testing.assert_close(auto, eager, rtol=1e-3, atol=2e-4)
    if any(layer in UNTRACEABLE for layer in layers):
        assert STEPS not in native_at
    else:  # only a weight that changes at every step may end it
        drifts = [step for step, change in changes.items() if change is start_drifting]
        assert min(drifts, default=STEPS) in native_at


def drawn_convolutions(draw):
    """Makers of layers that take the features as an image, and give as many back."""

    def block(inputs, outputs, size, stride, padding, norm, activation, pooling):
        layers = [nn.Conv2d(inputs, outputs, size, stride, padding), norm(outputs), activation()]
        return nn.Sequential(*layers, pooling())

    norms = [nn.Identity, nn.Identity, partial(nn.GroupNorm, 1), nn.BatchNorm2d]
    poolings = [nn.Identity, partial(nn.MaxPool2d, 3, 1, 1), partial(nn.AvgPool2d, 3, 2, 1)]
    choices = [[1, 2, 3], [1, 2], [1, 2], norms, [nn.ReLU, nn.SiLU, nn.Tanh], poolings]
    channels = [3, *draw.choices([2, 5, 16, 32], k=draw.randint(1, 3))]
    blocks = [partial(block, *pair, *map(draw.choice, choices)) for pair in pairwise(channels)]
    first = [partial(nn.Linear, WIDTH, 3 * 9 * 8), partial(nn.Unflatten, 1, (3, 9, 8))]
    last = [partial(nn.AdaptiveAvgPool2d, 1), nn.Flatten, partial(nn.Linear, channels[-1], WIDTH)]
    return [*first, *blocks, *last]


@pytest.mark.slow
@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("seed", range(20))
def test_convolutions_stay_native_and_end_with_eagers_weights(seed, register):
    register(algorithm_with(drawn_convolutions(random.Random(seed))))
    (eager, _), (native, native_at) = (final_state(choice, {}) for choice in (False, True))
    torch.testing.assert_close(native, eager, rtol=1e-3, atol=2e-4)
    assert STEPS in native_at
    assert not any("back to torch" in log.read_text() for log in Path().rglob("run.log"))
