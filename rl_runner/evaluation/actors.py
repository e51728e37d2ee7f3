"""Anything that acts, and an algorithm's policy as one such."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rl_runner.algorithms.base import Algorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import to_tensors
from rl_runner.native.runtime.backends import NativeBackend
from rl_runner.native.runtime.routines import Routine
from rl_runner.spaces import as_arrays

Act = Callable[[np.ndarray, Any], Any]


class Actor:
    """It plays in several envs at once. One without a memory needs only `act`."""

    backend: NativeBackend | None = None

    def start(self, count: int) -> None:
        """Episodes begin in so many envs."""

    def see(self, observations: list[Any]) -> None:
        """Before `act`, what plain envs gave for its rows, in their own precision."""

    def act(self, rows: np.ndarray, envs: Any) -> Any:
        """An action in the env's units for each row of observations.

        The rows are those of the envs that still play, which `envs` picks as an index of arrays.
        """
        raise NotImplementedError

    def forget(self, ended: Any) -> None:
        """The envs that this index picks begin new episodes."""

    def reseed(self, seed: int) -> None:
        """Inside `playing`: its draws start again."""

    @contextmanager
    def playing(self, begin_step: Callable[[Any], Any]) -> Iterator[Act]:
        """Round one evaluation. Gives `act`, followed by the envs' `begin_step`."""
        yield lambda rows, envs: as_arrays(begin_step(to_tensors(self.act(rows, envs))))


class PolicyActor(Actor):
    """It has a backend of its own, so a checkpoint gives the same scores as it did in its run."""

    def __init__(
        self, algorithm: Algorithm, config: TrainConfig, backend: NativeBackend | None
    ) -> None:
        self.algorithm, self.config, self.backend = algorithm, config, backend
        self.device, self._routine = algorithm.device, Routine("Evaluation", self, _move)

    def start(self, count: int) -> None:
        self.state = self.policy.first_state(count)

    def act(self, rows: np.ndarray, envs: Any) -> Any:
        """Inside `playing`, where it is one routine with `begin_step`."""
        config, masks = self.config, self.algorithm.observation_layout.masks_in(rows)
        draws = self.policy.draws(
            len(rows), self.stream, config.eval_deterministic, config.eval_epsilon, masks
        )
        move, state = self._routine(rows, None if self.state is None else self.state[envs], *draws)
        if self.state is not None:
            self.state[envs] = state[: len(rows)]
        return move

    def forget(self, ended: Any) -> None:
        if self.state is not None:
            self.state[ended] = 0

    def reseed(self, seed: int) -> None:
        self.stream = Stream(seed, "evaluation actions", self.device)

    @contextmanager
    def playing(self, begin_step: Callable[[Any], Any]) -> Iterator[Act]:
        self.policy, self.begin_step, self._routine.changes = self.algorithm.policy, begin_step, 0
        self.reseed(self.config.seed)
        with self.policy.frozen():
            yield self.act


def _move(actor: PolicyActor, *arguments: Any) -> Any:
    actions, state = actor.policy.act(*arguments)
    return actor.begin_step(actions), state
