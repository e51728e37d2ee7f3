"""Every weight that shapes an action or a loss is trained and saved, or the run is refused."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from rl_runner import Callback, InputError, RunError, load, train
from rl_runner.algorithms import DQN, PPO, SAC, OffPolicyAlgorithm, UpdateResult
from rl_runner.api.agent import Agent
from rl_runner.experiment.checks import vetting
from rl_runner.models import ActingNetwork, frozen_copy
from rl_runner.registry import get_algorithm_spec
from tests.conftest import RunFiles
from tests.experiment.interruptions import train_through, train_until, walk_config
from tests.manual import example
from tests.quick import named
from tests.tiny_envs import ALGORITHMS

pytestmark = pytest.mark.usefixtures("workdir")

PRETRAINED = nn.Linear(2, 2)


class Encoder(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.layer, self.other = nn.Linear(2, 2), self.make()

    def forward(self, observations):
        return self.layer(self.use(observations))

    def make(self):
        return None

    def use(self, rows):
        return self.other[0](rows)


class InAList(Encoder):
    def make(self):
        return [nn.Linear(2, 2)]


class MadeInForward(Encoder):
    def use(self, rows):
        return nn.Linear(2, 2)(rows)


class FrozenInAList(Encoder):
    def make(self):
        return [nn.Linear(2, 2).requires_grad_(False)]


class RandomArray(Encoder):
    def make(self):
        return np.random.randn(2, 2).astype(np.float32)

    def use(self, rows):
        return rows @ torch.from_numpy(self.other)


class FixedRandom(Encoder):
    def make(self):
        return nn.ModuleList([nn.Linear(2, 2).requires_grad_(False)])


class PretrainedInAList(Encoder):
    def make(self):
        return [deepcopy(PRETRAINED).requires_grad_(False)]


class WithoutGradient(Encoder):
    def make(self):
        return nn.ModuleList([nn.Linear(2, 2)])

    @torch.no_grad()
    def use(self, rows):
        return self.other[0](rows) * torch.tensor([1.0, 2.0])


class Shared(Encoder):
    def make(self):
        return nn.ModuleList([PRETRAINED])


def with_encoder(algo, encoder):
    return walk_config(algo, "run", {"encoder": f"{__name__}:{encoder.__name__}"})


@pytest.mark.parametrize(
    ("algo", "encoder", "cause"),
    [
        ("dqn", InAList, r"encoder\.module\.other\[0\]\.(weight|bias), and no optimiser"),
        ("ppo", MadeInForward, "neither trained nor saved"),
        pytest.param(
            "sac", FrozenInAList, r"other\[0\]\.\w+ shapes the actions", marks=pytest.mark.slow
        ),
        pytest.param(
            "a2c", RandomArray, "other shapes the actions.*register_buffer", marks=pytest.mark.slow
        ),
    ],
)
def test_an_encoder_whose_weights_would_be_lost_is_refused(workdir, algo, encoder, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        train(with_encoder(algo, encoder))
    assert "nn.ModuleList" in str(refusal.value)
    assert not (workdir / "run").exists()


@pytest.mark.parametrize(
    "encoder", named([FixedRandom, PretrainedInAList, WithoutGradient], quick=[FixedRandom])
)
def test_what_is_fixed_on_purpose_scores_the_same_after_loading(encoder):
    result = train(with_encoder("td3", encoder))
    assert load("run").evaluate()["eval_return_mean"] == result.metrics["eval_return_mean"]


@pytest.mark.slow
def test_the_rehearsal_leaves_a_shared_network_as_it_was():
    before = deepcopy(PRETRAINED.state_dict())
    Agent(with_encoder("dqn", Shared))
    torch.testing.assert_close(PRETRAINED.state_dict(), before, rtol=0, atol=0)


class Headed(DQN):
    """Its loss has a term from `head`."""

    def compute_loss(self, batch, noise):
        metrics = super().compute_loss(batch, noise)
        return metrics | {"loss": metrics["loss"] + self.term(batch)}

    def build(self):
        network = super().build()
        self.add_head()
        return network

    def add_head(self):
        self.head = nn.Linear(2, 1)

    def term(self, batch):
        return (self.head(batch.observations) - 1).square().mean()


class HeadInTheNetwork(Headed):
    def add_head(self):
        self.network.head = self.head = nn.Linear(2, 1)
        self.target = frozen_copy(self.network)


class OptimizerNeverUsed(Headed):
    def add_head(self):
        self.head = nn.Linear(2, 1)
        self.head_optimizer = self.build_adam(self.head)


class PrivateHead(Headed):
    def add_head(self):
        self._head = nn.Linear(2, 1)
        self.optimizer = self.build_adam(nn.ModuleList([self.network, self._head]))

    def term(self, batch):
        return self._head(batch.observations).square().mean()


class UsedLate(Headed):
    def term(self, batch):
        return super().term(batch) if self.env_steps > 50_000 else 0


class ZeroScalar(Headed):
    def add_head(self):
        self.offset = self.scalar(0.0).requires_grad_()

    def term(self, batch):
        return (self.offset - 1).square()


class AnotherNetworkActs(DQN):
    def build(self):
        super().build()
        return self.build_network()


class DetachedLoss(DQN):
    def compute_loss(self, batch, noise):
        return {name: value.detach() for name, value in super().compute_loss(batch, noise).items()}


class ReplacedAlone(DQN):
    def advance(self, env_steps, progress):
        super().advance(env_steps, progress)
        if env_steps > 40 and not hasattr(self, "is_reset"):
            self.is_reset, self.network = True, self.build_network()


@pytest.mark.parametrize(
    ("algorithm", "cause"),
    [
        (Headed, r"depends on head\.\w+, and no optimiser trains it"),
        pytest.param(
            HeadInTheNetwork,
            r"depends on head\.\w+, and no optimiser trains it",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            PrivateHead,
            r"_head\.\w+ changes in training, and a resume would not get it back",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            OptimizerNeverUsed, "its optimiser is never given such a loss", marks=pytest.mark.slow
        ),
        pytest.param(UsedLate, r"depends on head\.", marks=pytest.mark.slow),
        pytest.param(ZeroScalar, "depends on offset", marks=pytest.mark.slow),
        (AnotherNetworkActs, "No update changes the network that `build` returns"),
        pytest.param(DetachedLoss, "see that its loss has a gradient", marks=pytest.mark.slow),
        pytest.param(
            ReplacedAlone,
            r"network\.\S+ was replaced, and no optimiser trains the new one",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_an_algorithm_with_a_weight_that_never_learns_is_refused(register, algorithm, cause):
    register(algorithm)
    with pytest.raises(InputError, match=cause):
        Agent(walk_config("mine", "run", total_timesteps=100_000))


class Joint(Headed):
    def add_head(self):
        self.head = nn.Linear(2, 1)
        self.optimizer = self.build_adam(nn.ModuleList([self.network, self.head]))


class Distilling(Joint):
    """Random network distillation, with a fixed network that nobody froze."""

    def add_head(self):
        super().add_head()
        self._fixed = nn.Linear(2, 1)

    def term(self, batch):
        goal = self._fixed(batch.observations).detach()
        return (self.head(batch.observations) - goal).square().mean()


class PlainTarget(Headed):
    """A copy that is neither frozen nor detached, and one that is made for each update."""

    def add_head(self):
        self.head = deepcopy(self.network)

    def term(self, batch):
        return super().term(batch) + deepcopy(self.network)(batch.observations).mean()


class TorchsOptimizer(Headed):
    def add_head(self):
        self.head = nn.Linear(2, 1)
        self.optimizers = [torch.optim.SGD(self.head.parameters(), 0.1)]

    def term(self, batch):
        self.optimizers[0].zero_grad()
        super().term(batch).backward()
        self.optimizers[0].step()
        return 0


class GradientPenalty(DQN):
    def compute_loss(self, batch, noise):
        metrics, rows = super().compute_loss(batch, noise), batch.observations.clone()
        values = self.network(rows.requires_grad_()).sum()
        (slopes,) = torch.autograd.grad(values, rows, create_graph=True)
        return metrics | {"loss": metrics["loss"] + slopes.square().mean()}


class LateActor(SAC):
    def is_actor_due(self):
        return self.gradient_steps > 2000 and (self.gradient_steps + 1) % 100 == 0


@pytest.mark.parametrize(
    "algorithm",
    [
        *(Distilling, PlainTarget, GradientPenalty),
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (Joint, LateActor, TorchsOptimizer)
        ),
    ],
)
def test_correct_code_raises_no_alarm(register, algorithm):
    register(algorithm)
    agent = Agent(walk_config("mine", "run", total_timesteps=100_000))
    assert type(agent.algorithm) is algorithm


@pytest.mark.parametrize("algo", named(ALGORITHMS, quick=["sac"]))
def test_the_shipped_algorithms_pass_the_audit_that_they_are_spared(register, monkeypatch, algo):
    monkeypatch.setattr(vetting, "suppress", lambda *errors: nullcontext())
    register(type("Mine", (get_algorithm_spec(algo).algorithm,), {}))
    config = replace(walk_config(algo, "run"), algo="mine")
    assert Agent(config).algorithm.gradient_steps == 0


FEATURES = "tests.resume.features"


@pytest.mark.parametrize(
    ("base", "env_id", "settings"),
    [
        (PPO, f"{FEATURES}:Geared", {"recurrent": "lstm", "minibatch_size": 6}),
        (PPO, f"{FEATURES}:Fenced", {"action_mask": True}),
        (DQN, f"{FEATURES}:Fenced", {"action_mask": True, "prioritized": True}),
        (DQN, f"{FEATURES}:TensorWalk", {}),
        (DQN, f"{FEATURES}:Errand", {"her": "future"}),
        (DQN, "tests.resume.envs:Screen", {"normalize_pixels": True}),
    ],
)
@pytest.mark.slow
def test_the_rehearsal_runs_to_its_end_with_every_feature(
    register, monkeypatch, base, env_id, settings
):
    monkeypatch.setattr(vetting, "suppress", lambda *errors: nullcontext())
    register(type("Mine", (base,), {}))
    agent = Agent(walk_config("mine", "run", settings, env_id=env_id, env_kwargs={}))
    assert agent.algorithm.gradient_steps == 0


def test_a_run_that_began_before_the_audit_goes_on(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(vetting, "_find_fault", lambda *given: None)
        train_until(with_encoder("dqn", InAList), 52)
    assert train_through(with_encoder("dqn", InAList)).record["status"] == "finished"


REBUILDING = """
class Rebuilding(SoftQ):
    def advance(self, env_steps, progress):
        super().advance(env_steps, progress)
        if env_steps == 40:
            self.build()
