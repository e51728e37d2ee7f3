"""The training loop, and the parts that it is made of for each kind of algorithm."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from rl_runner.algorithms.base import Algorithm, UpdateResult
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import Stream
from rl_runner.core.rollouts import accumulate
from rl_runner.core.tensors import mapped, to_array, to_tensors
from rl_runner.data.goal_rules import GoalRules
from rl_runner.data.hindsight import Hindsight
from rl_runner.data.own_batches import Replay
from rl_runner.data.replay import NSteps, SingleSteps, replay_store
from rl_runner.data.rollout import RolloutAsItIs, WholeRollout
from rl_runner.data.samplers import PrioritizedSampler, UniformSampler
from rl_runner.data.store import Picker, Store
from rl_runner.models.reward_scale import RewardScale
from rl_runner.native.runtime.support import accumulate_natively
from rl_runner.training.behaviours import Exploring, Sampling, SamplingAhead
from rl_runner.training.collector import Collector
from rl_runner.training.learners import (
    FromOwnBatches,
    FromReplay,
    FromRollouts,
    Learner,
    for_an_update,
)
from rl_runner.training.sources import EnvSource, NoSteps, Source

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


def trainer_for(
    algorithm: Any,
    collector: Collector,
    config: TrainConfig,
    frame_stack: int = 1,
    most_replayed: int = sys.maxsize,
) -> Trainer:
    if not algorithm.learns:
        return Trainer(algorithm, NoSteps(), Store(1, 1), Picker(), Learner(), total_steps=0)
    algorithm.meet_envs(config.num_envs)
    if isinstance(algorithm, OnPolicyAlgorithm):
        return _on_policy(algorithm, collector, config)
    return _off_policy(algorithm, collector, config, frame_stack, most_replayed)


def _on_policy(algorithm: OnPolicyAlgorithm, collector: Collector, config: TrainConfig) -> Trainer:
    settings, envs = algorithm.settings, collector.envs
    make_picker: Any = WholeRollout
    kinds = {}
    if algorithm.prepares_rollouts:
        make_picker = partial(RolloutAsItIs, partial(_prepared_arrays, algorithm))
        kinds["next_observations"] = algorithm.observation_layout.empty(0)
    store = Store(settings.num_steps * config.num_envs, config.num_envs, **kinds)
    total_steps = _rounded_up(config.total_timesteps, store.capacity)
    make_behaviour: Any = SamplingAhead if envs.can_run_ahead else Sampling
    behaviour = make_behaviour(algorithm, envs, config.num_envs)
    picker = make_picker(
        store,
        lambda: behaviour.values(collector.observations),
        settings.gamma,
        settings.gae_lambda,
        algorithm.reads_info,
        partial(_accumulate, algorithm),
    )
    picker.scale = _reward_scale(algorithm, config)
    learner = FromRollouts(algorithm, store.capacity, total_steps)
    source, stride = EnvSource(collector, behaviour), store.capacity * envs.can_run_ahead
    return Trainer(algorithm, source, store, picker, learner, total_steps, stride)


def _off_policy(
    algorithm: OffPolicyAlgorithm,
    collector: Collector,
    config: TrainConfig,
    frame_stack: int,
    most: int,
) -> Trainer:
    settings, layout = algorithm.settings, algorithm.observation_layout
    total_steps = _rounded_up(config.total_timesteps, config.num_envs)
    random_steps = settings.learning_starts if config.init_from is None else 0
    source = EnvSource(collector, Exploring(algorithm, collector.envs, random_steps, total_steps))
    capacity = min(settings.buffer_capacity, total_steps, most)
    store = replay_store(capacity, config.num_envs, layout, frame_stack)
    stream = Stream(config.seed, "replay", algorithm.device)
    sampler = UniformSampler(store, stream, settings.batch_size)
    if exponents := settings.prioritization():
        sampler = PrioritizedSampler(store, stream, settings.batch_size, exponents)
    picker = SingleSteps(store, sampler, settings.gamma)
    if settings.her:
        rules = GoalRules(collector.judge, layout)
        picker = Hindsight(store, sampler, settings.gamma, settings.her, settings.her_goals, rules)
    elif settings.n_step > 1:
        picker = NSteps(store, sampler, settings.gamma, settings.n_step)
    picker.scale = _reward_scale(algorithm, config)
    if not algorithm.draws_batches:
        return Trainer(algorithm, source, store, picker, FromReplay(algorithm), total_steps)
    replay = Replay(
        picker,
        (layout, algorithm.action_layout),
        algorithm.reads_info,
        settings.buffer_capacity,
        partial(for_an_update, algorithm),
        algorithm.draw_batch,
    )
    return Trainer(algorithm, source, store, replay, FromOwnBatches(algorithm), total_steps)


def _accumulate(algorithm: Any, sums: np.ndarray, factors: np.ndarray) -> None:
    if algorithm.backend is None:
        return accumulate(sums, factors)
    return accumulate_natively(algorithm.backend.compiler, sums, factors)


def _prepared_arrays(algorithm: Algorithm, rows: np.ndarray) -> Any:
    return mapped(to_array, algorithm.prepare(to_tensors(rows, algorithm.device)))


def _reward_scale(algorithm: Algorithm, config: TrainConfig) -> RewardScale | None:
    settings = algorithm.settings
    if not settings.normalize_rewards:
        return None
    return RewardScale(config.num_envs, settings.gamma, settings.robust_scaling)


def _rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
