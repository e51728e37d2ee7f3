"""Running statistics of observations."""

from itertools import product

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn, tensor

from rl_runner import load
from rl_runner.algorithms import PPO
from rl_runner.errors import InputError
from rl_runner.models.moments import _FARTHEST, RobustMoments, RunningMoments
from rl_runner.native.emit.cpp import Code
from rl_runner.native.runtime import backends
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.storage.checkpoints import read_checkpoint
from tests.experiment.interruptions import ROOT, outcome_of, train_through, train_until, walk_config
from tests.quick import named

IMAGE = Box(0, 255, (16, 16), np.uint8)
FORMAT_2 = ROOT / "tests" / "resume" / "format_2"
BOTH_KINDS = pytest.mark.parametrize("kind", [RunningMoments, RobustMoments])


def having_seen(kind, steps):
    """`steps` is [steps] for one input of one env, or else [steps, envs, inputs]."""
    steps = torch.as_tensor(np.float32(steps))
    steps = steps[:, None, None] if steps.ndim == 1 else steps
    moments = kind(steps.shape[-1])
    for rows in steps:
        moments.update(rows)
    return moments


def as_seen_by(moments, *values):
    return moments.standardize(tensor(values)[:, None]).flatten().tolist()


def is_muted(steps):
    return as_seen_by(having_seen(RobustMoments, steps), -1e3, 1e3) == [0, 0]


@BOTH_KINDS
def test_moments_by_hand(kind):
    moments = kind(1)
    moments.update(tensor([[1.0], [3.0]]))
    moments.update(tensor([[8.0]]))
    # Mean 12 / 3; variance (9 + 1 + 16) / 3.
    assert (moments.mean.item(), moments.variance.item()) == pytest.approx((4, 26 / 3), rel=1e-12)
    assert as_seen_by(moments, 7, 1e6, -1e6) == pytest.approx([3 / (26 / 3) ** 0.5, 10, -10])


@pytest.mark.parametrize("seed", range(5))
def test_moments_do_not_depend_on_how_rows_are_grouped(seed):
    random = np.random.default_rng(seed)
    rows = random.normal([0, 5, -20], [1e-9, 1, 30], (500, 3))
    moments = RunningMoments(3)
    for group in np.split(rows, np.unique(random.integers(1, 500, 60))):
        moments.update(torch.from_numpy(group))
    np.testing.assert_allclose(moments.mean, rows.mean(0), rtol=1e-10)
    np.testing.assert_allclose(moments.variance, rows.var(0), rtol=1e-10)


@BOTH_KINDS
@pytest.mark.parametrize("envs", [1, 3, 49])  # 49 times its inverse is not 1
def test_a_constant_is_muted_and_a_tiny_input_is_not(kind, envs):
    steps = np.random.default_rng(0).normal([293.15, 0, 0], [0, 0, 1e-9], (40, envs, 3))
    found = having_seen(kind, steps).standardize(tensor([[300.0, 1, 1e-9]]))
    tiny = steps[..., 2]
    assert found[0, :2].tolist() == [0, 0]
    assert found[0, 2].item() == pytest.approx((1e-9 - tiny.mean()) / tiny.std(), rel=1e-5)


def test_a_rare_value_stays_small_only_under_robust_scaling():
    steps = np.zeros(400)
    steps[123] = 5e4
    # It lies the root of 399 deviations from the mean, and the zeros a 399th as far.
    plain, robust = (having_seen(kind, steps) for kind in (RunningMoments, RobustMoments))
    assert as_seen_by(plain, 5e4, 0) == pytest.approx([10, -(399**-0.5)])
    assert as_seen_by(robust, 5e4, 0) == pytest.approx([1, -1 / 399], rel=1e-3)


def test_an_outlier_of_an_input_that_always_moves_may_lie_farther_out():
    steps = (-1.0) ** np.arange(400)
    steps[123] = 5e4
    assert as_seen_by(having_seen(RobustMoments, steps), 5e4) == pytest.approx([_FARTHEST])


