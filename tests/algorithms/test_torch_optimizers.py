"""`build_optimizer`, with the optimisers of torch.optim."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn, optim

from rl_runner import InputError, train
from rl_runner.algorithms import A2C, DQN, PPO, SAC, TD3, XQC, ReplayBatch
from rl_runner.algorithms.torch_optimizers import Foreign, Translated, adapted
from rl_runner.models import MLP
from rl_runner.models.layers.normalized import UnitDense
from tests.algorithms.demanding_runs import require_exact_resumes
from tests.algorithms.method_runs import config
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until

pytestmark = pytest.mark.usefixtures("workdir")

RULES = {
    "adam": optim.Adam,
    "adam, coupled decay": partial(optim.Adam, betas=(0.5, 0.9), eps=1e-3, weight_decay=0.3),
    "amsgrad": partial(optim.Adam, betas=(0.0, 0.6), amsgrad=True, maximize=True),
    "adamw": partial(optim.AdamW, weight_decay=0.3),
    "radam": optim.RAdam,
    "radam, decoupled": partial(
        optim.RAdam, betas=(0.8, 0.9), weight_decay=0.3, decoupled_weight_decay=True
    ),
    "radam, never rectified": partial(optim.RAdam, betas=(0.8, 0.5)),
    "rmsprop": optim.RMSprop,
    "rmsprop, centred": partial(optim.RMSprop, alpha=0.9, momentum=0.5, centered=True),
    "sgd": partial(optim.SGD, weight_decay=0.1),
    "sgd, dampened": partial(optim.SGD, momentum=0.9, dampening=0.3),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
    "adagrad": optim.Adagrad,
}
CONTINUOUS = {"is_continuous": True}


def grouped(rule, network):
    first, last = network.layers
    return rule([{"params": last.parameters(), "lr": 0.03}, {"params": first.parameters()}], 0.01)


def using(base, make):
    return type("Mine", (base,), {"build_optimizer": lambda self, network: make(self, network)})


@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize("name", RULES)
def test_steps_match_torchs_own_while_the_rate_falls(name, limit):
    torch.manual_seed(0)
    network, rate = MLP([3, 5, 2], "tanh"), torch.tensor(2.0)
    twin = deepcopy(network)
    ours, theirs = (
        adapted(grouped(RULES[name], network), network, rate, 2.0, limit),
        grouped(RULES[name], twin),
    )
    assert type(ours) is (Foreign if name == "adagrad" else Translated)
    scheduler = optim.lr_scheduler.LambdaLR(theirs, lambda step: 1 / (step + 1))
    for step in range(14):
        rate.fill_(2 / (step + 1))
        inputs, scale = torch.randn(8, 3), (10.0, 0.01)[step % 2]
        ours.minimize(scale * network(inputs).square().mean())
        theirs.zero_grad()
        (scale * twin(inputs).square().mean()).backward()
        norm = nn.utils.clip_grad_norm_(twin.parameters(), limit or torch.inf)
        assert list(ours.rates().values()) == pytest.approx(scheduler.get_last_lr())
        theirs.step()
        scheduler.step()
        torch.testing.assert_close(ours.gradient_norm, norm, rtol=1e-4, atol=0)
        torch.testing.assert_close(network.state_dict(), twin.state_dict(), rtol=0, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "name"),
    [(A2C, name) for name in RULES if name != "adagrad"]
    + [(base, "adamw") for base in (PPO, SAC, TD3, XQC)],
)
def test_a_run_is_native_and_resumes_exactly(register, base, name):
    register(kind := using(base, lambda self, network: RULES[name](network.parameters(), 0.002)))
    settings = {"learning_rate_schedule": "cosine"} | (
        {"critic_hidden_sizes": [8]} if base is XQC else {}
    )
    require_exact_resumes(
        config(kind, "Metered", CONTINUOUS, settings, total_timesteps=192, compile=True)
    )


def test_any_other_runs_eagerly_and_the_log_tells_its_rate(register):
    register(kind := using(PPO, lambda self, network: optim.Adagrad(network.parameters(), 0.04)))
    own = config(
        kind, settings={"learning_rate_schedule": "linear"}, total_timesteps=96, log_interval=24
    )
    with pytest.raises(InputError, match="the optimiser Adagrad is not one of torch's plain Adam"):
        train(replace(own, compile=True))
    straight = train_through(replace(own, run_dir="straight"))
    assert straight.values("learning_rate") == pytest.approx([0.04, 0.03, 0.02, 0.01])
    train_until(replace(own, run_dir="stopped"), 54)
    stopped = train_through(replace(own, run_dir="stopped"))
    assert stopped.record["exact"]
    assert outcome_of(stopped) == outcome_of(straight)


def test_the_runs_own_rate_does_not_fall_twice():
    kind = using(DQN, lambda self, network: optim.SGD(network.parameters(), self.learning_rate))
    dqn = kind(Box(-1, 1, (2,)), Discrete(2), learning_rate=0.4, learning_rate_schedule="linear")
    dqn.advance(1, 0.5)
    assert dqn.scheduled_values()["learning_rate"] == pytest.approx(0.2)


@pytest.mark.filterwarnings("error:Detected call of")
def test_a_scheduler_of_torchs_takes_effect_and_is_saved():
    def make(self, network):
        self.scheduler = optim.lr_scheduler.StepLR(sgd := optim.SGD(network.parameters(), 1.0), 1)
        return sgd

    one, other = (using(DQN, make)(Box(-1, 1, (2,)), Discrete(2)) for _ in "ab")
    one.scheduler.step()
    other.load_state_dict(deepcopy(one.state_dict()))
    bias = other.network.action_stream.layers[-1].bias
    before = bias.detach().clone()
    other.optimizer.minimize(bias.sum())
    assert (before - bias).tolist() == pytest.approx([0.1, 0.1])


def test_every_optimiser_of_sac_comes_from_the_hook_also_a_mixins():
    class Mixin:
        def build_optimizer(self, network):
            return optim.SGD(network.parameters(), 0.5 if network is self.critic else 0.25)

    sac = type("Mine", (Mixin, SAC), {})(Box(-1, 1, (2,)), Box(-1, 1, (1,)), alpha="auto")
    assert {type(each) for name, each in vars(sac).items() if name.endswith("_optimizer")} == {
        Translated
    }
    assert sac.scheduled_values() == pytest.approx(
        {"learning_rate": 0.25, "critic_learning_rate": 0.5}
    )
    assert len(sac.critic_optimizer.parameters) == len(list(sac.critic.network.parameters()))


def test_an_optimiser_that_a_method_steps_itself_is_logged_as_it_is():
    dqn = DQN(Box(-1, 1, (2,)), Discrete(2), learning_rate=0.5)
    dqn.optimizer = optim.SGD(dqn.network.parameters(), 0.125)
    assert dqn.scheduled_values()["learning_rate"] == 0.125


def test_weights_of_length_1_keep_it_under_any_optimiser():
    kind = using(XQC, lambda self, network: optim.Adagrad(network.parameters(), 0.5))
    xqc = kind(Box(-1, 1, (2,)), Box(-1, 1, (1,)), hidden_sizes=[4], critic_hidden_sizes=[4])
    rows, layer = torch.rand(8, 2), next(m for m in xqc.critic.modules() if type(m) is UnitDense)
    before = layer.weight.detach().clone()
    xqc.update(ReplayBatch(rows, rows[:, :1], rows[:, 0], rows.flip(0), rows[:, 1]))
    assert not layer.weight.allclose(before, atol=0.01)
    assert layer.weight.detach().norm(dim=-2).flatten().tolist() == pytest.approx([1] * 8)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda self, n: None, {}, "must return an optimiser of torch.optim.*not NoneType"),
        (lambda self, n: optim.LBFGS(n.parameters()), {}, "LBFGS, whose step needs a closure"),
        (
            lambda self, n: optim.SGD(n.parameters()),
            {"learning_rate": 0.1},
            "algo.learning_rate has no effect, since your build_optimizer",
        ),
        (
            lambda self, n: optim.SGD(n.parameters()),
            {"weight_decay": 0.1},
            "algo.weight_decay has no effect",
        ),
        (lambda self, n: optim.SGD(n.actor.parameters()), {}, "critic.*no optimiser trains it"),
    ],
)
def test_what_would_not_work_is_refused(register, make, settings, message):
    register(kind := using(PPO, make))
    with pytest.raises(InputError, match=message):
        train(config(kind, settings=settings))


@pytest.mark.parametrize(
    "make",
    [
        lambda self, network: optim.SGD(network.parameters(), self.settings.learning_rate),
        lambda self, network: self.build_adam(network),
    ],
)
def test_a_rate_that_the_hook_takes_is_accepted(register, make):
    register(kind := using(PPO, make))
    assert train(config(kind, settings={"learning_rate": 0.125})).metrics["learning_rate"] == 0.125


@pytest.mark.parametrize(
    ("base", "names"), [(PPO, ["grad_norm"]), (SAC, ["actor_grad_norm", "critic_grad_norm"])]
)
def test_the_gradients_norms_are_logged(base, names):
    run = RunFiles(train(config(base, "Metered", CONTINUOUS, algo=base.__name__.lower())).run_dir)
    assert [
        name for name, norm in run.record["metrics"].items() if "norm" in name and norm > 0
    ] == names


@pytest.mark.parametrize("limit", [None, 1.0])
def test_the_norm_is_that_before_the_limit(limit):
    dqn = DQN(Box(-1, 1, (2,)), Discrete(2), max_grad_norm=limit)
    first, *_, last = dqn.network.parameters()
    dqn.optimizer.minimize(3 * first[0, 0] + 4 * last[1])
    assert dqn.optimizer.gradient_norm.item() == 5


def test_a_users_own_grad_norm_keeps_its_name(register):
    class Mine(PPO):
        def compute_loss(self, batch):
            return super().compute_loss(batch) | {"grad_norm": self.scalar(-7)}

    register(Mine)
    assert train(config(Mine)).metrics["grad_norm"] == -7
