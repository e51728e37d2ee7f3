"""Replay as an algorithm's `draw_batch` gets it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from rl_runner.core.batches import ReplayBatch, Transitions, named_extras
from rl_runner.core.tensors import leaves_of, mapped, to_tensors
from rl_runner.data.replay import SingleSteps, joined_batches, steps_ahead
from rl_runner.data.samplers import PrioritizedSampler, UniformSampler
from rl_runner.data.store import Block, Picker, Store
from rl_runner.errors import RunError
from rl_runner.spaces import ActionLayout, ObservationLayout, as_arrays


class Replay(Picker):
    """Its batches are tensors, as `update` takes them. What is added has a store of its own."""

    def __init__(
        self,
        picker: SingleSteps,
        layouts: tuple[ObservationLayout, ActionLayout],
        extras: Sequence[str],
        capacity: int,
        prepare: Callable[[Any], ReplayBatch],
        draw_batch: Callable[["Replay"], ReplayBatch],
    ) -> None:
        """`prepare` takes what the picker gives, and `capacity` is for what is added."""
        self._picker, self._store, self._sampler = picker, picker.store, picker.sampler
        (self._layout, self._actions), self._extras = layouts, extras
        self._prepare, self._draw_batch, self._capacity = prepare, draw_batch, capacity
        self._steps = SingleSteps(self._store, self._sampler, picker.gamma)
        self._added = self._picker_of(Store(capacity, 1))
        self._progress = 0.0
        self._drawn: list[tuple[Tensor | None, np.ndarray]] = []
        """The weights and slots of this turn's draws that have no new priorities yet."""
        self._has_priorities = self.has_given_transitions = self.has_taken_priorities = False

    def __len__(self) -> int:
        return len(self._picker) + len(self._added)

    def transitions(
        self, count: int | None = None, added_share: float | None = None
    ) -> ReplayBatch:
        """`added_share` of them are from `add`. Without it, those are as likely as any other."""
        count, added = self._count(count), len(self._added.store)
        self.has_given_transitions = True
        if added_share is not None and not 0 <= added_share <= 1:
            raise RunError(f"added_share must be from 0 to 1, not {added_share!r}")
        if not added:
            return self._finished(*self._picker.draw(self._progress, count))
        if added_share is None:
            own = int(self._sampler.stream.generator.binomial(count, added / len(self)))
        else:
            own = round(added_share * count)
        shares = ((self._picker, count - own), (self._added, own))
        parts = [each.draw(0, size)[0] for each, size in shares if size]
        return self._prepare(self._picker.scaled(joined_batches(parts)))

    def sequences(self, length: int, count: int | None = None) -> ReplayBatch:
        """[length, batch] of single steps. One that ends early repeats its last, as not `valid`."""
        if not isinstance(length, int) or length < 1:
            raise RunError(f"a sequence's length must be a whole number from 1, not {length!r}")
        self._require_only_the_envs("sequences")
        firsts, weights = self._sampler.draw(self._progress, self._count(count))
        ahead, last = steps_ahead(self._store, firsts, length)
        places = np.arange(length)[:, None]
        slots = np.take_along_axis(ahead.T, np.minimum(places, last), 0)
        rows = self._finished(self._steps.take(slots.ravel(), weights), firsts)
        batch = mapped(lambda each: each.unflatten(0, slots.shape), rows._replace(weights=None))
        valid = to_tensors(places <= last, rows.rewards.device)
        return batch._replace(weights=rows.weights, valid=valid)

    def raw(self, count: int | None = None) -> Transitions:
        """Steps of the env's, each as likely, and neither normalised nor scaled."""
        self._require_only_the_envs("raw")
        slots, _ = UniformSampler.draw(self._sampler, 0, self._count(count))
        found, tensors = (
            self._steps.take(slots),
            partial(to_tensors, device=self._sampler.stream.device),
        )
        before, after = (
            self._as_given(tensors(o)) for o in (found.observations, found.next_observations)
        )
        terminated = self._store.columns["terminated"].take(slots)
        extras = mapped(tensors, named_extras(self._extras, found.extras))
        return Transitions(
            before,
            tensors(found.actions),
            tensors(found.rewards),
            after,
            tensors(terminated),
            extras,
        )

    def add(self, transitions: Transitions) -> None:
        """Such as a model's, or a person's. The oldest of them make room for the newest."""
        if isinstance(self._sampler, PrioritizedSampler):
            raise RunError("replay.add does not work with algo.prioritized=true")
        block = self._block_of(as_arrays(transitions._asdict()))
        if not self._added.store.columns:
            self._make_room()
        if (scale := self._picker.scale) is not None:  # the env may never have paid such rewards
            scale.allow_for(block["rewards"], np.zeros(1))
        store = self._added.store
        while len(block["rewards"]):
            room = store.room
            store.add({name: rows[:room] for name, rows in block.items()})
            block = {name: rows[room:] for name, rows in block.items()}

    def prioritize(self, batch: ReplayBatch, priorities: Any) -> None:
        """For a batch of this turn, in place of those that the update gives it."""
        if not isinstance(self._sampler, PrioritizedSampler):
            raise RunError("replay.prioritize needs algo.prioritized=true")
        places = [n for n, (weights, _) in enumerate(self._drawn) if weights is batch.weights]
        if not places:
            raise RunError(
                "priorities are for a batch with the very `weights` that replay gave it in this "
                "turn. For one that is made of several, call replay.prioritize on each"
            )
        (_, slots), numbers = self._drawn.pop(places[0]), np.asarray(as_arrays(priorities))
        if numbers.shape != slots.shape or (numbers < 0).any():
            raise RunError(f"priorities must be {len(slots)} numbers, none of them below 0")
        self._picker.reprioritize(numbers, slots)
        self._has_priorities = self.has_taken_priorities = True

    # The trainer's side.

    def pick(self, progress: float) -> ReplayBatch:
        self._progress, self._drawn, self._has_priorities = progress, [], False
        self._batch = self._draw_batch(self)
        if not isinstance(self._batch, ReplayBatch):
            raise RunError(
                f"draw_batch must return a ReplayBatch, not a {type(self._batch).__name__}"
            )
        return self._batch

    def reprioritize(self, priorities: np.ndarray) -> None:
        is_waiting = any(weights is self._batch.weights for weights, _ in self._drawn)
        if is_waiting or not self._has_priorities:
            self.prioritize(self._batch, priorities)

    def notice(self, block: Block, slots: slice) -> None:
        self._picker.notice(block, slots)

    def truncate(self, envs: np.ndarray) -> None:
        self._picker.truncate(envs)

    def inherit(self, state: dict[str, Any]) -> None:
        self._picker.inherit(state)

    def state_dict(self) -> dict[str, Any]:
        added = self._added.store
        return self._picker.state_dict() | ({"added": added.state_dict()} if added.added else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._picker.load_state_dict(state)
        if "added" in state:
            self._make_room()
            self._added.store.load_state_dict(state["added"])

    def _require_only_the_envs(self, method: str) -> None:
        if len(self._picker) > len(self._store):
            raise RunError(f"replay.{method} does not draw from data.path. Use replay.transitions")

    def _make_room(self) -> None:
        kind = self._layout.empty(0)
        self._added = self._picker_of(
            Store(self._capacity, 1, observations=kind, next_observations=kind)
        )

    def _picker_of(self, store: Store) -> SingleSteps:
        return SingleSteps(
            store, UniformSampler(store, self._sampler.stream, 1), self._picker.gamma
        )

    def _count(self, count: int | None) -> int:
        if count is not None and not (isinstance(count, int) and count > 0):
            raise RunError(f"replay draws a whole number of rows from 1, not {count!r}")
        return count or self._sampler.count

    def _finished(self, arrays: ReplayBatch, slots: np.ndarray) -> ReplayBatch:
        batch = self._prepare(self._picker.scaled(arrays))
        self._drawn.append((batch.weights, slots))
        return batch

    def _as_given(self, leaves: Any) -> Any:
        if not self._layout.is_masked:
            return self._layout.join(leaves_of(leaves))
        *seen, mask = leaves
        return self._layout.plain.join(seen), mask

    def _block_of(self, given: dict[str, Any]) -> Block:
        block = {
            n: self._layout.to_batch(given[n])[0] for n in ("observations", "next_observations")
        }
        count, actions = len(block["observations"]), self._actions
        block["actions"] = np.asarray(given["actions"], actions.dtype)
        block["rewards"] = np.asarray(given["rewards"], np.float32)
        block["terminated"] = np.asarray(given["terminated"], bool)
        if missing := [name for name in self._extras if name not in given["extras"]]:
            raise RunError(f"replay.add: the extras lack {missing[0]}, which reads_info names")
        if self._extras:
            block["extras"] = np.array([given["extras"][n] for n in self._extras], np.float32).T
        shapes = {
            "actions": actions.shape,
            "extras": (len(self._extras),),
            "rewards": (),
            "terminated": (),
        }
        for name, rows in block.items():
            if rows.shape != (wanted := (count, *shapes.get(name, self._layout.shape))):
                raise RunError(f"replay.add: {name} have the shape {rows.shape}, not {wanted}")
            if (
                self._layout.find_non_finite(rows)
                if name not in shapes
                else not np.isfinite(rows).all()
            ):
                raise RunError(f"replay.add: {name} hold NaN or infinity")
        low, high = (0, actions.counts[0] - 1) if actions.counts else (-1, 1)
        if ((block["actions"] < low) | (block["actions"] > high)).any():
            raise RunError(f"replay.add: actions are as in a batch, from {low} to {high}")
        return block
