"""The two training loops. Neither asks which algorithm it runs."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from rl_runner.algorithms.base import Algorithm, UpdateResult, crossings
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm, OneStepAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.batches import ReplayBatch, RolloutBatch
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations, batch_size_of, to_array, to_tensors
from rl_runner.data.replay import ReplayBuffer
from rl_runner.data.rollout import RolloutBuffer
from rl_runner.envs.stepping import EnvGroup
from rl_runner.native.routines import Routine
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
        self.routines = self.routines_for(algorithm, collector.envs)

    @staticmethod
    def routines_for(algorithm: Any, envs: EnvGroup) -> dict[str, Routine]:
        """What it does with the envs' observations, each as one function of arrays."""
        raise NotImplementedError

    @classmethod
    def rehearse(cls, algorithm: Any, config: TrainConfig, envs: EnvGroup) -> Iterator[None]:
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
        parts = {n: getattr(self, n).state_dict() for n in ("algorithm", "buffer", "collector")}
        return parts | {"routines": {n: each.state_dict() for n, each in self.routines.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """All but the algorithm's, which `load_algorithm` loads before anything is written."""
        self.buffer.load_state_dict(state["buffer"])
        self.collector.load_state_dict(state["collector"])
        for name, saved in state["routines"].items():
            self.routines[name].load_state_dict(saved)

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
    def routines_for(algorithm: OnPolicyAlgorithm, envs: EnvGroup) -> dict[str, Routine]:
        return {
            "decide": _acting(algorithm, _decide, envs),
            "value": Routine("Valuing", algorithm, _value, ("prepare", "value")),
        }

    @classmethod
    def rehearse(
        cls, algorithm: OnPolicyAlgorithm, config: TrainConfig, envs: EnvGroup
    ) -> Iterator[None]:
        routines = cls.routines_for(algorithm, envs)
        size = algorithm.settings.num_steps * config.num_envs
        observations = algorithm.preprocessor(_blank_observations(algorithm, size))
        numbers = torch.zeros(3, size)
        batch = RolloutBatch(observations, _any_actions(algorithm, size), *numbers)
        for turn in range(min(_REHEARSED_TURNS, math.ceil(config.total_timesteps / size))):
            for routine in routines.values():
                routine(algorithm.observation_layout.lowest(config.num_envs))
            algorithm.advance((turn + 1) * size, turn * size / config.total_timesteps)
            algorithm.update(batch)
            yield
            if algorithm.gradient_steps >= _REHEARSED_TURNS:
                return

    def collect(self) -> bool:
        observations, decision, begun = self.routines["decide"](self.collector.observations)
        step = self.collector.step(begun)
        self.buffer.add(observations, decision, step)
        if step.any_ended and np.count_nonzero(step.truncated):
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

    def _value(self, rows: np.ndarray) -> np.ndarray:
        return self.routines["value"](rows)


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
    def routines_for(algorithm: OffPolicyAlgorithm, envs: EnvGroup) -> dict[str, Routine]:
        ways = {"warm up": _act_randomly, "explore": _explore}
        routines = {name: _acting(algorithm, way, envs) for name, way in ways.items()}
        glue = (
            "prepare",
            "gradient_step",
            "draw_loss_noise",
            "update_network",
            "update_networks",
            "update_critic",
            "update_actor_and_targets",
        )
        for name, moves_actor in (("learn", False), ("learn with the actor", True)):
            routines[name] = Routine(
                "Learning", algorithm, partial(_gradient_step, moves_actor), glue
            )
        return routines

    @classmethod
    def rehearse(
        cls, algorithm: OffPolicyAlgorithm, config: TrainConfig, envs: EnvGroup
    ) -> Iterator[None]:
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
        last_step = min(config.total_timesteps, _REHEARSED_ENV_STEPS)
        for turn in range(1, _REHEARSED_TURNS + 1):
            routines["explore"](rows)
            step = last_step * turn // _REHEARSED_TURNS
            algorithm.advance(step, step / config.total_timesteps)
            _update(
                algorithm, routines, (observations, actions, zeros, observations, zeros, weights)
            )
            yield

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
            result = _update(algorithm, self.routines, arrays)
            if (priorities := result.priorities) is not None:
                self.buffer.sampler.reprioritize(to_array(torch.as_tensor(priorities)))
            yield result

    def _truncate(self, envs: np.ndarray) -> None:
        self.buffer.truncate(envs)
        self.algorithm.end_episodes(envs)


def _acting(algorithm: Algorithm, way: Callable[..., Any], envs: EnvGroup) -> Routine:
    name = "Acting in the tensor env" if envs.tensor_env else "Acting"
    return Routine(
        name,
        algorithm,
        partial(way, envs.begin_step),
        ("observe", "explore", "to_env"),
        envs.tensor_env,
    )


def _decide(begin_step: Any, algorithm: OnPolicyAlgorithm, observations: Observations) -> Any:
    observations = algorithm.observe(observations)
    decision = algorithm.explore(observations)
    return observations, decision, begin_step(algorithm.to_env(decision.actions))


def _value(algorithm: OnPolicyAlgorithm, observations: Observations) -> Any:
    return algorithm.value(algorithm.prepare(observations))


def _explore(begin_step: Any, algorithm: OffPolicyAlgorithm, observations: Observations) -> Any:
    actions = algorithm.explore(algorithm.observe(observations))
    return actions, begin_step(algorithm.to_env(actions))


def _act_randomly(begin_step: Any, algorithm: Algorithm, observations: Observations) -> Any:
    actions = _any_actions(algorithm, batch_size_of(algorithm.observe(observations)))
    return actions, begin_step(algorithm.to_env(actions))


def _update(algorithm: Any, routines: dict[str, Routine], arrays: tuple[Any, ...]) -> UpdateResult:
    """Natively the result holds arrays, since making tensors is much of a small update's time."""
    if algorithm.backend and getattr(algorithm.update, "__func__", None) is OneStepAlgorithm.update:
        learn = routines["learn with the actor" if algorithm.is_actor_due() else "learn"]
        metrics, priorities = learn(*arrays)
        algorithm.gradient_steps += 1
        return UpdateResult(metrics, 1, priorities)
    tensors = (array if array is None else to_tensors(array, algorithm.device) for array in arrays)
    return algorithm.update(_prepared(algorithm, *tensors))


def _gradient_step(moves_actor: bool, algorithm: OneStepAlgorithm, *fields: Any) -> Any:
    return algorithm.gradient_step(_prepared(algorithm, *fields), moves_actor)


def _prepared(
    algorithm: Algorithm, before: Any, actions: Any, rewards: Any, after: Any, *rest: Any
) -> ReplayBatch:
    return ReplayBatch(algorithm.prepare(before), actions, rewards, algorithm.prepare(after), *rest)


def _blank_observations(algorithm: Algorithm, count: int) -> Observations:
    return to_tensors(algorithm.observation_layout.lowest(count))


def _any_actions(algorithm: Algorithm, count: int) -> torch.Tensor:
    return algorithm.acting_noise.draw(partial(algorithm.action_layout.random, count=count))
