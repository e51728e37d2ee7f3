"""The real training loop on blank steps, to find every call that it will make of an algorithm."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, cast

import numpy as np

from rl_runner.algorithms.base import Algorithm, UpdateResult
from rl_runner.config.train_config import TrainConfig
from rl_runner.data.dataset import Dataset
from rl_runner.data.store import Block, joined
from rl_runner.envs.groups.stepping import EnvGroup, Step
from rl_runner.spaces import ObservationLayout
from rl_runner.training.collector import Collector
from rl_runner.training.sources import EnvSource
from rl_runner.training.trainers import trainer_for

# Enough to reach what happens only now and then. A kernel that is missed compiles when it is met.
_GRADIENT_STEPS = 40
_ENV_STEPS = 10_000


class BlankCollector(Collector):
    """Nothing ever happens in it. Of `envs`, only what is compiled with acting is called."""

    def __init__(
        self, envs: EnvGroup, count: int, layout: ObservationLayout, extras: int = 0
    ) -> None:
        super().__init__(envs, count, layout, seed=0)
        self.observations, no = layout.lowest(count), np.zeros(count, bool)
        if (masks := layout.masks_in(self.observations)) is not None:
            masks[:] = True
        self.blank = Step(self.observations, np.zeros(count, np.float32), no, no, self.observations)
        if extras:
            self.blank = self.blank._replace(extras=np.zeros((count, extras), np.float32))

    def step(self, move: Any) -> Step:
        self.global_step += self.num_envs
        return self.blank

    def judge(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.zeros(len(achieved), np.float32)


class BlankSource(EnvSource):
    """Acts once, however many steps it gives."""

    def collect(self, steps: int, should_pause: Callable[[], object]) -> Block:
        self.collector.global_step += (steps - 1) * self.collector.num_envs
        return joined([super().collect(1, should_pause)] * steps)


def _on_blank_data(
    algorithm: Algorithm, config: TrainConfig, collector: Collector, start: int
) -> Iterator[UpdateResult]:
    layouts = algorithm.observation_layout, algorithm.action_layout
    actions = np.zeros((2, *layouts[1].shape), layouts[1].dtype)
    first, rewards = np.array([True, False]), np.zeros(2, np.float32)
    rows = collector.observations[[0, 0]], actions, rewards, np.zeros(2, bool), first, first
    trainer: Any = trainer_for(algorithm, collector, config, 1, 1, Dataset(*layouts, *rows))
    if not algorithm.backend:  # an eager update refuses statistics that have never moved
        trainer.take_in_the_data()
    trainer.made = start if config.is_offline else 0
    for _ in range(min(_GRADIENT_STEPS, trainer.data_updates - trainer.made)):
        trainer.collect(until=trainer.made + 1)
        yield from islice(trainer.updates(), 1)


def rehearse(
    algorithm: Algorithm, config: TrainConfig, envs: EnvGroup, start: int = 0
) -> Iterator[UpdateResult]:
    """Some updates from the step `start` on. It leaps over the steps between them."""
    count = config.num_envs
    collector = BlankCollector(envs, count, algorithm.observation_layout, len(algorithm.reads_info))
    if config.data:
        yield from _on_blank_data(algorithm, config, collector, start)
        if config.is_offline:
            return
    trainer = trainer_for(algorithm, collector, config, most_replayed=count)
    interval, first = trainer.learner.interval, max(start, trainer.learner.first_step)
    first_due = first - first % interval + interval
    if first_due > trainer.total_steps:  # as if it went on, to reach an update
        longer = replace(config, total_timesteps=first_due)
        trainer = trainer_for(algorithm, collector, longer, most_replayed=count)
    trainer.source = BlankSource(collector, cast(EnvSource, trainer.source).behaviour)
    if first > start:
        trainer.collect(until=count)  # it may act otherwise before it learns
    span = min(trainer.total_steps - first_due, _ENV_STEPS) // interval
    enough = algorithm.gradient_steps + _GRADIENT_STEPS
    for turn in range(_GRADIENT_STEPS):
        due = first_due + span * turn // (_GRADIENT_STEPS - 1) * interval
        trainer.step = collector.global_step = max(due - trainer.store.room * count, 0)
        while trainer.step < due:
            trainer.collect(until=due)
        yield from islice(trainer.updates(), 1)
        if algorithm.gradient_steps >= enough:
            return
