"""Evaluation episodes as MP4 files. Frames go straight to the encoder, so memory stays flat."""

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes.util import find_library
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.config.train_config import TrainConfig
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.errors import InputError, RunError
from rl_runner.storage.paths import make_folder
from rl_runner.system.imports import require_extra

_DEFAULT_FRAMES_PER_SECOND = 30


def prepare_rendering() -> None:
    """Call this before any env is made: MuJoCo chooses how to draw when it is imported."""
    require_extra("video", "video=true", "imageio_ffmpeg", "pygame")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        for library in ("OSMesa", "EGL"):
            if find_library(library):
                os.environ.setdefault("MUJOCO_GL", library.lower())


class Studio:
    """Makes the evaluation envs, each filming the episodes that evaluation deals to it."""

    def __init__(self, config: TrainConfig, folder: Path, stem: str) -> None:
        scenario = scenario_for(config, "evaluation")
        drawn = replace(scenario, kwargs={**scenario.kwargs, "render_mode": "rgb_array"})
        self.recipe, self.folder, self.stem = recipe_for(drawn), folder, stem
        if self.recipe.is_batched:
            raise InputError(
                f"video=true films plain envs, and {scenario.id} is a batched one. Name a plain "
                "one with env.evaluation.id, or set vectorized=false."
            )

    @contextmanager
    def opened(self, number: int) -> Iterator[gym.Env]:
        with ExitStack() as stack:
            try:
                env = stack.enter_context(self.recipe.opened(number))
            except (InputError, TypeError) as error:  # without render_mode, it has been made before
                raise InputError(
                    f"video=true needs an env that takes render_mode='rgb_array', and "
                    f"{self.recipe.scenario.id} does not: {error}"
                ) from None
            camera = _Camera(env, self, itertools.count(number, self.recipe.count))
            stack.callback(camera.cut)
            yield camera


class _Camera(gym.Wrapper):
    def __init__(self, env: gym.Env, studio: Studio, episodes: Iterator[int]) -> None:
        super().__init__(env)
        self.studio, self.episodes = studio, episodes
        self.encoder: Any = None
        self.shape: tuple[int, ...] = ()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        from imageio_ffmpeg import write_frames

        self.cut()
        start = self.env.reset(seed=seed, options=options)
        frame, studio = self._frame(), self.studio
        path = make_folder(studio.folder, "run_dir")
        path /= f"{studio.stem}-episode{next(self.episodes)}.mp4"
        rate = self.metadata.get("render_fps") or _DEFAULT_FRAMES_PER_SECOND
        if (atari := studio.recipe.wrappers.atari) is not None:
            rate = 60 / atari.frame_skip
        self.encoder = write_frames(path, frame.shape[1::-1], fps=rate, macro_block_size=1)
        self.shape = frame.shape
        self.encoder.send(None)
        self.encoder.send(frame)
        return start

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        if (frame := self._frame()).shape != self.shape:
            raise RunError("the env's frames changed size within an episode, and a video's cannot.")
        self.encoder.send(frame)
        return outcome

    def cut(self) -> None:
        if self.encoder is not None:
            self.encoder.close()
            self.encoder = None

    def _frame(self) -> np.ndarray:
        env_id = self.studio.recipe.scenario.id
        try:
            frame: Any = self.env.render()
        except NotImplementedError:
            frame = None
        except Exception as error:
            if not hasattr(self.unwrapped, "mujoco_renderer"):
                raise
            raise InputError(
                f"MuJoCo cannot draw here ({error}). Without a display it needs OSMesa or EGL: "
                "on Debian or Ubuntu, install libosmesa6."
            ) from None
        is_picture = isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.shape[2] == 3
        if not is_picture or frame.dtype.kind not in "iu":
            raise InputError(
                f"video=true needs {env_id}'s render() to give [height, width, 3] bytes."
            )
        height, width, _ = frame.shape
        if height % 2 or width % 2:  # H.264's sides are even
            frame = np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
        return np.ascontiguousarray(frame, np.uint8)