"""


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_evaluation_and_checkpoints_follow_a_network_that_is_built_again(module, compile):
    module("soft_q", example("own-method", "class SoftQ(") + REBUILDING)
    agent = Agent(walk_config("soft_q:Rebuilding", "run", compile=compile))
    first = agent.algorithm.q
    result = agent.learn()
    assert agent.algorithm.policy.network.values is agent.algorithm.q is not first
    loaded = load("run")
    torch.testing.assert_close(loaded.algorithm.q.state_dict(), agent.algorithm.q.state_dict())
    assert loaded.evaluate()["eval_return_mean"] == result.metrics["eval_return_mean"]


def test_a_target_starts_from_the_parents_policy_where_that_is_all_there_is(module):
    module("soft_q", example("own-method", "class SoftQ("))
    parent = Agent(walk_config("soft_q:SoftQ", "parent", seed=1))
    child = Agent(walk_config("soft_q:SoftQ", "run", init_from=str(parent.save("parent.pt"))))
    torch.testing.assert_close(child.algorithm.target.state_dict(), parent.algorithm.q.state_dict())


def test_a_number_of_the_acting_network_that_changes_and_is_not_saved_is_refused(register):
    class Scaled(nn.Linear):
        scale = 0.1

        def forward(self, observations):
            return self.scale * super().forward(observations)

    class Growing(SAC):
        def build_actor_layers(self, inputs, outputs):
            return Scaled(inputs, outputs)

        def advance(self, env_steps, progress):
            super().advance(env_steps, progress)
            self.actor.network.scale = 0.1 + progress

    register(Growing)
    with pytest.raises(InputError, match="other actions once it is saved and loaded"):
        Agent(walk_config("mine", "run"))


class Greedy(ActingNetwork):
    def __init__(self, values):
        super().__init__()
        self.values = values

    def act(self, observations, noise=None):
        return self.values(observations).argmax(dim=1)


class InLists(OffPolicyAlgorithm):
    action_kinds = ("discrete",)

    def build(self):
        self.networks = [self.build_mlp(3)]
        self.optimizers = [self.build_adam(self.networks[0])]
        return Greedy(self.networks[0])

    def explore(self, observations):
        return self.act_randomly(observations)

    def update(self, batch):
        self.optimizers[0].minimize(error := self.networks[0](batch.observations).square().mean())
        self.gradient_steps += 1
        return UpdateResult({"error": error.detach()}, 1)


class At40(Callback):
    def __init__(self, change):
        self.change = change

    def on_update_end(self, progress, result):
        if progress.global_step == 40:
            self.change(progress.algorithm)


def spoil(network):
    next(network.parameters()).detach().fill_(torch.nan)


@pytest.mark.parametrize(
    ("algorithm", "change", "cause"),
    [
        (InLists, lambda a: spoil(a.networks[0]), r"weights in networks\[0\]\S+ hold NaN"),
        (InLists, lambda a: a.build(), "which training has left behind"),
        (SAC, lambda a: spoil(a.critic.target), r"weights in critic\.target\S+ hold NaN"),
        (SAC, lambda a: setattr(a, "critic", deepcopy(a.critic)), r"critic\.\S+ was replaced"),
        (PPO, lambda a: setattr(a.model, "head", nn.Linear(1, 1)), "was added in the course"),
    ],
)
def test_what_goes_wrong_later_stops_the_run_and_spares_its_checkpoint(
    register, algorithm, change, cause
):
    register(type("Mine", (algorithm,), {}))
    settings = {"num_steps": 5} if algorithm is PPO else {}
    with pytest.raises(RunError, match=f"at step 40: .*{cause}"):
        train(walk_config("mine", "run", settings, checkpoint_interval=20), [At40(change)])
    assert RunFiles("run").checkpoint()["global_step"] == 20


def test_a_policy_with_nan_is_not_saved_over_a_good_file():
    agent = Agent(walk_config("dqn", "run"))
    good = agent.save("agent.pt").read_bytes()
    spoil(agent.algorithm.network)
    with pytest.raises(RunError, match="hold NaN"):
        agent.save("agent.pt")
    with open("agent.pt", "rb") as file:
        assert file.read() == good
