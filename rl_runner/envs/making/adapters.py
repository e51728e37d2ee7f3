"""The outermost wrappers: a mask goes beside its observation, and mixed actions come flat."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rl_runner.envs.layers import all_have, layers_in
from rl_runner.envs.making.agents import mask_in
from rl_runner.errors import InputError, RunError
from rl_runner.spaces import ActionLayout, joined_mask
from rl_runner.system.generators import seed_global


class Masks:
    """Reads the masks of an env, or of a batch of them, from wherever it offers them."""

    def __init__(self, env: Any) -> None:
        self.space, layers = space_of(env, "action"), layers_in(env)
        owner: Any = next((each for each in layers if hasattr(each, "action_masks")), None)
        self.method = None if owner is None else owner.action_masks
        if owner is not None and not callable(self.method):
            self.method = lambda: deepcopy(owner.action_masks)
        if self.method is None and all_have(base := layers[-1], "action_masks"):
            self.method = lambda: list(base.call("action_masks"))

    def is_offered(self, observation: Any, info: Any) -> bool:
        """Without calling the env, whose method of this name may mean something else."""
        return self.method is not None or self.find(observation, info) is not None

    def find(self, observation: Any, info: Any) -> Any:
        """None if there is none."""
        if self.method is not None:
            return self.method()
        return mask_in(observation, info)

    def read(self, observation: Any, info: Any, count: int | None = None) -> Any:
        """As one flat array, or with `count` as a row for each of so many envs."""
        if (mask := self.find(observation, info)) is None:
            raise RunError(
                "algo.action_mask=true, but the env gave no mask. It needs the method "
                'action_masks(), or "action_mask" in every info or in its observation'
            )
        return joined_mask(self.space, mask, count)


class MaskReader(gym.Wrapper):
    """Its observations are pairs of the env's and a mask. The space stays the env's."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.masks = Masks(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return (observation, self.masks.read(observation, info)), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:  # nothing is chosen here, and the env may have no mask to give
            mask = np.ones(sum(ActionLayout(self.action_space).counts), bool)
        else:
            mask = self.masks.read(observation, info)
        return (observation, mask), reward, terminated, truncated, info


class FlatActions(gym.ActionWrapper):
    """Takes a Dict or Tuple action as one vector. The space stays the env's."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.layout = ActionLayout(env.action_space)

    def action(self, action: np.ndarray) -> Any:
        return self.layout.structured(part[0] for part in self.layout.split(action[None]))


def space_of(env: Any, role: str, name: str = "The env") -> Any:
    """Of one env's observations or actions, also where it is one of many."""
    attribute = "single_" * isinstance(env, VectorEnv) + f"{role}_space"
    if not isinstance(space := getattr(env, attribute, None), gym.Space):
        raise InputError(f"{name} needs an {attribute} from gymnasium.spaces, and has {space!r}.")
    return space


class EpisodeSeeds(gym.Wrapper):
    """The global generators that the env seeds are `borrowed`. They are seeded anew for each step,
    so that no copy depends on what the others have drawn, and each can be played again alone.
    """

    def __init__(self, env: gym.Env, borrowed: Sequence[str]) -> None:
        super().__init__(env)
        self.borrowed, self.seeds = tuple(borrowed), np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.seeds = np.random.default_rng([seed, 1])  # not what the env makes of this seed
        self._lend()
        return self.env.reset(seed=self._draw() if seed is None else seed, options=options)

    def step(self, action: Any) -> Any:
        self._lend()
        return self.env.step(action)

    def _lend(self) -> None:
        for name in self.borrowed:
            seed_global(name, self._draw())

    def _draw(self) -> int:
        return int(self.seeds.integers(2**31))


def adapted(env: gym.Env, is_masked: bool) -> gym.Env:
    if isinstance(getattr(env, "action_space", None), gym.spaces.Dict | gym.spaces.Tuple):
        env = FlatActions(env)
    return MaskReader(env) if is_masked else env
