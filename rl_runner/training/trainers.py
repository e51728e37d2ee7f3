"""The two training loops. Neither asks which algorithm it runs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rl_runner.algorithms.base import Algorithm, UpdateResult, crossings
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.batches import ReplayBatch, RolloutBatch
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations, to_array, to_tensors
from rl_runner.data.replay import ReplayBuffer
from rl_runner.data.rollout import RolloutBuffer
from rl_runner.training.collector import Collector

# Enough to reach what happens only now and then. A kernel that is missed compiles when it is met.
_REHEARSED_TURNS = 40
_REHEARSED_ENV_STEPS = 10_000


class Trainer:
    """Each turn is one step of every env and the updates that it brings due.

    Between turns, `state_dict` holds all that training needs to go on.
    """

    buffer: Any
    total_steps: int
    """The step that the run ends at: `total_timesteps`, rounded up to what this loop can do."""

    def __init__(
        self, algorithm: Algorithm, collector: Collector, config: TrainConfig, frame_stack: int
    ) -> None:
        self.algorithm, self.collector, self.config = algorithm, collector, config

    @staticmethod
    def rehearse(algorithm: Any, config: TrainConfig) -> Iterator[None]:
        """Make every call that training makes of the algorithm, on blank data, a turn at a time."""
        raise NotImplementedError

    def collect(self) -> bool:
        """Step the envs, and say whether that ends a stretch of collecting."""
        raise NotImplementedError

    def updates(self) -> Iterator[UpdateResult]:
        """Run the updates that follow a stretch of collecting."""
        raise NotImplementedError

    def inherit(self, buffer: dict[str, Any]) -> None:
        """Take over what the buffer of another run had learned."""

    def restart_episodes(self, envs: np.ndarray) -> None:
        """Leave the masked envs' episodes as a time limit would, and start fresh ones."""
        self._truncate(envs)
        self.collector.start_episodes(envs)

    def _truncate(self, envs: np.ndarray) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {n: getattr(self, n).state_dict() for n in ("algorithm", "buffer", "collector")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """All but the algorithm's, which `load_algorithm` loads before anything is written."""
        self.buffer.load_state_dict(state["buffer"])
        self.collector.load_state_dict(state["collector"])

    def _round_total_up_to(self, multiple: int) -> int:
        return -(-self.config.total_timesteps // multiple) * multiple


class OnPolicyTrainer(Trainer):
    algorithm: OnPolicyAlgorithm

    def __init__(
        self, algorithm: Algorithm, collector: Collector, config: TrainConfig, frame_stack: int
    ) -> None:
        super().__init__(algorithm, collector, config, frame_stack)
        settings = algorithm.settings
        self.rollout_size = settings.num_steps * config.num_envs
        self.total_steps = self._round_total_up_to(self.rollout_size)
        self.buffer = RolloutBuffer(
            settings.num_steps,
            config.num_envs,
            settings.gamma,
            settings.gae_lambda,
            settings.normalize_rewards,
            algorithm.device,
        )

    @staticmethod
    def rehearse(algorithm: OnPolicyAlgorithm, config: TrainConfig) -> Iterator[None]:
        rows = _blank_observations(algorithm, config.num_envs)
        algorithm.to_env(algorithm.explore(algorithm.observe(rows)).actions)
        algorithm.value(algorithm.prepare(rows))
        size = algorithm.settings.num_steps * config.num_envs
        observations = algorithm.preprocessor(_blank_observations(algorithm, size))
        numbers = torch.zeros(3, size)
        batch = RolloutBatch(observations, _any_actions(algorithm, size), *numbers)
        for turn in range(min(_REHEARSED_TURNS, math.ceil(config.total_timesteps / size))):
            algorithm.advance((turn + 1) * size, turn * size / config.total_timesteps)
            algorithm.update(batch)
            yield
            if algorithm.gradient_steps >= _REHEARSED_TURNS:
                return

    def collect(self) -> bool:
        algorithm = self.algorithm
        observations = algorithm.observe(to_tensors(self.collector.observations, algorithm.device))
        decision = algorithm.explore(observations)
        step = self.collector.step(to_array(algorithm.to_env(decision.actions)))
        self.buffer.add(observations, decision, step)
        if step.any_ended and step.truncated.any():
            self.buffer.truncate(step.truncated, self._value(step.next_observations))
        return self.buffer.is_full

    def updates(self) -> Iterator[UpdateResult]:
        # Schedules read the rollout's start, so that the last update has a learning rate too.
        now = self.collector.global_step
        self.algorithm.advance(now, (now - self.rollout_size) / self.total_steps)
        yield self.algorithm.update(self.buffer.finish(self._value(self.collector.observations)))

    def inherit(self, buffer: dict[str, Any]) -> None:
        if self.buffer.scaler is not None and buffer["scaler"]:
            self.buffer.scaler.moments.load_state_dict(buffer["scaler"]["moments"])

    def _truncate(self, envs: np.ndarray) -> None:
        self.buffer.truncate(envs, self._value(self.collector.observations))

    def _value(self, rows: Any) -> Any:
        return self.algorithm.value(self.algorithm.prepare(to_tensors(rows, self.algorithm.device)))


class OffPolicyTrainer(Trainer):
    algorithm: OffPolicyAlgorithm

    def __init__(
        self, algorithm: Algorithm, collector: Collector, config: TrainConfig, frame_stack: int
    ) -> None:
        super().__init__(algorithm, collector, config, frame_stack)
        self.settings = algorithm.settings
        self.random_steps = self.settings.learning_starts if config.init_from is None else 0
        self.total_steps = self._round_total_up_to(config.num_envs)
        self.buffer = ReplayBuffer(
            algorithm.observation_layout,
            algorithm.action_layout,
            min(self.settings.buffer_capacity, self.total_steps),
            config.num_envs,
            self.settings.gamma,
            Stream(config.seed, "replay", algorithm.device),
            frame_stack,
            self.settings.n_step,
            self.settings.prioritization(),
        )

    @staticmethod
    def rehearse(algorithm: OffPolicyAlgorithm, config: TrainConfig) -> Iterator[None]:
        rows = _blank_observations(algorithm, config.num_envs)
        size = algorithm.settings.batch_size
        observations = algorithm.prepare(_blank_observations(algorithm, size))
        actions, zeros = _any_actions(algorithm, size), torch.zeros(size)
        weights = None if algorithm.settings.prioritization() is None else torch.ones(size)
        batch = ReplayBatch(observations, actions, zeros, observations, zeros, weights)
        last_step = min(config.total_timesteps, _REHEARSED_ENV_STEPS)
        for turn in range(1, _REHEARSED_TURNS + 1):
            algorithm.to_env(algorithm.explore(algorithm.observe(rows)))
            step = last_step * turn // _REHEARSED_TURNS
            algorithm.advance(step, step / config.total_timesteps)
            algorithm.update(batch)
            yield

    def collect(self) -> bool:
        algorithm, collector = self.algorithm, self.collector
        before = collector.global_step
        observations = algorithm.observe(to_tensors(collector.observations, algorithm.device))
        if before < self.random_steps:
            generator = algorithm.acting_noise.generator
            random_actions = algorithm.action_layout.random(generator, collector.num_envs)
            actions = to_tensors(random_actions, algorithm.device)
        else:
            actions = algorithm.explore(observations)
        step = collector.step(to_array(algorithm.to_env(actions)))
        self.buffer.add(to_array(actions), step)
        if step.any_ended:
            algorithm.end_episodes(step.terminated | step.truncated)
        algorithm.advance(collector.global_step, before / self.total_steps)
        return crossings(self.settings.train_frequency, before, collector.global_step) > 0

    def updates(self) -> Iterator[UpdateResult]:
        algorithm, settings, now = self.algorithm, self.settings, self.collector.global_step
        since = max(now - self.collector.num_envs, settings.learning_starts)
        for _ in range(crossings(settings.train_frequency, since, now) * settings.gradient_steps):
            batch = self.buffer.sample(settings.batch_size, algorithm.furthest_progress)
            if not algorithm.preprocessor.is_identity:
                batch = batch._replace(
                    observations=algorithm.prepare(batch.observations),
                    next_observations=algorithm.prepare(batch.next_observations),
                )
            result = algorithm.update(batch)
            self.buffer.sampler.reprioritize(result.priorities)
            yield result

    def _truncate(self, envs: np.ndarray) -> None:
        self.buffer.truncate(envs)
        self.algorithm.end_episodes(envs)


def _blank_observations(algorithm: Algorithm, count: int) -> Observations:
    return to_tensors(algorithm.observation_layout.lowest(count))


def _any_actions(algorithm: Algorithm, count: int) -> torch.Tensor:
    return to_tensors(algorithm.action_layout.random(algorithm.acting_noise.generator, count))
