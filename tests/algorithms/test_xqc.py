"""XQC against an implementation in plain torch, and with the product's other parts."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn

from rl_runner import TrainConfig, load, train
from rl_runner.algorithms import XQC, ReplayBatch
from rl_runner.api.agent import Agent
from rl_runner.native.emit.cpp import Code
from rl_runner.native.runtime import backends
from tests.algorithms.demanding_runs import onnx_of, require_exact_resumes
from tests.training.watching import series

OBSERVED, ACTED, ROWS, ATOMS, WIDTHS = 3, 2, 24, 11, [7, 6]
RATE, TAU, FIRST_ALPHA, DELAY = 0.01, 0.2, 0.5, 2
SUPPORT = torch.linspace(-5, 5, ATOMS)
BOTH_NORMS = ["batch", "rms"]


class PlainNorm(nn.Module):
    """Batch norm keeps the batch's own variance, with no correction, as Flax's does."""

    def __init__(self, size, kind):
        super().__init__()
        self.kind = kind
        self.weight, self.bias = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        if kind == "batch":
            self.register_buffer("running_mean", torch.zeros(size))
            self.register_buffer("running_variance", torch.ones(size))

    def forward(self, x):
        if self.kind == "rms":
            return x / (x.pow(2).mean(1, keepdim=True) + 1e-6).sqrt() * self.weight + self.bias
        mean, variance = self.running_mean, self.running_variance
        if self.training:
            self.running_mean = 0.99 * mean + 0.01 * x.detach().mean(0)
            self.running_variance = 0.99 * variance + 0.01 * x.detach().var(0, unbiased=False)
            mean = variance = None
        return nn.functional.batch_norm(
            x, mean, variance, self.weight, self.bias, self.training, eps=1e-3
        )


class PlainNetwork(nn.Sequential):
    def __init__(self, inputs, outputs, kind):
        layers = [PlainNorm(inputs, kind)] if kind == "batch" else []
        for before, width in zip([inputs, *WIDTHS], WIDTHS, strict=False):
            layers += [nn.Linear(before, width, kind == "rms"), PlainNorm(width, kind), nn.ReLU()]
        super().__init__(*layers, nn.Linear(WIDTHS[-1], outputs))
        self.kind = kind

    @torch.no_grad()
    def rescale(self):
        """Under RMS norm a bias is the weight of a constant input, and the last layer is free."""
        linear = [layer for layer in self if isinstance(layer, nn.Linear)]
        for layer in linear if self.kind == "batch" else linear[:-1]:
            for unit in range(layer.out_features):
                incoming = [layer.weight[unit]]
                if self.kind == "rms":
                    incoming.append(layer.bias[unit, None])
                length = torch.cat(incoming).norm()
                for weights in incoming:
                    weights /= length

    def paired_with(self, mlp, member=None):
        """Each of its tensors, beside the same one of XQC's network."""
        modules = [mlp.input_norm] if self.kind == "batch" else []
        modules += [part for pair in zip(mlp.layers, mlp.norms, strict=True) for part in pair]
        own = [layer for layer in self if not isinstance(layer, nn.ReLU)]
        for layer, module in zip(own, [*modules, mlp.last], strict=True):
            theirs = {key.rpartition(".")[2]: part for key, part in module.state_dict().items()}
            assert theirs.keys() == layer.state_dict().keys()
            for name, tensor in layer.state_dict().items():
                other = theirs[name] if member is None else theirs[name][member]
                yield tensor, other.T if tensor.ndim == 2 else other.flatten()