def test_one_hot_parts_stay_apart_and_small_however_rare():
    counts = [150, 149, 1, 0]
    choices = np.random.default_rng(0).permutation(np.repeat(range(4), counts))
    found = having_seen(RobustMoments, np.eye(4)[choices, None]).standardize(torch.eye(4))
    assert found[:, 0].tolist() == pytest.approx([1, -1, -1, -1])
    assert found.diagonal().tolist() == pytest.approx([1, (151 / 149) ** 0.5, 1, 0], rel=1e-3)


CLOCK = np.arange(60.0)


def of_envs(*columns):
    return np.stack(columns, axis=1)[..., None]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(CLOCK, id="rising"),
        pytest.param(500 - CLOCK, id="falling"),
        pytest.param(CLOCK // 3, id="counting episodes"),
        pytest.param(1.7e9 + 60 * CLOCK, id="too large for float32 to tick each step"),
        pytest.param(of_envs(CLOCK, 900 + 2 * CLOCK, CLOCK // 7), id="of several envs"),
    ],
)
def test_a_clock_is_muted(steps):
    assert is_muted(steps)
    assert as_seen_by(having_seen(RunningMoments, steps), -1e12, 1e12) == [-10, 10]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(CLOCK % 25, id="the time within an episode"),
        pytest.param(CLOCK % 40, id="after a single episode"),
        pytest.param(of_envs(CLOCK % 25, CLOCK % 25), id="of envs that keep step"),
        pytest.param(of_envs(CLOCK, CLOCK % 25, CLOCK % 35), id="while one episode lasts"),
        pytest.param(of_envs(CLOCK + CLOCK % 2 * 9, CLOCK - CLOCK % 2 * 9), id="a drifting mean"),
        pytest.param(np.repeat([1, 4, 6, 2, 3, 7], 10), id="goals that were drawn in order"),
        pytest.param(CLOCK > 30, id="a switch"),
    ],
)
def test_what_is_no_clock_is_not_muted(steps):
    assert not is_muted(steps)


def test_a_clock_that_starts_again_in_new_envs_stays_muted():
    moments = having_seen(RobustMoments, CLOCK)
    moments.meet_new_envs()
    for time in (0.0, 1.0):
        assert moments.standardize(tensor([[time]]), learn=True).item() == 0
    assert moments.standardize(tensor([[0.0]]), learn=True).item() < -1


@pytest.mark.parametrize(
    ("envs", "is_robust"), named(product([1, 20], [True, False]), [(20, True)])
)
def test_native_code_mutes_the_same_inputs_and_leaves_nothing_to_torch(
    envs, is_robust, monkeypatch
):
    codes = []
    monkeypatch.setattr(backends, "Code", lambda graph: codes.append(Code(graph)) or codes[-1])
    settings = {"normalize_observations": True, "robust_scaling": is_robust}
    native, eager = (PPO(Box(-99, 99, (3,)), Discrete(2), **settings) for _ in range(2))
    native.backend = backends.NativeBackend(find_compiler())
    for noise, time in zip(np.random.default_rng(0).normal(size=(60, envs)), CLOCK, strict=True):
        rows = tensor([[1e-9 * each, 293.15, time] for each in noise], dtype=torch.float32)
        torch.testing.assert_close(found := native.observe(rows), eager.observe(rows))
    assert (found != 0).all(dim=0).tolist() == [True, False, not is_robust]
    assert [code.left_to_torch for code in codes] == [[]]


def test_a_stored_policy_of_tiny_inputs_acts_as_it_did_with_the_epsilon(tmp_path):
    stored = torch.load(FORMAT_2 / "ppo/checkpoints/last.pt", weights_only=True)
    preprocessor = stored["trainer"]["algorithm"]["preprocessor"]
    size = len(preprocessor["moments.mean"])
    mean, variance = torch.full((size,), 2e-4).double(), torch.linspace(0, 3e-8, size).double()
    statistics = {"moments.mean": mean, "moments.variance": variance}
    preprocessor |= statistics
    for holder in (stored, stored["run"]["best"]):
        holder["policy"] |= {f"preprocessor.{name}": part for name, part in statistics.items()}
    rows = mean + 2e-4 * torch.randn(20, size, generator=torch.Generator().manual_seed(0))
    as_it_was = ((rows - mean) / (variance + 1e-8).sqrt()).float()
    for name, checkpoint in (("last", stored), ("best", stored["run"]["best"])):
        torch.save(
            {**checkpoint, "format": stored["format"], "format_version": 2}, tmp_path / f"{name}.pt"
        )
        agent = load(tmp_path / f"{name}.pt")
        with (policy := agent.algorithm.policy).frozen():
            expected = policy.decoder(policy.network.act(as_it_was))
        np.testing.assert_allclose(agent.predict(rows.float().numpy()), expected, atol=1e-5)
        assert expected.std() > 0.01
    # What a resume would write as best.pt.
    best = read_checkpoint(tmp_path / "last.pt")["run"]["best"]["policy"]
    assert best["preprocessor.moments.variance"].equal(variance + 1e-8)


