"""A short check, before training, that an env keeps Gymnasium's contract."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.envs.episodes import OldApiError, as_reward, unpacked
from rl_runner.envs.layers import layers_in, pettingzoo_classes
from rl_runner.envs.making.adapters import Masks
from rl_runner.envs.restoring.inner_state import own_states
from rl_runner.envs.restoring.outside import go_back
from rl_runner.errors import InputError, RunError
from rl_runner.spaces import ActionLayout, ObservationLayout, UnfitObservationError
from rl_runner.system.generators import bookmark_of, global_generators
from rl_runner.system.signatures import signature_of

UNREPEATABLE = (
    "Two resets of {} with one seed gave different observations, so a seed may not fix this run. "
    "Draw from self.np_random, or seed your own generators in reset."
)
_SIGNATURES = """\
Gymnasium's are:
    def reset(self, *, seed=None, options=None):  # calls super().reset(seed=seed)
        return observation, info
    def step(self, action):
        return observation, reward, terminated, truncated, info"""


class Objection(str):
    """Among warnings, one for which a run is refused unless it has begun already."""


def check_contract(
    env: gym.Env, name: str, layout: ObservationLayout, may_raise: bool = False
) -> Iterator[str]:
    """Resets it twice and takes a step. Refuses what cannot work, and gives warnings.

    With `may_raise`, an error of the env's own in that step is left for training to meet.
    """
    with naming_the_fault(env, name):
        marks = list(map(bookmark_of, global_generators().values()))  # which a run seeds too
        observation, _ = unpacked(env.reset(seed=0), 2)
        first = layout.stack([observation])
        go_back(marks)
        observation, info = unpacked(env.reset(seed=0), 2)
        require_a_choice(layout, again := layout.stack([observation]), "its reset")
    yield from doubts(first, again, Masks(env).is_offered(observation, info), layout, name)
    with leaving_to_training(may_raise), naming_the_fault(env, name):
        action = ActionLayout(env.action_space).trial(1, layout.masks_in(again))[0]
        observation, reward, *_ = unpacked(env.step(action), 5)
        layout.stack([observation]), as_reward(reward), own_states(env)


@contextmanager
def leaving_to_training(may_raise: bool) -> Iterator[None]:
    """An error of the env's own, if it `may_raise`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not may_raise:
            raise


def doubts(
    first: np.ndarray, again: np.ndarray, offers_masks: bool, layout: ObservationLayout, name: str
) -> Iterator[str]:
    """`first` and `again` are what two resets with one seed gave."""
    if offers_masks and not layout.is_masked:
        yield (
            f"{name} offers an action mask, which this run does not use. With PPO, A2C, PQN or "
            "the DQN family, set algo.action_mask=true."
        )
    if first.tobytes() != again.tobytes():
        yield UNREPEATABLE.format(name)


def require_a_choice(
    layout: ObservationLayout, rows: np.ndarray, who: str = "env {}", count: int = 0
) -> None:
    """With the `count` of envs, the rows may be those of several steps."""
    if (row := layout.find_dead_end(rows)) is not None:
        index = row % (count or len(rows))
        raise RunError(f"{who.format(index)} gave a mask that allows no action, in a live episode")


@contextmanager
def naming_the_fault(env: Any, name: str) -> Iterator[None]:
    try:
        yield
    except UnfitObservationError as error:
        raise InputError(f"{name} gave {error}.") from None
    except RunError as error:
        raise InputError(f"{name}: {error}.") from None
    except (OldApiError, TypeError, ValueError) as error:
        if not (fault := error if isinstance(error, OldApiError) else _old_method_in(env)):
            raise
        own = signature_of(type(env.unwrapped).reset)
        raise InputError(
            f"{name} does not have Gymnasium's methods: {fault}.\n"
            f"Its own is reset{own}. {_SIGNATURES}"
        ) from None


def _old_method_in(env: Any) -> str | None:
    """Wrappers trip over one in words of their own, so each layer is tried, the innermost first."""
    layers = layers_in(env, inside_too=True)
    for layer in [] if isinstance(layers[-1], pettingzoo_classes()) else reversed(layers):
        try:
            if hasattr(layer, "unwrapped"):  # which a tensor env lacks
                signature_of(layer.reset).bind(seed=0, options=None)
        except TypeError as error:
            return f"reset {error}"
        try:
            if isinstance(layer, gym.Env):
                unpacked(layer.reset(seed=0), 2)
                unpacked(layer.step(ActionLayout(layer.action_space).trial(1)[0]), 5)
        except Exception as error:
            return str(error) if isinstance(error, OldApiError) else None
    return None
