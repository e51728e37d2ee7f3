"""Whatever a user's algorithm, network or callback does, a native run ends as an eager one."""

import os
import sys
import warnings
import weakref
from collections import ChainMap
from copy import deepcopy
from dataclasses import replace
from functools import cache
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.checkpoint import checkpoint

from rl_runner import Callback, TrainConfig, algorithms, load_config, train
from rl_runner.algorithms.optimizers import Adam
from rl_runner.api.agent import Agent
from rl_runner.errors import RunError
from rl_runner.experiment import compilation
from rl_runner.native.guards import python_reads, telltales
from tests import tiny_envs
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir", "unoptimised")

GLOBAL_WEIGHT = 1.0
CALLS = []


@pytest.fixture(autouse=True)
def compiling_always_pays(monkeypatch):
    monkeypatch.setenv("WEIGHT", "1")
    monkeypatch.setattr(compilation, "_COMPILING_COSTS", 0)


def config(algo="mine", **fields):
    settings = {"hidden_sizes": [8], "batch_size": 8, "learning_starts": 8, "learning_rate": 1e-2}
    settings |= fields.pop("algo_kwargs", {"train_frequency": 1, "epsilon_end": 1.0})
    fields = {"total_timesteps": 60, "eval_interval": 0, "eval_episodes": 1} | fields
    fields["preset"] = "paper"
    return TrainConfig(algo=algo, env_id="tests.resume.envs:Walk", algo_kwargs=settings, **fields)


