"""A group of envs as arrays, and the group that steps plain envs one after another."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rl_runner.envs.episodes import Episode, InfoReader
from rl_runner.envs.groups.goals import Judge
from rl_runner.envs.making.adapters import EpisodeSeeds
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.randomizing import Randomized, Range, putting_back, ranges_for
from rl_runner.envs.restoring.outside import Outside
from rl_runner.envs.restoring.replaying import Restored, bring_back, state_of
from rl_runner.envs.restoring.tracking import TrackedEnv
from rl_runner.errors import RunError
from rl_runner.spaces import ObservationLayout, UnfitObservationError
from rl_runner.system.generators import generator_state, global_generators, set_generator_state


class Step(NamedTuple):
    """A row for each env, at each of the move's steps. The arrays are new, or never written to."""

    next_observations: np.ndarray
    """The true ones: an episode's last, never the next episode's first."""
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    observations: np.ndarray
    """Those to act on next."""
    any_ended: bool = False
    episodes: Sequence[Episode] = ()
    skipped: np.ndarray | None = None
    """The envs that spent this step on a reset. They count as terminated, without a reward."""
    extras: np.ndarray | None = None
    """[envs, keys]: the numbers in the infos that the algorithm reads, if it reads any."""

    def columns(self, may_skip: bool = True) -> dict[str, np.ndarray]:
        """What every store keeps of it."""
        kept = {"rewards": self.rewards, "terminated": self.terminated, "truncated": self.truncated}
        if may_skip:
            skipped = self.skipped
            kept["valid"] = np.ones(len(self.rewards), bool) if skipped is None else ~skipped
        if self.extras is not None:
            kept["extras"] = self.extras
        return kept


class EnvGroup:
    """It resets each env by itself when an episode ends."""

    count: int
    """Of its rows."""
    seats = 1
    """The rows of each env."""
    env: Any
    process_ids: Sequence[int] = ()
    tensor_env: Any = None
    can_run_ahead = False
    """Whether its moves tell `as_seen` what is acted on next, so that many can be made at once."""
    may_skip = False
    """Whether an env may spend a step on a reset, or an agent be absent."""
    ranges: Mapping[str, Range] = {}
    """Of the attributes that are drawn for each episode. Known once it is open."""
    _judge: Judge

    def open(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def reset(self, seeds: Sequence[int | None]) -> np.ndarray:
        """The envs that have a seed. Gives a row for each env, of which only theirs count."""
        raise NotImplementedError

    @staticmethod
    def begin_step(actions: Any) -> Any:
        """The move: as much of a step as is a function of tensors, and is compiled with acting."""
        return actions

    def step(self, move: Any) -> Step:
        """Takes what `begin_step` gave, as arrays."""
        raise NotImplementedError

    def judge(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """What a goal env's method of this name gives for each pair of goals, if it has one."""
        return self._judge(name, achieved, desired)

    def set_attribute(self, name: str, value: Any) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """`envs` has an item for each env object, and `globals` one for each process."""
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any], rows: np.ndarray) -> list[Restored]:
        """`rows` are the observations at which it was saved."""
        raise NotImplementedError


class NoEnvs(EnvGroup):
    """For a run that learns from recorded steps alone."""

    count = 1

    def open(self) -> None:
        pass

    def close(self) -> None:
        pass

    def set_attribute(self, name: str, value: Any) -> None:
        raise RunError("set_env_attr: with total_timesteps=0 there is no training env")

    def state_dict(self) -> dict[str, Any]:
        return {"envs": [], "globals": []}