class PlainXQC:
    def __init__(self, kind):
        self.kind, self.updates = kind, 0
        self.actor = PlainNetwork(OBSERVED, 2 * ACTED, kind)
        self.critics = nn.ModuleList(PlainNetwork(OBSERVED + ACTED, ATOMS, kind) for _ in range(2))
        self.targets = deepcopy(self.critics)
        self.log_alpha = torch.tensor(FIRST_ALPHA).log().requires_grad_()
        groups = self.actor.parameters(), self.critics.parameters(), [self.log_alpha]
        self.for_actor, self.for_critics, self.for_alpha = (
            torch.optim.Adam(group, RATE) for group in groups
        )

    def paired_with(self, xqc):
        yield from self.actor.paired_with(xqc.actor.network)
        for member in range(2):
            yield from self.critics[member].paired_with(xqc.critic.network.mlp, member)
            yield from self.targets[member].paired_with(xqc.critic.target.mlp, member)
        yield self.log_alpha.detach(), xqc.log_alpha.detach()

    def sample(self, observations, noise):
        mean, log_std = self.actor(observations).split(ACTED, dim=1)
        gaussian = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
        drawn = mean + gaussian.stddev * noise
        log_probs = gaussian.log_prob(drawn) - (1 - drawn.tanh() ** 2 + 1e-6).log()
        return drawn.tanh(), log_probs.sum(1)

    def update(self, batch, noise, next_noise):
        self.updates += 1
        alpha = self.log_alpha.exp().item()
        losses = {"critic_loss": self.critic_loss(batch, next_noise, alpha)}
        descend(self.for_critics, losses["critic_loss"], self.critics)
        if self.updates % DELAY == 0:
            self.actor.train()
            self.critics.eval()
            actions, log_probs = self.sample(batch.observations, noise)
            pairs = torch.cat([batch.observations, actions], dim=1)
            values = torch.minimum(*(critic(pairs).softmax(1) @ SUPPORT for critic in self.critics))
            losses["actor_loss"] = (alpha * log_probs - values).mean()
            descend(self.for_actor, losses["actor_loss"], [self.actor])
            descend(self.for_alpha, -self.log_alpha * (log_probs.mean().item() - ACTED / 2), [])
        with torch.no_grad():
            pairs = zip(self.targets.parameters(), self.critics.parameters(), strict=True)
            for trailing, leading in pairs:
                trailing.copy_((1 - TAU) * trailing + TAU * leading)
            # Nothing reads a target's running statistics, which are kept as the critic's.
            for trailing, leading in zip(
                self.targets.buffers(), self.critics.buffers(), strict=True
            ):
                trailing.copy_(leading)
        return losses

    def critic_loss(self, batch, noise, alpha):
        self.actor.eval()
        self.critics.train()
        with torch.no_grad():
            next_actions, log_probs = self.sample(batch.next_observations, noise)
            now = torch.cat([batch.observations, batch.actions], dim=1)
            both = torch.cat([now, torch.cat([batch.next_observations, next_actions], dim=1)])
            following = [target(both)[ROWS:].softmax(1) for target in self.targets]
        wanted = torch.zeros(ROWS, ATOMS)
        for row in range(ROWS):
            masses = min((each[row] for each in following), key=lambda masses: masses @ SUPPORT)
            for atom, mass in zip(SUPPORT, masses, strict=True):
                point = batch.rewards[row] + batch.discounts[row] * (atom - alpha * log_probs[row])
                # The atoms lie 1 apart, so each gets 1 less its distance from the point.
                wanted[row] += mass * (1 - (SUPPORT - point.clamp(-5, 5)).abs()).relu()
        return sum(nn.functional.cross_entropy(each(both)[:ROWS], wanted) for each in self.critics)


def descend(optimizer, loss, networks):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    for network in networks:
        network.rescale()


def drawn_batch():
    """Some steps terminate, and some returns lie beyond either end of the atoms."""
    before, after = torch.randn(ROWS, OBSERVED), 0.5 + 1.5 * torch.randn(ROWS, OBSERVED)
    rewards = torch.cat([torch.tensor([9.0, -9, 2]), torch.randn(ROWS - 3)])
    discounts = 0.9 * (torch.arange(ROWS) % 4 != 2)
    return ReplayBatch(before, 2 * torch.rand(ROWS, ACTED) - 1, rewards, after, discounts)


@pytest.mark.parametrize("norm", BOTH_NORMS)
def test_whole_updates_are_those_of_an_independent_implementation(norm):
    torch.manual_seed(0)
    spaces = Box(-9, 9, (OBSERVED,)), Box(-1, 1, (ACTED,))
    sizes = {"hidden_sizes": WIDTHS, "critic_hidden_sizes": WIDTHS, "n_atoms": ATOMS}
    rates = {"learning_rate": RATE, "tau": TAU, "alpha_init": FIRST_ALPHA, "policy_delay": DELAY}
    xqc, plain = XQC(*spaces, norm=norm, **sizes, **rates), PlainXQC(norm)
    # A bias before a batch norm has only rounding for a gradient, which Adam would magnify.
    for optimizer in (xqc.actor_optimizer, xqc.critic_optimizer):
        optimizer.eps = 1e-4
    for optimizer in (plain.for_actor, plain.for_critics):
        optimizer.param_groups[0]["eps"] = 1e-4
    for own, theirs in plain.paired_with(xqc):
        own.copy_(theirs)
    for network in (plain.actor, *plain.critics):  # which must change nothing
        network.rescale()
    first = [own.clone() for own, _ in plain.paired_with(xqc)]
    torch.testing.assert_close(first, [theirs for _, theirs in plain.paired_with(xqc)])

    for update in range(1, 5):
        batch, stream = drawn_batch(), deepcopy(xqc.update_noise)
        noise = stream.normal(ROWS, ACTED) if update % DELAY == 0 else None
        expected = plain.update(batch, noise, stream.normal(ROWS, ACTED))
        metrics = xqc.update(batch).metrics
        found = {name: metrics[name] for name in metrics.keys() & {"critic_loss", "actor_loss"}}
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
        for own, theirs in plain.paired_with(xqc):
            torch.testing.assert_close(theirs, own, rtol=1e-4, atol=RATE / 200)
    moved = zip(first, plain.paired_with(xqc), strict=True)
    assert np.mean([(own - then).abs().max() > RATE / 10 for then, (own, _) in moved]) > 0.8

    with xqc.policy.frozen():
        greedy = plain.actor.eval()(batch.observations)[:, :ACTED].tanh()
        torch.testing.assert_close(xqc.policy(batch.observations), greedy, rtol=0, atol=1e-3)


