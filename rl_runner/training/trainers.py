"""The two training loops. Neither asks which algorithm it runs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from rl_runner.algorithms.base import Algorithm, UpdateResult, crossings
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.batches import RolloutBatch
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import to_array, to_tensors
from rl_runner.data.carry import Carry
from rl_runner.data.hindsight import HindsightBuffer
from rl_runner.data.replay import ReplayBuffer
from rl_runner.data.rollout import RolloutBuffer
from rl_runner.envs.stepping import EnvGroup
from rl_runner.native.routines import Routine
from rl_runner.training.collector import Collector
from rl_runner.training.steps import (
    beside,
    off_policy_routines,
    on_policy_routines,
    update_from_replay,
)
from rl_runner.training.weights import WeightWatch

# Enough to reach what happens only now and then. A kernel that is missed compiles when it is met.
_REHEARSED_TURNS = 40
_REHEARSED_ENV_STEPS = 10_000


class Trainer:
    """Each turn is one step of every env and the updates that it brings due.

    Between turns, `state_dict` holds all that training needs to go on.
    """

    buffer: Any
    routines_for: Callable[..., dict[str, Routine]]
    total_steps: int
    """The step that the run ends at: `total_timesteps`, rounded up to what this loop can do."""

    def __init__(
        self, algorithm: Algorithm, collector: Collector, config: TrainConfig, frame_stack: int
    ) -> None:
        self.algorithm, self.collector, self.config = algorithm, collector, config
        self.routines = self.routines_for(algorithm, collector.envs)
        self.carry = Carry(config.num_envs, algorithm.settings.carry_size)
        self.weights = WeightWatch(algorithm)

    @classmethod
    def rehearse(
        cls, algorithm: Any, config: TrainConfig, envs: EnvGroup, start: int = 0
    ) -> Iterator[UpdateResult]:
        """Make every call that training makes from step `start` on, on blank data, turn by turn."""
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
        self.carry.forget(envs)
        self.collector.start_episodes(envs)

    def _truncate(self, envs: np.ndarray) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        parts = {
            n: getattr(self, n).state_dict() for n in ("algorithm", "buffer", "carry", "collector")
        }
        return parts | {"routines": {n: each.state_dict() for n, each in self.routines.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """All but the algorithm's, which `load_algorithm` loads before anything is written."""
        self.buffer.load_state_dict(state["buffer"])
        self.carry.load_state_dict(state["carry"])
        self.collector.load_state_dict(state["collector"])
        for name, saved in state["routines"].items():
            self.routines[name].load_state_dict(saved)

    def _round_total_up_to(self, multiple: int) -> int:
        return -(-self.config.total_timesteps // multiple) * multiple


class OnPolicyTrainer(Trainer):
    algorithm: OnPolicyAlgorithm
    routines_for = staticmethod(on_policy_routines)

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

    @classmethod
    def rehearse(
        cls, algorithm: OnPolicyAlgorithm, config: TrainConfig, envs: EnvGroup, start: int = 0
    ) -> Iterator[UpdateResult]:
        routines = cls.routines_for(algorithm, envs)
        size = algorithm.settings.num_steps * config.num_envs
        carry, blank = (
            Carry(n, algorithm.settings.carry_size).leaves for n in (config.num_envs, size)
        )
        tensors = partial(to_tensors, device=algorithm.device)
        observations = algorithm.preprocessor(tensors(algorithm.observation_layout.lowest(size)))
        observations = beside(observations, tuple(map(tensors, blank)))
        actions = algorithm.action_layout.random(algorithm.acting_noise.generator, size)
        numbers = torch.zeros(3, size, device=algorithm.device)
        batch, updates = RolloutBatch(observations, tensors(actions), *numbers), 0
        for step in range(start, config.total_timesteps, size)[:_REHEARSED_TURNS]:
            for routine in routines.values():
                routine(algorithm.observation_layout.lowest(config.num_envs), *carry)
            algorithm.advance(step + size, step / config.total_timesteps)
            before = algorithm.gradient_steps
            yield algorithm.update(batch)
            if (updates := updates + algorithm.gradient_steps - before) >= _REHEARSED_TURNS:
                return

    def collect(self) -> bool:
        carry, decide = self.carry, self.routines["decide"]
        observations, decision, begun = decide(self.collector.observations, *carry.leaves)
        step = self.collector.step(begun)
        self.buffer.add(observations, decision[:3], step)
        carry.advance(decision.carry)
        if step.any_ended:
            if np.count_nonzero(step.truncated):  # from what it remembers before the reset
                self.buffer.truncate(step.truncated, self._value(step.next_observations))
            carry.forget(step.terminated | step.truncated)
        return self.buffer.is_full

    def updates(self) -> Iterator[UpdateResult]:
        # Schedules read the rollout's start, so that the last update has a learning rate too.
        now = self.collector.global_step
        self.algorithm.advance(now, (now - self.rollout_size) / self.total_steps)
        rollout = self.buffer.finish(self._value(self.collector.observations))
        result = self.algorithm.update(rollout)
        self.algorithm.move_statistics(rollout)
        yield result

    def inherit(self, buffer: dict[str, Any]) -> None:
        if self.buffer.scaler is not None and buffer["scaler"]:
            self.buffer.scaler.moments.load_state_dict(buffer["scaler"]["moments"])

    def _truncate(self, envs: np.ndarray) -> None:
        self.buffer.truncate(envs, self._value(self.collector.observations))

    def _value(self, rows: np.ndarray) -> np.ndarray:
        return self.routines["value"](rows, *self.carry.leaves)


class OffPolicyTrainer(Trainer):
    algorithm: OffPolicyAlgorithm
    routines_for = staticmethod(off_policy_routines)

    def __init__(
        self, algorithm: Algorithm, collector: Collector, config: TrainConfig, frame_stack: int
    ) -> None:
        super().__init__(algorithm, collector, config, frame_stack)
        self.settings = algorithm.settings
        self.random_steps = self.settings.learning_starts if config.init_from is None else 0
        self.total_steps = self._round_total_up_to(config.num_envs)
        make: Callable[..., ReplayBuffer] = ReplayBuffer
        if self.settings.her:
            make = partial(
                HindsightBuffer, self.settings.her, self.settings.her_goals, collector.envs.judge
            )
        self.buffer = make(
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

    @classmethod
    def rehearse(
        cls, algorithm: OffPolicyAlgorithm, config: TrainConfig, envs: EnvGroup, start: int = 0
    ) -> Iterator[UpdateResult]:
        rows, routines = (
            algorithm.observation_layout.lowest(config.num_envs),
            cls.routines_for(algorithm, envs),
        )
        if algorithm.settings.learning_starts and config.init_from is None:
            routines["warm up"](rows)
        size = algorithm.settings.batch_size
        observations, zeros = algorithm.observation_layout.lowest(size), np.zeros(size, np.float32)
        actions = algorithm.action_layout.random(algorithm.acting_noise.generator, size)
        weights = None if algorithm.settings.prioritization() is None else zeros + 1
        span = min(config.total_timesteps - start, _REHEARSED_ENV_STEPS)
        for turn in range(1, _REHEARSED_TURNS + 1):
            routines["explore"](rows)
            step = start + span * turn // _REHEARSED_TURNS
            algorithm.advance(step, step / config.total_timesteps)
            yield update_from_replay(
                algorithm, routines, (observations, actions, zeros, observations, zeros, weights)
            )

    def collect(self) -> bool:
        algorithm, collector = self.algorithm, self.collector
        before = collector.global_step
        act = self.routines["warm up" if before < self.random_steps else "explore"]
        actions, begun = act(collector.observations)
        step = collector.step(begun)
        self.buffer.add(actions, step)
        if step.any_ended:
            algorithm.end_episodes(step.terminated | step.truncated)
        algorithm.advance(collector.global_step, before / self.total_steps)
        return crossings(self.settings.train_frequency, before, collector.global_step) > 0

    def updates(self) -> Iterator[UpdateResult]:
        algorithm, settings, now = self.algorithm, self.settings, self.collector.global_step
        since = max(now - self.collector.num_envs, settings.learning_starts)
        for _ in range(crossings(settings.train_frequency, since, now) * settings.gradient_steps):
            arrays = self.buffer.sample(settings.batch_size, algorithm.furthest_progress)
            result = update_from_replay(algorithm, self.routines, arrays)
            if (priorities := result.priorities) is not None:
                self.buffer.sampler.reprioritize(to_array(torch.as_tensor(priorities)))
            yield result

    def _truncate(self, envs: np.ndarray) -> None:
        self.buffer.truncate(envs)
        self.algorithm.end_episodes(envs)