class PlainEnvs(EnvGroup):
    def __init__(
        self, recipe: Recipe, layout: ObservationLayout, read_info: InfoReader, numbers: range
    ) -> None:
        """`numbers` are those of its envs among all of the run."""
        self.recipe, self.layout, self.read_info = recipe, layout, read_info
        self.numbers: Sequence[int] = numbers
        self.count, self._none_ended = len(numbers), np.zeros(len(numbers), bool)
        self._opened = ExitStack()

    def open(self) -> None:
        made = [self._opened.enter_context(self.recipe.opened(n)) for n in self.numbers]
        self._outside = Outside(made[0], [self.recipe.creator()], trusting=True)
        self._outside.start_watching()
        if self.recipe.borrowed is not None:
            made = [EpisodeSeeds(env, self.recipe.borrowed) for env in made]
        self.ranges = ranges_for(made[0], self.recipe)
        if self.ranges:
            self._opened.enter_context(putting_back(made[0], self.ranges))
            made = [Randomized(env, self.ranges) for env in made]
        self.envs = [TrackedEnv(env, self.read_info) for env in made]
        self.env, self._judge = made[0], Judge(made[0])
        self._first_globals = global_states()

    def close(self) -> None:
        self._opened.close()

    def reset(self, seeds: Sequence[int | None]) -> np.ndarray:
        rows = self.layout.empty(len(seeds))
        for env, first in zip(self.envs, range(0, len(seeds), self.seats), strict=True):
            if (seed := seeds[first]) is not None:
                seen = self._seen_in(env.reset(seed))
                rows[first : first + self.seats] = self._stack(seen, first)
        return rows

    def step(self, actions: np.ndarray) -> Step:
        outcomes = list(map(TrackedEnv.step, self.envs, np.ascontiguousarray(actions)))
        seen, rewards, terminated, truncated, restarts = zip(*outcomes, strict=True)
        after, reward_array = self._stack(seen), np.array(rewards, np.float32)
        extras = np.array([env.extras for env in self.envs], "f") if self.read_info.kept else None
        if not any(restarts):
            none = self._none_ended
            return Step(after, reward_array, none, none, after, False, (), None, extras)
        rows, episodes = after.copy(), []
        for index, restart in enumerate(restarts):
            if restart is not None:
                rows[index] = self._stack([restart.observation], index)[0]
                episodes += [restart.episode] if restart.episode else []
        ends = np.array(terminated), np.array(truncated)
        return Step(after, reward_array, *ends, rows, True, episodes, extras=extras)

    def set_attribute(self, name: str, value: Any) -> None:
        for env in self.envs:
            env.set_attribute(name, value)

    def state_dict(self) -> dict[str, Any]:
        """With the global generators that have been drawn from, which envs may do."""
        drawn = drawn_globals(self._first_globals)
        outside = {"outside": self._outside.changes()}
        return {"envs": [state_of(env) | outside for env in self.envs], "globals": [drawn]}

    def load_state_dict(self, state: dict[str, Any], rows: np.ndarray) -> list[Restored]:
        each = zip(self.envs, state["envs"], np.split(rows, len(self.envs)), strict=True)
        found = [bring_back(env, saved, partial(self._shows, own)) for env, saved, own in each]
        set_globals(state["globals"])
        lost = self._outside.unlike(state["envs"][0]["outside"])
        found = [own._replace(changed=[*own.changed, *lost]) for own in found]
        return [own for own in found for _ in range(self.seats)]

    def _seen_in(self, observation: Any) -> Sequence[Any]:
        """What each of an env's seats sees."""
        return [observation]

    def _shows(self, rows: np.ndarray, observation: Any) -> bool:
        return self.layout.stack(self._seen_in(observation)).tobytes() == rows.tobytes()

    def _stack(self, observations: Sequence[Any], first: int = 0) -> np.ndarray:
        try:
            return self.layout.stack(observations)
        except UnfitObservationError as error:
            number = self.numbers[(first + error.index) // self.seats]
            raise RunError(f"env {number} gave {error}") from None


def global_states() -> dict[str, Any]:
    return {name: generator_state(generator) for name, generator in global_generators().items()}


def drawn_globals(first: dict[str, Any]) -> dict[str, Any]:
    return {name: state for name, state in global_states().items() if state != first.get(name)}


def set_globals(of_processes: list[dict[str, Any]]) -> None:
    for drawn in of_processes[:1]:
        for name, generator in global_generators().items():
            if name in drawn:
                set_generator_state(generator, drawn[name])
