"""The parts that the training loop is made of, for each kind of algorithm."""

import math
import sys
from functools import partial
from typing import Any

import numpy as np

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm, OffPolicySettings
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.algorithms.settings import AlgorithmSettings
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import Stream
from rl_runner.core.rollouts import accumulate
from rl_runner.core.tensors import mapped, to_array, to_tensors
from rl_runner.data.dataset import Dataset
from rl_runner.data.goal_rules import GoalRules
from rl_runner.data.hindsight import Hindsight
from rl_runner.data.own_batches import Replay
from rl_runner.data.replay import NSteps, SingleSteps, replay_store
from rl_runner.data.rollout import RolloutAsItIs, WholeRollout
from rl_runner.data.samplers import PrioritizedSampler, UniformSampler
from rl_runner.data.store import Picker, Store
from rl_runner.data.with_data import WithData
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
from rl_runner.training.loop import DataFirst, DataOnly, Trainer
from rl_runner.training.sources import EnvSource, NoSteps

_MOST_UPDATES_IN_A_ROUND = 20


def trainer_for(
    algorithm: Any,
    collector: Collector,
    config: TrainConfig,
    frame_stack: int = 1,
    most_replayed: int = sys.maxsize,
    dataset: Dataset | None = None,
) -> Trainer:
    if not algorithm.learns:
        source = NoSteps(collector)
        return Trainer(algorithm, source, Store(1, 1), Picker(), Learner(), total_steps=0)
    algorithm.meet_envs(config.num_envs)
    if isinstance(algorithm, OnPolicyAlgorithm):
        return _on_policy(algorithm, collector, config)
    return _off_policy(algorithm, collector, config, frame_stack, most_replayed, dataset)


def updates_in(config: TrainConfig, settings: AlgorithmSettings) -> float:
    """About how many gradient steps a run takes."""
    online = settings.count_gradient_steps(config.total_timesteps, config.num_envs)
    return config.data_updates + online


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
    dataset: Dataset | None,
) -> Trainer:
    settings, layout, data = algorithm.settings, algorithm.observation_layout, config.data_settings
    total_steps = _rounded_up(config.total_timesteps, config.num_envs)
    random_steps = 0 if config.starts_trained else settings.learning_starts
    source = EnvSource(collector, Exploring(algorithm, collector.envs, random_steps, total_steps))
    capacity = min(settings.buffer_capacity, total_steps or 1, most)
    store = replay_store(capacity, config.num_envs, layout, frame_stack)
    steps = _steps_from(store, settings, Stream(config.seed, "replay", algorithm.device))
    if settings.her:
        rules = GoalRules(collector.judge, layout)
        own = settings.gamma, settings.her, settings.her_goals, rules
        steps = Hindsight(store, steps.sampler, *own)
    steps.scale = _reward_scale(algorithm, config)
    if dataset is None:
        return Trainer(algorithm, source, store, *_learning_from(steps, algorithm), total_steps)

    recorded = _steps_from(dataset.store(), settings, Stream(config.seed, "data"))
    recorded.sampler.add(slice(0, len(recorded)), dataset.valid[:-1])
    if algorithm.can_imitate and data.imitation:
        algorithm.imitation = algorithm.scalar(data.imitation)
    parts = store, *_learning_from(WithData(steps, recorded, data.share), algorithm)
    of_data: dict[str, Any] = {"dataset": dataset, "scale": steps.scale}
    of_data |= {"data_updates": data.updates, "imitation": data.imitation}
    interval = getattr(settings, "target_update_interval", 0)  # which must fall between two rounds
    of_data["updates_in_a_round"] = math.gcd(_MOST_UPDATES_IN_A_ROUND, interval)
    if config.is_offline:
        return DataOnly(algorithm, NoSteps(), *parts, config.length, clock=collector, **of_data)
    return DataFirst(algorithm, source, *parts, total_steps, **of_data)


def _steps_from(store: Store, settings: OffPolicySettings, stream: Stream) -> SingleSteps:
    sampler = UniformSampler(store, stream, settings.batch_size)
    if exponents := settings.prioritization():
        sampler = PrioritizedSampler(store, stream, settings.batch_size, exponents)
    if settings.n_step > 1:
        return NSteps(store, sampler, settings.gamma, settings.n_step)
    return SingleSteps(store, sampler, settings.gamma)


def _learning_from(steps: SingleSteps, algorithm: OffPolicyAlgorithm) -> tuple[Picker, Learner]:
    if not algorithm.draws_batches:
        return steps, FromReplay(algorithm)
    replay = Replay(
        steps,
        (algorithm.observation_layout, algorithm.action_layout),
        algorithm.reads_info,
        algorithm.settings.buffer_capacity,
        partial(for_an_update, algorithm),
        algorithm.draw_batch,
    )
    return replay, FromOwnBatches(algorithm)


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
