"""Action distributions against torch.distributions."""

import pytest
import torch
from torch import distributions, nn
from torch.testing import assert_close

from rl_runner.core.randomness import Stream
from rl_runner.models.actors import SquashedGaussianActor
from rl_runner.models.distributions import Categorical, Gaussian, MultiCategorical


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("scale", [1, 200])
def test_categorical(scale):
    logits, actions = scale * torch.randn(20, 5), torch.randint(5, (20,))
    reference = distributions.Categorical(logits=logits)
    expected = reference.log_prob(actions), reference.entropy()
    assert_close(Categorical(5).score(logits, actions), expected, rtol=1e-5, atol=1e-4)


def test_multi_categorical():
    logits = torch.randn(20, 5)
    parts = [distributions.Categorical(logits=part) for part in logits.split([2, 3], dim=1)]
    first, second = (part.sample() for part in parts)
    log_probs, entropy = MultiCategorical([2, 3]).score(logits, torch.stack([first, second], 1))
    assert_close(log_probs, parts[0].log_prob(first) + parts[1].log_prob(second))
    assert_close(entropy, parts[0].entropy() + parts[1].entropy())


@pytest.mark.parametrize(
    ("distribution", "parts"),
    [
        (Categorical(3), [[0.1, 0.6, 0.3]]),
        (MultiCategorical([2, 3]), [[0.8, 0.2], [0.1, 0.6, 0.3]]),
    ],
)
def test_samples_follow_the_probabilities_and_no_noise_gives_the_mode(distribution, parts):
    logits = torch.cat([torch.tensor(part) for part in parts]).log().expand(10_000, -1)
    noise = distribution.draw_noise(Stream(0, "test"), 10_000)
    samples = distribution.choose(logits, noise).reshape(10_000, -1)
    modes = distribution.choose(logits[:1], None).flatten()
    for part, column, mode in zip(parts, samples.T, modes, strict=True):
        assert (column.bincount() / 10_000).tolist() == pytest.approx(part, abs=0.015)
        assert part[mode] == max(part)


def test_gaussian():
    gaussian, std = Gaussian(3, 0.0), torch.tensor([0.5, 1.0, 3.0])
    gaussian.log_std.detach().copy_(std.log())
    means, noise = torch.randn(2, 20, 3)
    actions = gaussian.choose(means, noise)
    assert_close(actions, means + std * noise)
    assert_close(gaussian.choose(means, None), means)
    reference = distributions.Independent(distributions.Normal(means, std), 1)
    assert_close(gaussian.score(means, actions), (reference.log_prob(actions), reference.entropy()))


def test_squashed_gaussian():
    actor = SquashedGaussianActor(nn.Identity(), 2)
    means, log_stds, noise = 0.5 * torch.randn(3, 20, 2)
    outputs = torch.cat([means, log_stds], dim=1)
    reference = distributions.TransformedDistribution(
        distributions.Normal(means, log_stds.exp()), distributions.TanhTransform()
    )
    actions, log_probs = actor.sample(outputs, noise)
    assert_close(actions, (means + log_stds.exp() * noise).tanh())
    assert_close(log_probs, reference.log_prob(actions).sum(1), rtol=0, atol=1e-4)
    assert_close(actor.act(outputs, noise), actions)
    assert_close(actor.act(outputs), means.tanh())


def test_squashed_gaussian_clamps_its_log_std():
    actor, noise = SquashedGaussianActor(nn.Identity(), 2), torch.full((1, 2), 0.1)
    extreme, limits = torch.tensor([[0.0, 0, -500, 500]]), torch.tensor([[0.0, 0, -20, 2]])
    assert_close(actor.sample(extreme, noise), actor.sample(limits, noise))