def test_preset_paper_has_the_papers_settings(cli):
    papers = {
        "norm": "batch",
        "hidden_sizes": [256] * 4,
        "critic_hidden_sizes": [512] * 4,
        "activation": "relu",
        "n_critics": 2,
        "n_atoms": 101,
        "v_max": 5,
        "normalize_observations": False,
        "normalize_rewards": True,
        "robust_scaling": False,
        "learning_rate": 3e-4,
        "learning_rate_schedule": "linear",
        "final_rate_share": 0.1,
        "tau": 0.005,
        "policy_delay": 3,
        "batch_size": 256,
        "train_frequency": 1,
        "gradient_steps": 2,
        "n_step": 1,
        "alpha": "auto",
        "alpha_init": 0.01,
        "entropy_per_action": -0.5,
    }
    resolved = cli.resolve("algo=xqc env=pendulum preset=paper")["algo"]
    assert {name: resolved[name] for name in papers} == papers


def small_config(settings=(), **fields):
    sizes = {"hidden_sizes": [8], "critic_hidden_sizes": [8, 8], "n_atoms": 11, "batch_size": 8}
    budget = {"learning_starts": 20, "train_frequency": 4}
    fields = {"total_timesteps": 120, "eval_interval": 0, "eval_episodes": 1, **fields}
    settings = sizes | budget | dict(settings)
    return TrainConfig(
        algo="xqc", env_id="Pendulum-v1", algo_kwargs=settings, eval_max_steps=9, **fields
    )


@pytest.mark.parametrize(
    ("settings", "last_rate"),
    [({}, 3e-5), ({"final_rate_share": 0}, 0), ({"learning_rate_schedule": "constant"}, 3e-4)],
)
def test_every_optimisers_rate_falls_in_a_line_to_its_final_share(settings, last_rate):
    xqc = XQC(Box(-1, 1, (1,)), Box(-1, 1, (1,)), critic_hidden_sizes=[4], **settings)
    optimizers = xqc.actor_optimizer, xqc.critic_optimizer, xqc.alpha_optimizer
    for progress in (0, 0.25, 1):
        xqc.advance(int(1000 * progress), progress)
        expected = 3e-4 + (last_rate - 3e-4) * progress
        assert [each.learning_rate.item() for each in optimizers] == pytest.approx([expected] * 3)


@pytest.mark.usefixtures("workdir")
def test_a_run_logs_that_rate_and_makes_two_updates_a_round(run_files):
    config = small_config(preset="paper", total_timesteps=40, log_interval=20, compile=False)
    rows = run_files((agent := Agent(config)).learn().run_dir).rows()
    rates = {step: 3e-4 * (1 - 0.9 * (step - 1) / 40) for step in (20, 40)}
    assert dict(series(rows, "learning_rate")) == pytest.approx(rates)
    assert agent.algorithm.gradient_steps == 10


@pytest.mark.usefixtures("workdir")
@pytest.mark.slow
@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("norm", BOTH_NORMS)
def test_it_resumes_exactly_and_natively_leaves_nothing_to_torch(norm, compile, monkeypatch):
    codes = []
    monkeypatch.setattr(backends, "Code", lambda graph: codes.append(Code(graph)) or codes[-1])
    preset = "paper" if norm == "batch" else None
    agent = require_exact_resumes(small_config({"norm": norm}, preset=preset, compile=compile))
    assert agent.algorithm.gradient_steps >= 25
    assert (agent.config.compile, len(codes) >= 4) == (compile, compile)
    assert [name for code in codes for name in code.left_to_torch] == []


@pytest.mark.slow
@pytest.mark.parametrize("norm", BOTH_NORMS)
def test_an_export_gives_the_trained_actions_a_row_at_a_time(norm, workdir):
    agent = load(train(small_config({"norm": norm}, compile=False)).run_dir)
    exported = onnx_of(agent, workdir)
    observations = np.random.default_rng(0).uniform(-1, 1, (9, 3)).astype(np.float32)
    actions = [exported(observation=row)["action"] for row in observations]
    np.testing.assert_allclose(actions, agent.predict(observations), atol=1e-5)
    assert np.std(actions) > 1e-3


@pytest.mark.parametrize(
    "words",
    [
        "algo.layer_norm=true",
        "algo.critic_dropout=0.1",
        "algo.critic_arch=a:B",
        "algo.loss=mse",
        "algo.norm=layer",
        "algo.batch_size=1",
        "algo.n_atoms=1",
        "algo.v_max=0",
        "algo.final_rate_share=0.5 algo.learning_rate_schedule=constant",
        "algo.alpha_init=0.1 algo.alpha=0.2 algo.v_max=1600",
    ],
)
def test_a_setting_that_cannot_apply_is_refused_by_name(cli, words):
    assert words.partition("=")[0] in cli.refusal(f"algo=xqc env.id=Pendulum-v1 {words}")


def test_discrete_actions_are_refused(cli):
    assert "Discrete(2)" in cli.refusal("algo=xqc env=cartpole")