class At(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_collect_end(self, progress, result):
        if progress.global_step == self.step:
            self.action()


def trained(choice, change=None, **fields):
    """The weights, the warnings, and whether it was still native at the end."""
    agent, native = Agent(config(compile=choice, **fields)), []
    callbacks = [At(60, lambda: native.append(agent.algorithm.backend is not None))]
    callbacks += [At(30, lambda: change(agent.algorithm))] if change else []
    with warnings.catch_warnings(record=True) as caught, pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("always")
        patch.setattr(sys.modules[__name__], "GLOBAL_WEIGHT", 1.0)
        patch.setattr(Weighted, "of_class", 1.0)
        patch.setattr(tiny_envs, "SOLVED", 1.0)
        patch.setenv("WEIGHT", "1")
        agent.learn(callbacks)
    weights = parameters_to_vector(agent.algorithm.policy.parameters()).detach()
    return weights, " ".join(str(each.message) for each in caught), native[0]


def scaled(value):
    return value * GLOBAL_WEIGHT


def through(reference, proxy):
    from tests.tiny_envs import SOLVED

    return reference().behind_ref * proxy.behind_proxy * SOLVED


class Weighted(algorithms.DQN):
    """Its penalty has a weight in each place where Python can keep one."""

    of_class, adam_eps = 1.0, 1e-3

    def build(self):
        self.w, self.tensor, self.array = 1.0, self.scalar(1.0), np.ones(2)
        self.table, self.options, self.w_3 = {"a": [1.0]}, SimpleNamespace(w=1.0), 1.0
        self._chain, self._event, self._weak = ChainMap({}, {"w": 1.0}), Event(), weakref.ref(self)
        self._proxy, self.behind_ref, self.behind_proxy = weakref.proxy(self), 1.0, 1.0
        held = 1.0

        def hold(value):
            nonlocal held
            held = value

        self.hold, self.held = hold, lambda: held
        return super().build()

    def compute_loss(self, batch, noise):
        metrics = super().compute_loss(batch, noise)
        weight = self.w * self.tensor * float(self.array[1]) * self.table["a"][0] * self.options.w
        weight = scaled(weight * self.of_class * self.held() * getattr(self, f"w_{1 + 2}"))
        weight = (
            weight * getattr(self, "late", 1.0) * self._chain["w"] * (1 - 6 * self._event.is_set())
        )
        weight = weight * float(os.getenv("WEIGHT")) * through(self._weak, self._proxy)
        penalty = self.network(batch.observations).mean()
        return metrics | {"loss": metrics["loss"] + weight * penalty}


def new_rate(algorithm):
    algorithm.optimizer.learning_rate = algorithm.scalar(0.1)


def assign_weights(algorithm):
    halved = {name: weight / 2 for name, weight in algorithm.network.state_dict().items()}
    algorithm.network.load_state_dict(halved, assign=True)


def set_vector(algorithm):
    network = algorithm.network
    vector_to_parameters(parameters_to_vector(network.parameters()) / 2, network.parameters())


def first_layer(algorithm):
    return algorithm.network.action_stream.layers[0]


CHANGES = {
    "self.w": lambda a: setattr(a, "w", -5.0),
    "self.tensor": lambda a: setattr(a, "tensor", a.scalar(-5.0)),
    "self.array": lambda a: a.array.fill(-5),
    "self.table['a']": lambda a: a.table["a"].insert(0, -5.0),
    "self.options.w": lambda a: setattr(a.options, "w", -5.0),
    "self.w_3": lambda a: setattr(a, "w_3", -5.0),
    "self.late": lambda a: setattr(a, "late", -5.0),
    "self._chain.maps": lambda a: a._chain.update(w=-5.0),
    "self._event": lambda a: a._event.set(),
    "os.environ": lambda a: os.environ.update(WEIGHT="-5"),
    "self.behind_ref": lambda a: setattr(a, "behind_ref", -5.0),
    "self.behind_proxy": lambda a: setattr(a, "behind_proxy", -5.0),
    "tiny_envs.SOLVED": lambda a: setattr(tiny_envs, "SOLVED", -5.0),
    "held": lambda a: a.hold(-5.0),
    "Weighted.of_class": lambda a: setattr(Weighted, "of_class", -5.0),
    "GLOBAL_WEIGHT": lambda a: globals().update(GLOBAL_WEIGHT=-5.0),
    "self.optimizer has": lambda a: setattr(a, "optimizer", Adam(a.network, 0.1, 10.0, 1e-3)),
    "self.optimizer.learning_rate": new_rate,
    "layers.0.weight": assign_weights,
    "the memory of": set_vector,
    "requires_grad": lambda a: first_layer(a).requires_grad_(False),
    "_forward_hooks": lambda a: first_layer(a).register_forward_hook(lambda m, x, y: -y),
    "the hooks of": lambda a: first_layer(a).weight.register_hook(torch.neg),
}


@cache
def unchanged():
    """Eager weights of `Weighted`, which the caller has registered."""
    return trained(False)[0]


@pytest.mark.parametrize("cause", named(CHANGES, quick=["self.array", "the hooks of"]))
def test_one_change_late_in_a_run_is_traced_again(register, cause):
    register(Weighted)
    (native, said, is_native), (eager, *_) = (trained(c, CHANGES[cause]) for c in ("auto", False))
    torch.testing.assert_close(native, eager, rtol=1e-3, atol=1e-4)
    assert not torch.allclose(eager, unchanged(), atol=1e-2)
    assert cause in said
    assert is_native


@pytest.mark.slow
@pytest.mark.parametrize(
    "cause",
    ["self.w", "the memory of", "requires_grad", "the hooks of"],
)
def test_guards_ask_where_memory_gives_no_sign(register, monkeypatch, cause):
    monkeypatch.setattr(telltales, "_telling_offsets", lambda: None)
    monkeypatch.setattr(telltales, "_dicts_have_versions", lambda: False)
    register(Weighted)
    assert cause in trained("auto", CHANGES[cause])[1]


HARMLESS = {
    "moved memory": lambda a: a.network.share_memory(),
    "an equal number": lambda a: setattr(a, "w", float("1")),
    "a copy": lambda a: deepcopy(a.policy),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", HARMLESS)
def test_what_changes_no_number_changes_no_number(register, change):
    register(Weighted)
    weights, _, is_native = trained("auto", HARMLESS[change])
    assert weights.equal(trained("auto")[0])
    assert is_native


@pytest.mark.slow
@pytest.mark.parametrize("kept_as", [float, torch.tensor])
def test_a_value_that_is_assigned_at_every_step_runs_eagerly_from_the_start(register, kept_as):
    class Scheduled(Weighted):
        def advance(self, env_steps, progress):
            super().advance(env_steps, progress)
            self.w = kept_as(1 - progress)

    register(Scheduled)
    weights, said, is_native = trained("auto")
    assert weights.equal(trained(False)[0])
    assert "Running eagerly" in said
    assert "it reads self.w, which keeps changing" in said
    assert not is_native


@pytest.mark.slow
def test_a_run_that_gave_way_to_eager_resumes_exactly_and_one_that_will_says_so(register):
    class Restless(Weighted):
        def update(self, batch):
            if batch.rewards.any() and self.env_steps > 30:  # no rehearsal sees this
                self.w *= 0.9
            return super().update(batch)

    register(Restless)
    with pytest.warns(UserWarning, match="step 3.: (Going on eagerly|Native code is following)"):
        straight = train_through(config(run_dir="straight"))
    exact = {}
    for stop in (20, 32, 50):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            train_until(config(run_dir=f"run{stop}"), stop)
            run = train_through(config(run_dir=f"run{stop}"))
        exact[stop] = run.record["exact"]
    assert exact == {20: False, 32: False, 50: True}
    assert outcome_of(run) == outcome_of(straight)


def test_what_a_kernel_does_not_read_may_change_freely(register):
    class Logging(algorithms.DQN):
        def compute_loss(self, batch, noise):
            metrics = super().compute_loss(batch, noise)
            return metrics | {"loss": metrics["loss"] * getattr(self.settings, "scale", 1.0)}

        def update(self, batch):
            result = super().update(batch)
            self.loss = float(result.metrics["loss"])
            return result

    register(Logging)
    assert trained(True)[1:] == ("", True)


def test_a_change_that_no_guard_sees_is_reported_before_the_run_ends(
    register, workdir, monkeypatch
):
    monkeypatch.setattr(python_reads, "impure_function", lambda function: None)

    class Reading(algorithms.DQN):
        def compute_loss(self, batch, noise):
            metrics = super().compute_loss(batch, noise)
            return metrics | {"loss": metrics["loss"] * os.stat("weight").st_size}

    register(Reading)
    (workdir / "weight").write_text("1")
    _, said, _ = trained(True, lambda algorithm: (workdir / "weight").write_text("123"))
    assert "calls after the two last agreed" in said


@pytest.mark.filterwarnings("ignore:.*offers an action mask")
def test_a_nan_in_a_weight_that_only_zeros_reach_stops_the_run():
    """Its observations are one-hot, and no episode starts in state 0."""

    def spoil():
        first_layer(agent.algorithm).weight.data.view(-1)[0] = torch.nan

    settings = {"hidden_sizes": [32], "batch_size": 16, "train_frequency": 1}
    taxi = load_config("algo=dqn", "env=taxi").env_id
    agent = Agent(replace(config("dqn", compile=True, algo_kwargs=settings), env_id=taxi))
    with pytest.raises(RunError, match="diverged"):
        agent.learn([At(30, spoil)])
    assert agent.algorithm.env_steps < 35


def test_a_rehearsal_leaves_no_trace_in_the_users_module(register):
    class Counting(algorithms.DQN):
        updates = torch.zeros(())

        def update(self, batch):
            CALLS.append(1)
            self.updates.add_(1)
            return super().update(batch)

    register(Counting)
    CALLS.clear()
    run = RunFiles(train(config()).run_dir)
    assert run.config["compile"] is True
    assert len(CALLS) == Counting.updates == 52


class Critic(nn.Module):
    def __init__(self, observation_size, action_size):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1))  # so that the next lies at an odd place
        self.turn = nn.Parameter(torch.randn(2, 2))
        self.inner, self.outer = nn.Linear(observation_size + action_size, 4), nn.Linear(4, 1)

    def forward(self, observations, actions):
        return self.scale * self.outer(
            self.middle(self.inner(torch.cat([observations, actions], 1)))
        )


