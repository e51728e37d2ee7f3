"""Layer norm, dropout, widths, weight decay, the delayed actor, and encoders."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from torch import nn

from rl_runner import InputError, load
from rl_runner.algorithms import DQN, SAC, ReplayBatch
from rl_runner.algorithms.optimizers import Adam, RMSprop
from rl_runner.core.tensors import to_tensors
from rl_runner.deploy.export import export_policy
from rl_runner.models import MLP
from rl_runner.spaces import Leaf
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.manual import example
from tests.tiny_envs import ALGORITHMS

VECTOR, ACTIONS = Box(-1, 1, (3,)), Box(-1, 1, (2,))


def test_a_stack_with_layer_norm_equals_torchs_own_layers():
    torch.manual_seed(0)
    stack, rows = MLP([3, 5, 2], stack=2, layer_norm=True), torch.randn(4, 3)
    for parameter in stack.norms.parameters():
        nn.init.normal_(parameter)
    theirs = nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5), nn.ReLU(), nn.Linear(5, 2))
    for index, ours in ((0, stack.layers[0]), (1, stack.norms[0]), (3, stack.layers[1])):
        theirs[index].weight.data = ours.weight[1].T.squeeze(1)
        theirs[index].bias.data = ours.bias[1, 0]
    torch.testing.assert_close((stack(rows)[1], stack(rows, 1)), (theirs(rows), theirs(rows)))


def test_weight_decay_equals_adamw_and_spares_what_is_frozen():
    torch.manual_seed(0)
    for frozen in (False, True):
        ours, rows = MLP([3, 4, 1]), torch.randn(5, 3)
        ours.layers[0].bias.requires_grad_(not frozen)
        theirs = deepcopy(ours)
        mine = Adam(ours, 0.1, weight_decay=0.5)
        adamw = torch.optim.AdamW(theirs.parameters(), 0.1, weight_decay=0.5)
        for _ in range(4):
            mine.minimize(ours(rows).square().mean())
            adamw.zero_grad()
            theirs(rows).square().mean().backward()
            adamw.step()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    weight = torch.tensor([2.0], requires_grad=True)
    RMSprop([weight], 0.1, weight_decay=0.5).minimize(0 * weight.sum())
    assert weight.item() == pytest.approx(2 * 0.95)


def test_the_critics_settings_leave_the_actor_alone():
    sac = SAC(
        VECTOR,
        ACTIONS,
        hidden_sizes=[8],
        critic_hidden_sizes=[6, 7],
        layer_norm=True,
        critic_dropout=0.5,
    )
    assert [list(p.shape) for p in sac.actor.parameters()] == [[3, 8], [8], [8, 4], [4]]
    assert [norm.weight.shape[-1] for norm in sac.critic.network.mlp.norms] == [6, 7]
    given = torch.ones(9, 3), torch.ones(9, 2)
    for values in (sac.critic(*given)[0], sac.critic.lowest_target(*given)):
        assert len(values.unique()) > 1
    with pytest.raises(InputError, match=r"algo\.layer_norm shapes our critics"):
        SAC(VECTOR, ACTIONS, critic_arch="a:B", layer_norm=True)


def test_a_delayed_sac_actor_and_alpha_move_at_every_third_step_and_the_target_at_each():
    sac = SAC(VECTOR, ACTIONS, hidden_sizes=[4], policy_delay=3, alpha="auto")
    batch = ReplayBatch(*(torch.rand(5, *shape) for shape in ((3,), (2,), (), (3,), ())))
    parts = [next(sac.actor.parameters()), sac.log_alpha, next(sac.critic.target.parameters())]
    moved = []
    for _ in range(4):
        before = [part.clone() for part in parts]
        sac.update(batch)
        moved.append([not part.equal(old) for part, old in zip(parts, before, strict=True)])
    assert moved == [[step == 2, step == 2, True] for step in range(4)]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_takes_them_all_and_resumes_exactly(module, algo):
    module("my_nets", example("own-method", "class Small"))
    settings = {"encoder": "my_nets:Small", "weight_decay": 0.1}
    settings |= {} if algo in ("crossq", "xqc") else {"layer_norm": True}  # they have their own
    settings |= {"critic_dropout": 0.1} if algo in ("sac", "td3", "ddpg") else {}
    straight = train_through(walk_config(algo, "straight", settings))
    train_until(walk_config(algo, "run", settings), 52)
    run = train_through(walk_config(algo, "run", settings))
    assert (run.record["exact"], outcome_of(run)) == (True, outcome_of(straight))
    assert "norms" in str(run.checkpoint()["trainer"]["algorithm"])
    assert "Encoder: my_nets:Small" in (run.path / "run.log").read_text()
    undecayed = train_through(walk_config(algo, "plain", settings | {"weight_decay": 0}))
    assert undecayed.weights() != run.weights()


def test_the_start_names_the_encoder_and_counts_the_parameters(cli):
    said = cli.small("algo=dqn env=cartpole preset=paper algo.hidden_sizes=[8]").stderr
    assert f"Encoder: mlp. {5 * 8 + 9 * 2} parameters learn." in said


@pytest.mark.parametrize("encoder", ["cnn", "mlp"])
def test_normalizing_only_an_image_points_to_normalize_pixels(cli, module, encoder):
    module(
        "grids",
        """
