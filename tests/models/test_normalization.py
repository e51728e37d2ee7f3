"""Running statistics of observations."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn, tensor

from rl_runner.algorithms import PPO
from rl_runner.errors import InputError
from rl_runner.models.preprocessing import RunningMoments
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config

IMAGE = Box(0, 255, (16, 16), np.uint8)


def test_moments_by_hand():
    moments = RunningMoments(1)
    moments.update(tensor([[1.0], [3.0]]))
    moments.update(tensor([[8.0]]))
    # Mean 12 / 3; variance (9 + 1 + 16) / 3. The prior weighs 1e-4 of a row.
    assert (moments.mean.item(), moments.variance.item()) == pytest.approx((4, 26 / 3), rel=1e-4)
    standardized = moments.standardize(tensor([[7.0], [1e6], [-1e6]])).flatten().tolist()
    assert standardized == pytest.approx([3 / (26 / 3) ** 0.5, 10, -10], rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_moments_do_not_depend_on_how_rows_are_grouped(seed):
    random = np.random.default_rng(seed)
    rows = random.normal([0, 5, -20], [0.5, 1, 30], (500, 3))
    moments = RunningMoments(3)
    for group in np.split(rows, np.unique(random.integers(1, 500, 60))):
        moments.update(torch.from_numpy(group))
    np.testing.assert_allclose(moments.mean, rows.mean(0), rtol=1e-4)
    np.testing.assert_allclose(moments.variance, rows.var(0), rtol=1e-4)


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
