"""The training loop: four parts and a clock."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from rl_runner.algorithms.base import Algorithm, UpdateResult
from rl_runner.core.tensors import to_tensors
from rl_runner.data.dataset import Dataset
from rl_runner.data.store import Picker, Store
from rl_runner.models.reward_scale import RewardScale
from rl_runner.training.collector import Collector
from rl_runner.training.learners import FromReplay, Learner
from rl_runner.training.sources import Source

_STEPS_FOR_STATISTICS = 500
_SHARE_WITH_IMITATION = 0.25
_PARTS = ("source", "store", "picker", "learner")


@dataclass
class Trainer:
    """Steps come from a source and are kept in a store, where a picker gets a learner's batches.

    Between a turn's updates and the next `collect`, `state_dict` holds all that it needs to go on.
    """

    algorithm: Algorithm
    source: Source
    store: Store
    picker: Picker
    learner: Learner
    total_steps: int
    """The step that the run ends at: `total_timesteps`, rounded up to what the parts can do."""
    stride: int = 0
    """The steps that its source would give in one call, which the log does not break up."""
    step: int = field(default=0, init=False)

    @property
    def has_learned_ahead(self) -> bool:
        """It has made all the updates that come before its first step, and there were some."""
        return False

    def begin(self) -> None:
        """A new run's start. A resumed one loads its state instead."""
        self.source.begin()

    def collect(self, until: int, should_pause: Callable[[], object] = bool) -> bool:
        """Go on to the step `until` at the most, and say whether updates have fallen due."""
        store, interval, before = self.store, self.learner.interval, self.step
        steps, due = 1, before - before % interval + interval
        if due - before > store.num_envs:
            steps = min(-((before - min(until, due)) // store.num_envs), store.room)
        block = self.source.collect(steps, should_pause)
        slots = store.add(block)
        self.picker.notice(block, slots)
        self.step += slots.stop - slots.start
        return self.step >= due

    def updates(self) -> Iterator[UpdateResult]:
        return self.learner.learn(self.picker, self.step - self.store.num_envs, self.step)

    def restart_episodes(self, envs: np.ndarray) -> None:
        """Leave the masked envs' episodes as a time limit would, and start fresh ones."""
        self.store.truncate(envs, self.source.restart_episodes(envs))
        self.picker.truncate(envs)
        self.algorithm.preprocessor.meet_new_envs()

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("algorithm", *_PARTS)}
        return {"step": self.step, **parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """All but the algorithm's, which `load_algorithm` loads before anything is written."""
        self.step = state["step"]
        for name in _PARTS:
            getattr(self, name).load_state_dict(state[name])


@dataclass(kw_only=True)
class DataFirst(Trainer):
    """Before its first env step it learns from recorded ones, in rounds between which it can stop.

    To an algorithm's clock, each of those updates is an env step.
    """

    dataset: Dataset
    scale: RewardScale | None
    data_updates: int
    imitation: float
    updates_in_a_round: int
    made: int = field(default=0, init=False)
    """Of the `data_updates`."""
    _due: int = field(default=0, init=False)

    @property
    def has_learned_ahead(self) -> bool:
        return 0 < self.made == self.data_updates

    def begin(self) -> None:
        super().begin()
        self.take_in_the_data()

    def take_in_the_data(self) -> None:
        """Into the statistics of observations and rewards."""
        algorithm, data = self.algorithm, self.dataset
        if algorithm.preprocessor.has_statistics():
            for rows in data.side_by_side(_STEPS_FOR_STATISTICS):
                algorithm.preprocessor(to_tensors(data.observations[rows], algorithm.device), True)
            algorithm.preprocessor.meet_new_envs()
        if self.scale is not None:
            names = ("rewards", "terminated", "truncated")
            steps = data.side_by_side(_STEPS_FOR_STATISTICS)
            self.scale.take_in({n: getattr(data, n)[rows] for n in names} for rows in steps)

    def collect(self, until: int, should_pause: Callable[[], object] = bool) -> bool:
        if self.made == self.data_updates:
            return super().collect(until, should_pause)
        self._take_a_round(self.data_updates)
        return True

    def updates(self) -> Iterator[UpdateResult]:
        learner = cast(FromReplay, self.learner)
        if (weight := learner.algorithm.imitation) is not None:
            weight.fill_(self.imitation * max(1 - self._faded(), 0))
        due, self._due = self._due, 0
        return learner.make_updates(self.picker, due) if due else super().updates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"made": self.made, "data": self.dataset.digest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.made = state["made"]

    def _take_a_round(self, until: int) -> None:
        """Schedules move only between whole rounds, so it is of no account where one is cut."""
        start = self.made - self.made % self.updates_in_a_round
        self.algorithm.advance(start, self._progress_at(start))
        self._due = min(start + self.updates_in_a_round, until) - self.made
        self.made += self._due

    def _progress_at(self, updates: int) -> float:
        return 0.0

    def _faded(self) -> float:
        return self.algorithm.furthest_progress / _SHARE_WITH_IMITATION


@dataclass(kw_only=True)
class DataOnly(DataFirst):
    """It takes no env step, so its clock counts updates."""

    clock: Collector

    def collect(self, until: int, should_pause: Callable[[], object] = bool) -> bool:
        self._take_a_round(min(until, self.total_steps))
        self.step = self.clock.global_step = self.made
        return True

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.clock.global_step = self.step

    def _progress_at(self, updates: int) -> float:
        return updates / self.total_steps

    def _faded(self) -> float:
        return 0.0
