"""One training env, stepped across its episodes, with a record of its latest games."""

import math
import struct
import zlib
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym

from rl_runner.envs.episodes import Episode, InfoReader, ScoreKeeper, as_reward, score_of
from rl_runner.envs.layers import layers_in
from rl_runner.envs.making.turns import Turns
from rl_runner.envs.restoring.inner_state import (
    Start,
    emulator_state,
    generator_states,
    held_by,
    numbers_in,
    own_states,
    set_in_layers,
    tables_in,
)
from rl_runner.system.object_graph import Held
from rl_runner.system.own_state import has_own_state, restored

# Resuming plays two stretches of whole games again. Starting one takes a look through the env.
_LEAST_STEPS_IN_A_STRETCH = 500


class Restart(NamedTuple):
    observation: Any
    episode: Episode | None
    """None where a wrapper ended the episode and the game goes on, as after a lost life."""


Outcome = tuple[Any, float, bool, bool, Restart | None]
"""The true next observation, the reward, terminated, truncated, and the reset if one followed."""


@dataclass
class Stretch:
    """Whole games, and how the first of them began."""

    start: Start
    is_seeded: bool
    """It began with the env's first reset, so nothing is left over from earlier games."""
    opaque: list[Held] = field(default_factory=list)
    actions: bytearray = field(default_factory=bytearray)
    attributes: list[tuple[int, str, Any]] = field(default_factory=list)
    """Those that were set from outside, each after so many bytes of actions. -1 is before it."""
    steps: int = 0
    scores: int = 0
    """A checksum of its finished games."""


class TrackedEnv:
    def __init__(self, env: gym.Env, read_info: InfoReader) -> None:
        self.env, self.read_info = env, read_info
        self.keeper = next(each for each in layers_in(env) if isinstance(each, ScoreKeeper))
        self.turns = next((each for each in layers_in(env) if isinstance(each, Turns)), None)
        self.needs_replay = not has_own_state(env.unwrapped)
        self.seed = 0
        self.attributes: dict[str, Any] = {}
        """The latest value of each that was set from outside, as it is stored."""
        self.first_numbers: dict[str, Any] = {}
        self._tables: set[str] = set()
        self.begin(Stretch(Start({}), True))

    def reset(self, seed: int) -> Any:
        # Gymnasium's own generator follows from the seed. Others need not.
        states = generator_states(held_by(self.env))
        unseeded = {path: state for path, state in states.items() if path != "env._np_random"}
        self.seed = seed
        self.begin(Stretch(Start(unseeded), True))
        observation, _ = self.env.reset(seed=seed)
        self.first_numbers = numbers_in(held_by(self.env))
        return observation

    def step(self, action: Any) -> Outcome:
        if self.needs_replay:
            self.actions.extend(action)  # its bytes
        self.length += 1
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = reward if type(reward) is float else as_reward(reward)
        self.wrapped_score += reward
        if self.read_info.names:
            self.read_info.add(self.info_totals, info)
            self.extras = self.read_info.extras(info)
        if not (terminated or truncated):
            return observation, reward, False, False, None
        # An env may write the next episode's first observation into the same array.
        final_observation = deepcopy(observation)
        return final_observation, reward, bool(terminated), bool(truncated), self._restart(info)

    def set_attribute(self, name: str, value: Any) -> None:
        """`value` is as it is stored."""
        set_in_layers(self.env, name, restored(value))
        self.attributes[name] = value
        if self.needs_replay:
            self.stretches[-1].attributes.append((len(self.actions), name, value))

    def begin(self, stretch: Stretch, after: Sequence[Stretch] = ()) -> None:
        stretch.attributes += [(-1, name, value) for name, value in self.attributes.items()]
        self.stretches, self.actions = [*after, stretch], stretch.actions
        self.length, self.wrapped_score = 0, 0.0
        self.info_totals: Episode = {}

    @property
    def score(self) -> float:
        """Of the game so far, from as far below the wrappers as rewards are numbers."""
        return self.wrapped_score if math.isnan(self.keeper.score) else self.keeper.score

    def _restart(self, info: dict[str, Any]) -> Restart:
        episode = score_of(self.score, self.length if self.turns is None else self.turns.moves)
        episode |= self.read_info.finish(dict(self.info_totals), info)  # the game may go on
        stretch, following = self.stretches[-1], list[Stretch]()
        is_full = self.needs_replay and stretch.steps + self.length >= _LEAST_STEPS_IN_A_STRETCH
        # A wrapper may draw before it passes the reset on, and step the env too.
        of_wrappers = self._start_of_wrappers() if is_full else None

        def before_reset() -> None:
            episode["episode_return"] = self.score
            if of_wrappers is not None:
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
        self.length, self.wrapped_score, self.info_totals = 0, 0.0, {}
        if following:
            self.begin(following[0], after=[stretch])
        return Restart(observation, episode)

    def _start_of_wrappers(self) -> Start:
        return self._start_from(held_by(self.env, base=False))._replace(own=own_states(self.env))

    def _next_stretch(self, of_wrappers: Start) -> Stretch:
        held = held_by(self.env, wrappers=False, without=self._tables)
        self._tables |= tables_in(held)
        base = self._start_from(held)
        start = Start(
            of_wrappers.generators | base.generators,
            emulator_state(self.env.unwrapped),
            of_wrappers.numbers | base.numbers,
            of_wrappers.own,
        )
        return Stretch(start, False, [item for item in held if item.is_opaque])

    def _start_from(self, held: list[Held]) -> Start:
        changed = {p: n for p, n in numbers_in(held).items() if n != self.first_numbers.get(p)}
        return Start(generator_states(held), numbers=changed)