import gymnasium as gym
import numpy as np

def make() -> gym.Env:
    space = gym.spaces.Box(-np.inf, np.inf, (4, 4))
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda seen: np.outer(seen, seen), space
    )
""",
    )
    line = f"algo=dqn env.id=grids:make algo.encoder={encoder} algo.normalize_observations=true"
    outcome = cli.small(line)
    expected = (2, True) if encoder == "cnn" else (0, False)
    assert (outcome.status, "Use algo.normalize_pixels" in outcome.stderr) == expected


class Recording(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.table, self.dropout = nn.Embedding(9, 4), nn.Dropout(0.5)

    def forward(self, observations):
        Recording.seen = observations
        return self.dropout(self.table(observations["level"] - 5)) + observations["pair"][1][:, :1]


NESTED = Dict(level=Discrete(3, start=5), pair=Tuple([Box(0, 255, (2, 2), np.uint8), VECTOR]))


def test_an_encoder_gets_the_envs_own_structure_and_drops_out_only_to_learn(tmp_path):
    dqn = DQN(NESTED, Discrete(2), encoder=f"{__name__}:Recording", normalize_observations=True)
    seen = {"level": 6, "pair": (np.full((2, 2), 200), [1, 0, 0])}
    rows = dqn.prepare(to_tensors(dqn.observation_layout.stack([seen] * 20)))
    assert len(dqn.network(rows).unique(dim=0)) > 1
    assert Recording.seen["level"].tolist() == [6] * 20
    assert Recording.seen["pair"][0].shape == (20, 2, 2)
    assert len(dqn.target(rows).unique(dim=0)) == 1
    with torch.no_grad():
        assert len(dqn.network(rows).unique(dim=0)) == 1
    assert export_policy(dqn, tmp_path, "pt2").is_file()


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((7, 7, 3), (2, 0, 1)),
        ((10, 10, 10), (2, 0, 1)),
        ((5, 5, 20), (2, 0, 1)),
        ((4, 10, 10), (0, 1, 2)),
        ((6, 7, 2), (2, 0, 1)),
        ((2, 6, 7), (0, 1, 2)),
        ((3, 3), (0, 1)),
        ((4, 7, 7, 3), (0, 3, 1, 2)),
        ((1, 9), None),
    ],
)
def test_the_channels_of_a_grid_are_found(shape, axes):
    assert Leaf((), Box(0, 1, shape)).grid_axes == axes


@pytest.mark.parametrize("grid", [Box(0, 255, (7, 7, 3), np.uint8), MultiBinary((3, 3))])
def test_a_grid_is_convolved_only_on_request(grid):
    def convolves(encoder):
        dqn = DQN(Dict(grid=grid, rest=VECTOR), Discrete(2), encoder=encoder)
        assert dqn.policy(to_tensors(dqn.observation_layout.empty(5))).shape == (5,)
        return any(isinstance(part, nn.Conv2d) for part in dqn.network.modules())

    assert [convolves(encoder) for encoder in ("auto", "mlp", "cnn")] == [False, False, True]


def test_mlp_flattens_an_image(workdir):
    train_through(walk_config("dqn", "run", {"encoder": "mlp"}, env_id="tests.resume.envs:Screen"))
    assert next(load("run").algorithm.network.parameters()).shape == (256, 8)


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [
        ("resnet", "auto, mlp, cnn or module:Class"),
        ("cnn", "needs an image or a grid"),
        ("torch.nn:Linear", r"__init__\(self, observation_space\)"),
        ("os:getcwd", "subclass of torch's Module"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(encoder, cause):
    with pytest.raises(InputError, match=cause):
        DQN(VECTOR, Discrete(2), encoder=encoder)
