"""When an algorithm is updated, and how a batch of arrays gets to it."""

from collections.abc import Iterator
from functools import partial
from traceback import walk_tb
from typing import Any

import torch

from rl_runner.algorithms.base import Algorithm, UpdateResult, crossings
from rl_runner.algorithms.loss_terms import PackedMetrics
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm, OneStepAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.core.batches import ReplayBatch, named_extras
from rl_runner.core.rollouts import Rollout, checked_batch
from rl_runner.core.tensors import mapped, to_array, to_tensors
from rl_runner.data.store import Picker
from rl_runner.errors import RunError
from rl_runner.models.modules import is_shipped
from rl_runner.native.runtime.routines import FEWEST_CALLS_AT_ONCE, Routine


class Learner:
    interval: int
    """Updates fall due whenever the env steps pass a multiple of it."""
    first_step: int = 0
    """None is made up to this env step."""
    is_watched = False
    """Something acts on each result, so that no two updates may be made in one call."""

    def learn(self, picker: Picker, before: int, now: int) -> Iterator[UpdateResult]:
        """The updates that the step from `before` to `now` has brought due."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {n: part.state_dict() for n, part in vars(self).items() if isinstance(part, Routine)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)


class FromRollouts(Learner):
    def __init__(self, algorithm: OnPolicyAlgorithm, size: int, total_steps: int) -> None:
        self.algorithm, self.interval, self.total_steps = algorithm, size, total_steps

    def learn(self, picker: Picker, before: int, now: int) -> Iterator[UpdateResult]:
        # Schedules read the rollout's start, so that the last update has a learning rate too.
        self.algorithm.advance(now, progress := (now - self.interval) / self.total_steps)
        rollout = as_tensors(picker.pick(progress), self.algorithm)
        if isinstance(rollout, Rollout):
            rollout = checked_batch(self.algorithm.prepare_rollout(rollout))
        result = self.algorithm.update(rollout)
        self.algorithm.move_statistics(rollout)
        yield result


class FromReplay(Learner):
    def __init__(self, algorithm: OffPolicyAlgorithm) -> None:
        self.algorithm, self.settings = algorithm, algorithm.settings
        self.interval, self.first_step = (
            self.settings.train_frequency,
            self.settings.learning_starts,
        )
        learning = partial(Routine, "Learning", algorithm)
        self.without_the_actor = learning(partial(_gradient_step, False))
        self.with_the_actor = learning(partial(_gradient_step, True))

    def learn(self, picker: Picker, before: int, now: int) -> Iterator[UpdateResult]:
        rounds = crossings(self.interval, max(before, self.first_step), now)
        return self.make_updates(picker, rounds * self.settings.gradient_steps)

    def make_updates(self, picker: Picker, count: int) -> Iterator[UpdateResult]:
        while count > 0:
            made, result = self._update(picker, count)
            if result.priorities is not None:
                picker.reprioritize(to_array(torch.as_tensor(result.priorities)))
            count -= made
            yield result

    def _update(self, picker: Picker, most: int) -> tuple[int, UpdateResult]:
        """Natively the result holds no tensors: making them is much of a small update's time."""
        algorithm: Any = self.algorithm
        progress = algorithm.furthest_progress
        if not (algorithm.backend and algorithm.updates_by_one_step):
            return 1, algorithm.update(for_an_update(algorithm, picker.pick(progress)))
        moves_actor = algorithm.is_actor_due()
        learn = self.with_the_actor if moves_actor else self.without_the_actor
        if most < FEWEST_CALLS_AT_ONCE:
            made, (metrics, priorities) = 1, learn(*picker.pick(progress))
        else:
            alike = self._steps_alike(moves_actor, most)
            made, (metrics, priorities) = learn.for_each(alike, partial(picker.pick, progress))
        if isinstance(metrics, PackedMetrics):
            metrics = dict(zip(metrics.names, metrics.values.tolist(), strict=True))
        algorithm.gradient_steps += made
        return made, UpdateResult(metrics, made, priorities)

    def _steps_alike(self, moves_actor: bool, most: int) -> int:
        """How many of the next updates do the same, with nothing in Python between them."""
        algorithm: Any = self.algorithm
        if self.is_watched or self.settings.prioritization():
            return 1
        if not is_shipped(algorithm.is_actor_due):
            return 1
        first, count = algorithm.gradient_steps, 0
        while count < most and algorithm.is_actor_due() == moves_actor:
            algorithm.gradient_steps = first + (count := count + 1)
        algorithm.gradient_steps = first
        return count


class FromOwnBatches(FromReplay):
    """Its picker is a `Replay`, from which the algorithm has drawn the batch."""

    def make_updates(self, picker: Any, count: int) -> Iterator[UpdateResult]:
        is_first = not self.algorithm.gradient_steps
        for result in super().make_updates(picker, count):
            if is_first:
                self._require_settings_used(picker)
            yield result

    def _require_settings_used(self, replay: Any) -> None:
        ignored = "her" if self.settings.her else "n_step" * (self.settings.n_step > 1)
        if ignored and not replay.has_given_transitions:
            raise RunError(
                f"algo.{ignored} shapes only replay.transitions, which draw_batch does not "
                f"call. Set algo.{ignored}={'null' if self.settings.her else 1}"
            )
        if self.settings.prioritized and not replay.has_taken_priorities:
            raise RunError(
                "algo.prioritized needs priorities, and the first update gave none. Put "
                "`priorities` into the loss's dict, call replay.prioritize in draw_batch, or set "
                "algo.prioritized=false"
            )

    def _update(self, picker: Picker, most: int) -> tuple[int, UpdateResult]:
        batch = picker.pick(self.algorithm.furthest_progress)
        try:
            return 1, self.algorithm.update(batch)
        except (IndexError, RuntimeError, ValueError) as error:
            if batch.valid is None or not (name := _inherited_loss_behind(error, self.algorithm)):
                raise
            raise RunError(
                f"draw_batch gave sequences, and the inherited {name} takes single steps. Override "
                "it, or return replay.transitions() with the sequences in its extras"
            ) from error


def _inherited_loss_behind(error: Exception, algorithm: Algorithm) -> str | None:
    called = {frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)}
    names = called & {"compute_loss", "compute_critic_loss"}
    return next((name for name in names if is_shipped(getattr(algorithm, name, None))), None)


def for_an_update(algorithm: Algorithm, arrays: ReplayBatch) -> ReplayBatch:
    return _prepared(algorithm, as_tensors(arrays, algorithm))


def _gradient_step(moves_actor: bool, algorithm: OneStepAlgorithm, *fields: Any) -> Any:
    batch = _prepared(algorithm, ReplayBatch(*fields))
    metrics, priorities = algorithm.gradient_step(batch, moves_actor)
    are_plain = {(each.shape, each.dtype) for each in metrics.values()} == {((), torch.float32)}
    return PackedMetrics.of(metrics) if are_plain else metrics, priorities


def _prepared(algorithm: Algorithm, batch: ReplayBatch) -> ReplayBatch:
    return batch._replace(
        observations=algorithm.prepare(batch.observations),
        next_observations=algorithm.prepare(batch.next_observations),
        extras=named_extras(algorithm.reads_info, batch.extras),
    )


def as_tensors(arrays: Any, algorithm: Algorithm) -> Any:
    return mapped(partial(to_tensors, device=algorithm.device), arrays)
