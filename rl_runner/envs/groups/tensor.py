"""A TensorEnv as a group of envs: resets, the time limit and seeding, as a function of tensors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor

from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations, cast_tensor, from_leaves
from rl_runner.envs.episodes import Scores
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.stepping import Step
from rl_runner.envs.making.randomizing import Range
from rl_runner.errors import RunError
from rl_runner.spaces import Leaf
from rl_runner.spaces.actions import discrete_ranges
from rl_runner.spaces.masked import MASK_KEY


class Move(NamedTuple):
    """A whole step. Observations are as the env gave them."""

    last_observations: Any
    rewards: Any
    terminated: Any
    truncated: Any
    ended: Any
    observations: Any
    scores: Any
    lengths: Any
    """With `scores`, those of the episodes so far."""


class DrawnRows:
    """An attribute that `randomize` names. The env holds `values`, which has one for each row."""

    def __init__(self, name: str, span: Range, count: int) -> None:
        self.name, self.span = name, span
        self.values = torch.zeros(count, dtype=torch.int64 if span.is_whole else torch.float32)
        self.stream = Stream(0, f"randomize {name}")

    def start(self, seed: int) -> None:
        self.stream.load_state_dict(Stream(seed, f"randomize {self.name}").state_dict())
        self.draw(torch.ones(len(self.values), dtype=torch.bool))

    def draw(self, rows: Tensor) -> None:
        low, high = self.span.low, self.span.high
        shares = self.stream.uniform(len(self.values))
        if self.span.is_whole:
            fresh = low + (shares * (high - low + 1)).long().clamp(max=high - low)
        else:
            fresh = low + shares * (high - low)
        self.values.copy_(torch.where(rows, fresh, self.values))

    def state_dict(self) -> dict[str, Any]:
        return {"values": self.values, "stream": self.stream.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.values.copy_(state["values"])
        self.stream.load_state_dict(state["stream"])


class TensorEnvs(BatchedEnvs):
    def open(self) -> None:
        super().open()
        self.tensor_env = self.env
        self.masks.method = None  # which could not know the state
        # These stay the same objects, so native code goes on working after a reset.
        self.stream = Stream(0, "tensor envs")
        self.ages = torch.zeros(self.count, dtype=torch.int64)
        self.totals = torch.zeros(self.count, dtype=torch.float64)
        self.state: dict[str, Tensor] = {}
        self.can_run_ahead = not self.layout.is_masked or self._has_flat_masks()
        self.drawn = [DrawnRows(name, span, self.count) for name, span in self.ranges.items()]
        for each in self.drawn:
            setattr(self.env, each.name, each.values)

    @torch.no_grad()
    def begin_step(self, actions: Tensor) -> Move:  # type: ignore[override]
        env, own = self.env, {name: part.clone() for name, part in self.state.items()}
        parts = self.actions.split(actions.cpu().clone(), cast_tensor)
        outcome = env.transition(own.get("", own), self.actions.structured(parts), self._noise())
        if not (isinstance(outcome, tuple) and len(outcome) == 3):
            raise RunError("the env's transition must give (state, rewards, terminated)")
        following, rewards, terminated = outcome
        following = self._parts(following, "transition", like=self.state)
        rewards = self._each(rewards, "rewards").float()
        terminated = self._each(terminated, "terminated").bool()
        last_observations = self._observe(following)
        truncated = self.ages.add_(1) >= (self.time_limit or torch.inf)
        ended = terminated | truncated
        last_observations, rewards = self._kept(last_observations), self._kept(rewards)
        for each in self.drawn:
            each.draw(ended)
        fresh = self._parts(env.start(self._noise()), "start", like=self.state)
        for name, part in self.state.items():
            is_new = ended.view(-1, *[1] * (part.ndim - 1))
            part.copy_(torch.where(is_new, fresh[name], following[name]))
        so_far = self.totals + rewards.double(), self.ages.clone()
        self.totals.copy_(so_far[0].masked_fill(ended, 0))
        self.ages.masked_fill_(ended, 0)
        observations = self._observe({name: part.clone() for name, part in self.state.items()})
        ends = terminated, truncated, ended
        return Move(last_observations, rewards, *ends, self._kept(observations), *so_far)

    def as_seen(self, observations: Any) -> Observations:
        """The tensors that their rows would give. Only `step` refuses what does not fit."""
        given = (observations, observations[MASK_KEY]) if self.layout.is_masked else observations
        pairs = zip(self.layout.leaves, self.layout.split(given), strict=True)
        return from_leaves([_as_stored(leaf, torch.as_tensor(part)) for leaf, part in pairs])

    def step(self, parts: tuple[Any, ...]) -> Step:
        """The move may have the rows of several steps."""
        move = Move(*parts)
        turns, last = len(move.ended) // self.count, slice(-self.count, None)
        after = self._rows(move.last_observations, turns=turns)
        outcome = after, move.rewards, move.terminated, move.truncated
        self.paid = move.rewards
        self.scores[:], self.lengths[:] = move.scores[last], move.lengths[last]
        if not len(ends := move.ended.nonzero()[0]):
            return Step(*outcome, after)
        self.scores[move.ended[last]] = self.lengths[move.ended[last]] = 0
        episodes = Scores(move.scores[ends], move.lengths[ends], ends // self.count)
        return Step(*outcome, self._rows(move.observations, turns=turns), True, episodes)

    @torch.no_grad()
    def _start(self, seeds: Sequence[int]) -> Any:
        self.stream.load_state_dict(Stream(seeds[0], "tensor envs").state_dict())
        for each in self.drawn:
            each.start(seeds[0])
        parts = self._parts(self.env.start(self._noise()), "start")
        for name, part in parts.items():
            self.state.setdefault(name, torch.empty(part.shape, dtype=part.dtype)).copy_(part)
        self.ages.zero_()
        self.totals.zero_()
        _require_tensors(observations := self._observe(parts))
        return self._kept(observations), None

    def _progress(self) -> dict[str, Any]:
        own = {"state": self.state, "ages": self.ages, "stream_state": self.stream.state_dict()}
        return own | {f"drawn {each.name}": each.state_dict() for each in self.drawn}

    def _take_up(self, progress: dict[str, Any]) -> None:
        self.stream.load_state_dict(progress.pop("stream_state"))
        for each in self.drawn:
            each.load_state_dict(progress.pop(f"drawn {each.name}"))
        super()._take_up(progress)
        self.totals.copy_(torch.from_numpy(self.scores))

    def _has_flat_masks(self) -> bool:
        declared = getattr(self.layout.space, "spaces", None)
        shape = (
            declared[MASK_KEY].shape if isinstance(declared, dict) and MASK_KEY in declared else ()
        )
        is_of_bits = isinstance(self.actions.space, spaces.MultiBinary)
        return shape == (sum(self.actions.counts),) and not is_of_bits

    def _kept(self, given: Any) -> Any:
        """What an env gives may be a view of a drawn attribute, which is written in place."""
        return _copied(given) if self.drawn else given

    def _noise(self) -> Tensor:
        return self.stream.uniform(self.count, self.env.noise_size)

    def _observe(self, parts: dict[str, Tensor]) -> Any:
        return self.env.observe(parts.get("", parts))

    def _parts(
        self, state: Any, method: str, like: dict[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """A state that is one tensor has the name ""."""
        parts = state if isinstance(state, dict) else {"": state}
        if not all(isinstance(p, Tensor) and p.shape[:1] == (self.count,) for p in parts.values()):
            raise RunError(
                f"the env's {method} must give a tensor, or a dict of tensors, with a row for each "
                f"of the {self.count} envs, and it gave {_outline(parts)}"
            )
        if like is not None and _outline(parts) != _outline(like):
            raise RunError(
                f"the env's {method} gave the state {_outline(parts)}, and episodes began with "
                f"{_outline(like)}. They must agree"
            )
        return parts

    def _each(self, values: Any, name: str) -> Tensor:
        if not (isinstance(values, Tensor) and values.shape == (self.count,)):
            raise RunError(
                f"the env's transition must give {name} as a tensor of the shape [{self.count}], "
                f"and it gave {_outline({'': values})}"
            )
        return values


def _as_stored(leaf: Leaf, given: Tensor) -> Tensor:
    stored = cast_tensor(given, leaf.dtype)
    if not leaf.is_categorical:
        return stored
    first, counts = (
        torch.tensor(each).view(leaf.space.shape) for each in discrete_ranges(leaf.space)
    )
    return stored.maximum(first).minimum(first + counts - 1)


def _require_tensors(observations: Any) -> None:
    if isinstance(observations, Mapping | tuple | list):
        for part in observations.values() if isinstance(observations, Mapping) else observations:
            _require_tensors(part)
    elif not isinstance(observations, Tensor):
        raise RunError(
            f"the env's observe must give tensors, and it gave {_outline({'': observations})}"
        )


def _copied(observations: Any) -> Any:
    if isinstance(observations, Mapping):
        return {name: _copied(part) for name, part in observations.items()}
    if isinstance(observations, tuple | list):
        return tuple(map(_copied, observations))
    return observations.clone() if isinstance(observations, Tensor) else observations


def _outline(parts: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}: " * bool(name)
        + (f"{str(p.dtype)[6:]} {list(p.shape)}" if isinstance(p, Tensor) else type(p).__name__)
        for name, p in sorted(parts.items())
    )
