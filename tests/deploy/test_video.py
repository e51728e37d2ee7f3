"""`mode=eval video=true`, with the videos decoded again."""

import os
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

from tests.tiny_envs import Clock

imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
pytest.importorskip("pygame")


class Filmed(Clock):
    """Its episodes vary in length, and each frame is red by 20 more than the one before."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(self, render_mode=None, size=(32, 48), fault=None, steps=None):
        super().__init__()
        self.render_mode, self.size, self.fault, self.steps = render_mode, size, fault, steps

    def reset(self, *, seed=None, options=None):
        start = super().reset(seed=seed)
        self.length = self.steps or int(self.np_random.integers(2, 11))
        return start[0].copy(), start[1]

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.copy(), *rest

    def render(self):
        step = int(self.observation[0])
        frame = np.zeros((*self.size, 3), np.uint8)
        frame[..., 0] = 20 * step % 256
        if self.fault == "unwritten":
            raise NotImplementedError
        faulty = {"floats": frame / 255, "shrinks": frame[2 * step :]}
        return faulty.get(self.fault, frame)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """No display, and afterwards none of the variables that rendering sets."""
    before = dict(os.environ)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        os.environ.pop(name, None)
    monkeypatch.setitem(
        gym.registry, "Filmed-v0", gym.envs.registration.EnvSpec("Filmed-v0", Filmed)
    )
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def film(cli):
    cli.train("algo=dqn env.id=Filmed-v0 run_dir=run")
    return lambda line="": cli.evaluate(f"run_dir=run video=true {line}")


def videos():
    return sorted(Path("run", "videos").iterdir())


def decode(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    details = next(reader)
    frames = [np.frombuffer(frame, np.uint8) for frame in reader]
    return np.reshape(frames, (-1, *details["size"][::-1], 3)), details["fps"]


@pytest.mark.parametrize("envs", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 8))])
def test_each_episode_has_its_file_with_every_frame_in_order(cli, film, envs):
    children = psutil.Process().children()
    metrics = film(f"eval_episodes=4 num_envs={envs}")
    assert set(psutil.Process().children()) <= set(children)
    assert metrics == cli.evaluate(f"run_dir=run eval_episodes=4 num_envs={envs}")
    assert [path.name.rpartition("-")[2] for path in videos()] == [
        f"episode{number}.mp4" for number in range(4)
    ]
    totals = [
        n * cli.evaluate(f"run_dir=run eval_episodes={n}")["eval_length_mean"] for n in (1, 2, 3)
    ]
    lengths = np.diff([0, *totals, 4 * metrics["eval_length_mean"]]).round()
    assert len(set(lengths)) > 1
    for path, length in zip(videos(), lengths, strict=True):
        frames, rate = decode(path)
        assert (frames.shape, rate) == ((length + 1, 32, 48, 3), 12)
        colours = [[20 * step, 0, 0] for step in range(len(frames))]
        np.testing.assert_allclose(frames.mean(axis=(1, 2)), colours, atol=8)


def test_odd_sides_are_padded_and_a_cut_episode_is_filmed_to_its_cut(film):
    film("env.size=[33,47] env.steps=50 eval_max_steps=6")
    (path,) = videos()
    assert decode(path)[0].shape == (7, 34, 48, 3)


def test_a_second_evaluation_keeps_the_videos_of_the_first(film):
    film()
    film("seed=1")
    assert len(videos()) == 2


@pytest.mark.slow
def test_frames_are_not_kept_in_memory(film):
    film()  # imports what it needs
    tracemalloc.start()
    try:
        film("env.size=[200,200] env.steps=300 eval_max_steps=300")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300 * 200 * 200 * 3 / 4


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("fault", ["floats", "unwritten"])
def test_an_env_that_draws_no_picture_is_refused(cli, fault):
    cli.train(f"algo=dqn env.id=Filmed-v0 env.fault={fault} run_dir=run")
    outcome = cli("mode=eval run_dir=run video=true")
    assert outcome.status == 2, outcome.stderr
    assert "Filmed-v0's render() to give [height, width, 3] bytes" in outcome.stderr
    assert not Path("run", "videos").exists()


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("env", ["Choose", "Clock"])
def test_an_env_without_a_render_mode_is_refused(cli, env):
    cli.train(f"algo=dqn env.id=tests.tiny_envs:{env} run_dir=run")
    assert "render_mode='rgb_array'" in cli.refusal("mode=eval run_dir=run video=true")
    assert "true or false" in cli.refusal("mode=eval run_dir=run video=mp4")


def test_frames_that_change_size_fail_and_garble_nothing(cli, film):
    outcome = cli("mode=eval run_dir=run video=true env.fault=shrinks")
    assert outcome.status == 1
    assert "changed size" in outcome.stderr
    assert len(decode(videos()[0])[0]) == 1


def test_cartpole_is_filmed_without_a_display(cli):
    cli.train("algo=dqn env=cartpole run_dir=run")
    metrics = cli.evaluate("run_dir=run video=true")
    assert metrics == cli.evaluate("run_dir=run")
    frames, rate = decode(*videos())
    assert (frames.shape, rate) == ((metrics["eval_length_mean"] + 1, 400, 600, 3), 50)
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 100
