"""`wrappers.atari`: Gymnasium's preprocessing, and the parts of the protocols that it lacks."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.config.settings import Settings, setting
from rl_runner.errors import InputError


@dataclass(frozen=True, kw_only=True)
class AtariSettings(Settings):
    prefix = "env.wrappers.atari."

    screen_size: int = setting(84, "pixels on each side of a frame", at_least=16, at_most=1024)
    frame_skip: int = setting(4, "emulator frames in an env step", at_least=1)
    noop_max: int = setting(30, "most no-op frames at the start of a game", at_least=0)
    grayscale_obs: bool = setting(True, "grey frames; false: colour")
    frame_stack: int = setting(4, "frames in an observation", at_least=1, at_most=64)
    terminal_on_life_loss: bool = setting(False, "a lost life ends the episode, not the game")
    fire_on_reset: bool = setting(False, "press FIRE at the start, and after each lost life")
    clip_reward: bool = setting(False, "replace each reward by its sign")

    def emulator_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """What `gymnasium.make` gets: the wrapper skips the frames, and counts the steps."""
        if given.get("frameskip", 1) != 1:
            raise InputError(
                "env.frameskip would multiply with env.wrappers.atari.frame_skip. "
                "Set only the second."
            )
        # The wrapper reads the screen itself, so the env's own observation should be cheap.
        cheapest = "grayscale" if self.grayscale_obs else "rgb"
        if given.get("obs_type", cheapest) != cheapest:
            raise InputError(
                "env.obs_type has no effect under env.wrappers.atari. Set its grayscale_obs, or "
                "turn it off with env.wrappers.atari=null, in env.training and env.evaluation too."
            )
        if given.get("continuous") and (self.noop_max or self.fire_on_reset):
            raise InputError(
                "With env.continuous, a reset cannot press the buttons. Set "
                "env.wrappers.atari.noop_max=0 and env.wrappers.atari.fire_on_reset=false."
            )
        return {**given, "frameskip": 1, "obs_type": cheapest, "max_episode_steps": -1}

    def wrap(self, env: gym.Env, max_episode_steps: int | None) -> gym.Env:
        game: Any = env.unwrapped
        if self.noop_max and game.get_action_meanings()[0] != "NOOP":
            raise InputError(
                "This game has no no-op action. Set env.wrappers.atari.noop_max=0, or give it one "
                "with env.full_action_space=true."
            )
        env = gym.wrappers.AtariPreprocessing(
            env,
            noop_max=self.noop_max,
            frame_skip=self.frame_skip,
            screen_size=self.screen_size,
            grayscale_obs=self.grayscale_obs,
        )
        if max_episode_steps not in (None, -1):
            env = gym.wrappers.TimeLimit(env, max_episode_steps)
        env = AtariEpisodes(env, self)
        if self.frame_stack > 1:
            env = gym.wrappers.FrameStackObservation(env, self.frame_stack)
        return env


class AtariEpisodes(gym.Wrapper):
    """Lost lives, FIRE and clipping. The reset after a lost life goes on with the same game."""

    _MOST_RESETS = 10

    def __init__(self, env: gym.Env, settings: AtariSettings) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        self.settings, self.ale = settings, game.ale
        meanings = game.get_action_meanings()
        fires = settings.fire_on_reset and "FIRE" in meanings
        self.fire_action = meanings.index("FIRE") if fires else None
        self.lives = 0
        self.game_in_progress: tuple[Any, dict[str, Any]] | None = None

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        lives_before, self.lives = self.lives, self.ale.lives()
        # Some games show 0 lives for a while before they end: that end is the episode's.
        lost_life = 0 < self.lives < lives_before and not (terminated or truncated)
        self.game_in_progress = None
        if lost_life and self.settings.terminal_on_life_loss:
            self.game_in_progress, terminated = (observation, info), True
        elif lost_life and self.fire_action is not None:  # as the reset after a lost life would
            observation, more, terminated, truncated, info = self.env.step(self.fire_action)
            reward, self.lives = float(reward) + float(more), self.ale.lives()
        if self.settings.clip_reward:
            reward = float(np.sign(float(reward)))
        return observation, reward, terminated, truncated, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        start = self.game_in_progress if seed is None else None
        self.game_in_progress = None
        for _ in range(self._MOST_RESETS):
            observation, info = start or self.env.reset(seed=seed, options=options)
            if self.fire_action is None:
                break
            observation, _, terminated, truncated, info = self.env.step(self.fire_action)
            if not (terminated or truncated):
                break
            start = seed = None
        else:  # every game ends on FIRE, as under a very short time limit: start one without it
            observation, info = self.env.reset(options=options)
        self.lives = self.ale.lives()
        return observation, info
