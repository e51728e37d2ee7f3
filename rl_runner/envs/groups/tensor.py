"""A TensorEnv as a group of envs: resets, the time limit and seeding, as a function of tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import cast_tensor
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.stepping import Step
from rl_runner.envs.making.randomizing import Range
from rl_runner.errors import RunError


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
        self.state: dict[str, Tensor] = {}
        self.drawn = [DrawnRows(name, span, self.count) for name, span in self.ranges.items()]
        for each in self.drawn:
            setattr(self.env, each.name, each.values)

    @torch.no_grad()
    def begin_step(self, actions: Tensor) -> tuple[Any, ...]:  # type: ignore[override]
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
        self.ages.masked_fill_(ended, 0)
        observations = self._observe({name: part.clone() for name, part in self.state.items()})
        return last_observations, rewards, terminated, truncated, ended, self._kept(observations)

    def step(self, move: tuple[Any, ...]) -> Step:
        last_observations, rewards, terminated, truncated, ended, observations = move
        after = self._rows(last_observations)
        self.paid = rewards
        self.scores += rewards
        self.lengths += 1
        if not np.count_nonzero(ended):
            return Step(after, rewards, terminated, truncated, after)
        rows = self._rows(observations)
        return Step(after, rewards, terminated, truncated, rows, True, self._finish(ended))

    @torch.no_grad()
    def _start(self, seeds: Sequence[int]) -> Any:
        self.stream.load_state_dict(Stream(seeds[0], "tensor envs").state_dict())
        for each in self.drawn:
            each.start(seeds[0])
        parts = self._parts(self.env.start(self._noise()), "start")
        for name, part in parts.items():
            self.state.setdefault(name, torch.empty(part.shape, dtype=part.dtype)).copy_(part)
        self.ages.zero_()
        return self._kept(self._observe(parts)), None

    def _progress(self) -> dict[str, Any]:
        own = {"state": self.state, "ages": self.ages, "stream_state": self.stream.state_dict()}
        return own | {f"drawn {each.name}": each.state_dict() for each in self.drawn}

    def _take_up(self, progress: dict[str, Any]) -> None:
        self.stream.load_state_dict(progress.pop("stream_state"))
        for each in self.drawn:
            each.load_state_dict(progress.pop(f"drawn {each.name}"))
        super()._take_up(progress)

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