def test_only_fresh_observations_move_the_statistics():
    ppo = PPO(Box(-99, 99, (1,)), Discrete(2), normalize_observations=True)
    rows, other = tensor([[2.0], [6.0]]), tensor([[50.0]])
    assert ppo.observe(rows).flatten().tolist() == pytest.approx([-1, 1], abs=1e-3)
    ppo.prepare(other)
    ppo.policy(other)
    assert ppo.prepare(rows).flatten().tolist() == pytest.approx([-1, 1], abs=1e-3)


class Flat(nn.Module):
    def __init__(self, observation_space):
        super().__init__()

    def forward(self, observations):
        return observations["camera"].flatten(1)


def two_pictures():
    """A still background of 87, and one pixel that is 10 and then 30."""
    pictures = torch.full((2, 16, 16), 87, dtype=torch.uint8)
    pictures[:, 3, 5] = tensor([10, 30])
    standardized = torch.zeros(2, 16, 16)
    standardized[:, 3, 5] = tensor([-1.0, 1.0])
    return pictures, standardized


@pytest.mark.parametrize("encoder", ["auto", "cnn", f"{__name__}:Flat"])
def test_each_pixel_has_its_own_statistics_and_other_leaves_stay(encoder):
    space = Dict(camera=IMAGE, speed=Box(-9, 9, (1,)))
    ppo = PPO(space, Discrete(2), normalize_pixels=True, encoder=encoder)
    (pictures, standardized), speeds = two_pictures(), tensor([[2.0], [6.0]])
    found = ppo.observe((pictures, speeds))
    torch.testing.assert_close(found, (standardized, speeds), atol=0.01, rtol=0)


@pytest.mark.parametrize("side", [16, 7])
def test_convolutions_get_standardized_pixels_without_more_scaling(side):
    space = Box(0, 255, (side, side), np.uint8)
    ppo = PPO(space, Discrete(2), normalize_pixels=True, encoder="cnn")
    pictures, standardized = (each[:, :side, :side] for each in two_pictures())
    seen = []
    first = next(each for each in ppo.model.modules() if isinstance(each, nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 0]))
    ppo.model(ppo.observe(pictures))
    torch.testing.assert_close(seen, [standardized], atol=0.01, rtol=0)


@pytest.mark.parametrize(("space", "encoder"), [(Box(-1, 1, (3,)), "auto"), (IMAGE, "mlp")])
def test_normalize_pixels_is_refused_without_an_image(space, encoder):
    with pytest.raises(InputError, match=r"normalize_pixels has no effect.*normalize_observations"):
        PPO(space, Discrete(2), normalize_pixels=True, encoder=encoder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "compile"),
    [
        ("dqn", False),
        pytest.param("ppo", False, marks=pytest.mark.slow),
        *(pytest.param(algo, True, marks=pytest.mark.slow) for algo in ("ppo", "dqn", "sac")),
    ],
)
def test_a_run_with_normalized_images_resumes_exactly(cli, algo, compile):
    def config(folder):
        settings = {"normalize_pixels": True, "normalize_observations": False}
        return walk_config(
            algo, folder, settings, env_id="tests.resume.envs:Screen", compile=compile
        )

    straight, stopped = train_through(config("straight")), train_until(config("stopped"), 40)
    run = cli(f"resume run_dir={stopped.path}").run
    assert (run.config["compile"], run.record["exact"]) == (compile, True)
    assert outcome_of(run) == outcome_of(straight)
