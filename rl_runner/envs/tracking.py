"""One training env, stepped across its episodes, and able to play its latest games again."""

import json
import math
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np

from rl_runner.envs.inner_state import (
    Start,
    describe,
    emulator_state,
    generator_states,
    held_by,
    numbers_in,
    restore,
    set_numbers,
    tables_in,
)
from rl_runner.system.object_graph import Held, differing
from rl_runner.system.own_state import restored, stored

# Resuming plays two stretches of whole games again. Starting one takes a look through the env.
_LEAST_STEPS_IN_A_STRETCH = 500

Episode = dict[str, float]
"""An episode's metrics."""


class ScoreKeeper(gym.Wrapper):
    """Sits below the configured wrappers, so it sees raw rewards and only real resets."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score = 0.0
        self.before_reset: Callable[[], None] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        # Only the first counts: a wrapper may reset several times over.
        call, self.before_reset = self.before_reset, None
        if call is not None:
            call()
        self.score = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.score += float(outcome[1])
        return outcome


class Restart(NamedTuple):
    observation: Any
    episode: Episode | None
    """None where a wrapper ended the episode and the game goes on, as after a lost life."""


Outcome = tuple[Any, SupportsFloat, bool, bool, Restart | None]
"""The true next observation, the reward, terminated, truncated, and the reset if one followed."""


@dataclass
class _Stretch:
    """Whole games, and how the first of them began."""

    start: Start
    is_seeded: bool
    """It began with the env's first reset, so nothing is left over from earlier games."""
    opaque: list[Held] = field(default_factory=list)
    actions: bytearray = field(default_factory=bytearray)
    steps: int = 0
    scores: int = 0
    """A checksum of its finished games."""


class Replay(NamedTuple):
    is_astray: bool
    changed: Sequence[str] = ()
    """The attributes that are not as they were, although the games came out the same."""