class Conjugate(Critic):
    def middle(self, rows):
        return torch.complex(rows, rows.sin()).conj().imag * rows


class Rotary(Critic):
    def middle(self, rows):
        turned = torch.view_as_complex(rows.view(-1, 2, 2)) * torch.view_as_complex(self.turn)
        return torch.view_as_real(turned).flatten(1)


class Checkpointed(Critic):
    def middle(self, rows):
        return checkpoint(lambda x: nn.functional.dropout(x, 0.5).tanh(), rows, use_reentrant=False)


class Recurrent(Critic):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.lstm = nn.LSTM(4, 4)

    def middle(self, rows):
        return self.lstm(rows[None])[0][0]


@pytest.mark.parametrize(
    "critic", named(["Conjugate", "Rotary", "Checkpointed", "Recurrent"], quick=["Rotary"])
)
def test_a_critic_that_is_hard_to_trace_trains_as_it_does_eagerly(critic):
    fields = {
        "algo": "ddpg",
        "algo_kwargs": {"critic_arch": f"{__name__}:{critic}", "learning_rate": 1e-3},
        "env_kwargs": {"continuous": True},
    }
    (auto, said, is_native), (eager, *_) = (trained(choice, **fields) for choice in ("auto", False))
    torch.testing.assert_close(auto, eager, rtol=1e-3, atol=1e-4)
    assert is_native != ("eagerly" in said)