class TrackedEnv:
    def __init__(self, env: gym.Env, info_names: Sequence[str]) -> None:
        self.env, self.info_names = env, info_names
        keeper: Any = env
        while not isinstance(keeper, ScoreKeeper):
            keeper = keeper.env
        self.keeper: ScoreKeeper = keeper
        self.seed = 0
        self._tables: set[str] = set()
        self._first_numbers: dict[str, Any] = {}
        self._begin(_Stretch(Start({}), True))

    def reset(self, seed: int) -> Any:
        # Gymnasium's own generator follows from the seed. Others need not.
        states = generator_states(held_by(self.env))
        unseeded = {path: state for path, state in states.items() if path != "env._np_random"}
        self.seed = seed
        self._begin(_Stretch(Start(unseeded), True))
        observation, _ = self.env.reset(seed=seed)
        self._first_numbers = numbers_in(held_by(self.env))
        return observation

    def step(self, action: Any) -> Outcome:
        self.actions += action.tobytes()
        self.length += 1
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.wrapped_score += float(reward)
        if not (terminated or truncated):
            return observation, reward, False, False, None
        # An env may write the next episode's first observation into the same array.
        final_observation = deepcopy(observation)
        return final_observation, reward, bool(terminated), bool(truncated), self._restart(info)

    def state_dict(self) -> dict[str, Any]:
        """How the latest games began, and every action since. Copies of envs cannot be trusted."""
        first = self.stretches[0]
        checksums, hidden = describe(self.env, self.stretches[-1].opaque)
        actions = b"".join(stretch.actions for stretch in self.stretches)
        return {
            "seed": self.seed,
            "is_seeded": first.is_seeded,
            "generators": first.start.generators_as_text(),
            "emulator": np.frombuffer(first.start.emulator, np.uint8).copy(),
            "numbers": stored(first.start.numbers or {}, "numbers"),
            "actions": np.frombuffer(actions, np.uint8).copy(),
            "check": self._scores(),
            "fingerprint": checksums,
            "hidden": [] if first.is_seeded else hidden,
        }

    def replay(self, state: dict[str, Any], is_latest: Callable[[Any], bool]) -> Replay:
        """`is_latest` tells whether an observation is the one at which `state` was saved."""

        def comes_out_alike(numbers: dict[str, Any] | None) -> bool:
            with suppress(Exception):  # it has changed, or refuses an action in another game
                return (
                    is_latest(self._play_again(state, numbers)) and self._scores() == state["check"]
                )
            return False

        # A number may be handed on between games, as a sticky action is. But it may as well be a
        # handle of the process that saved it, so numbers are set only as a last resort.
        if not comes_out_alike(None):
            own = numbers_in(held_by(self.env))
            if state["is_seeded"] or not comes_out_alike(
                self._first_numbers | restored(state["numbers"])
            ):
                set_numbers(self.env, own)
                return Replay(True)
        saved = state["fingerprint"]
        return Replay(False, differing(saved, describe(self.env, [])[0]) if saved else ())

    def _play_again(self, state: dict[str, Any], numbers: dict[str, Any] | None) -> Any:
        self.seed, is_seeded = state["seed"], state["is_seeded"]
        start = Start(
            json.loads(state["generators"]), state["emulator"].tobytes(), restored(state["numbers"])
        )
        if not is_seeded:
            self.env.reset(seed=self.seed)  # which makes the generators that are then set
            self._first_numbers = self._first_numbers or numbers_in(held_by(self.env))
        restore(self.env, start)
        set_numbers(self.env, numbers or {})
        opaque = [item for item in held_by(self.env) if item.is_opaque]
        observation, _ = self.env.reset(seed=self.seed if is_seeded else None)
        self._first_numbers = self._first_numbers or numbers_in(held_by(self.env))
        self._begin(_Stretch(start, is_seeded, opaque))
        space = self.env.action_space
        for action in state["actions"].view(space.dtype).reshape(-1, *(space.shape or ())):
            observation, _, _, _, restart = self.step(action)
            observation = observation if restart is None else restart.observation
        return observation

    def _begin(self, stretch: _Stretch, after: Sequence[_Stretch] = ()) -> None:
        self.stretches, self.actions = [*after, stretch], stretch.actions
        self.length, self.wrapped_score = 0, 0.0

    def _restart(self, info: dict[str, Any]) -> Restart:
        episode = {"episode_return": self.keeper.score, "episode_length": self.length}
        episode |= info_numbers(info, self.info_names)
        stretch, following = self.stretches[-1], list[_Stretch]()
        is_full = stretch.steps + self.length >= _LEAST_STEPS_IN_A_STRETCH
        # A wrapper may draw before it passes the reset on, and step the env too.
        of_wrappers = self._start_from(held_by(self.env, base=False) if is_full else [])

        def before_reset() -> None:
            episode["episode_return"] = self.keeper.score
            if is_full:
                following.append(self._next_stretch(of_wrappers))

        self.keeper.before_reset = before_reset
        observation, _ = self.env.reset()
        if self.keeper.before_reset is not None:
            self.keeper.before_reset = None
            return Restart(observation, None)
        stretch.steps += self.length
        stretch.scores = zlib.crc32(
            struct.pack("dq", self.wrapped_score, self.length), stretch.scores
        )
        self.length, self.wrapped_score = 0, 0.0
        if following:
            self._begin(following[0], after=[stretch])
        return Restart(observation, episode)

    def _next_stretch(self, of_wrappers: Start) -> _Stretch:
        held = held_by(self.env, wrappers=False, without=self._tables)
        self._tables |= tables_in(held)
        own, emulator = self._start_from(held), emulator_state(self.env.unwrapped)
        start = Start(
            of_wrappers.generators | own.generators, emulator, of_wrappers.numbers | own.numbers
        )
        return _Stretch(start, False, [item for item in held if item.is_opaque])

    def _start_from(self, held: list[Held]) -> Start:
        changed = {p: n for p, n in numbers_in(held).items() if n != self._first_numbers.get(p)}
        return Start(generator_states(held), numbers=changed)

    def _scores(self) -> list[Any]:
        return [self.keeper.score, self.wrapped_score, [each.scores for each in self.stretches]]


def info_numbers(info: Mapping[str, Any], names: Sequence[str]) -> dict[str, float]:
    """`is_success` and the named numbers in an episode's last info. a.b names info["a"]["b"]."""
    numbers = {}
    for name in ("is_success", *names) if info else ():
        value: Any = info
        with suppress(KeyError, IndexError, TypeError, ValueError):
            for key in [name] if name in info else name.split("."):
                value = value[key]
            if math.isfinite(number := np.asarray(value).item()):
                numbers[name if name == "is_success" else f"info_{name}"] = float(number)
    return numbers


def success_rate(episodes: Sequence[Mapping[str, float]]) -> float | None:
    """None if no episode says. Some envs set `is_success` only when it is true."""
    said = [episode["is_success"] != 0 for episode in episodes if "is_success" in episode]
    return sum(said) / len(episodes) if said else None
