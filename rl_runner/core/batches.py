"""What an algorithm learns from, and how it is drawn. Observations arrive normalised."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rl_runner.core.tensors import Observations, from_leaves, leaves_of, mapped


class Inputs(NamedTuple):
    """The parts of what a network takes as `observations`, which has their leaves in this order."""

    seen: Observations
    mask: Any = None
    carry: Any = None
    """The recurrent state with which it was met."""
    serials: Any = None
    """Numbers that rise by 1 from a step to the next only within an episode."""

    @classmethod
    def of(cls, observations: Observations, is_masked: bool, remembers: bool = False) -> "Inputs":
        leaves, mask, carry, serials = list(leaves_of(observations)), None, None, None
        if remembers:
            *leaves, carry, serials = leaves
        if is_masked:
            *leaves, mask = leaves
        return cls(from_leaves(leaves), mask, carry, serials)

    def joined(self) -> Observations:
        beside = (part for part in (self.mask, self.carry, self.serials) if part is not None)
        return from_leaves((*leaves_of(self.seen), *beside))


class ReplayBatch(NamedTuple):
    """Transitions for an off-policy update."""

    observations: Observations
    actions: Tensor
    """[batch] indices, or [batch, action_size] in [-1, 1]."""
    rewards: Tensor
    """The discounted sum over the n steps to `next_observations`."""
    next_observations: Observations
    discounts: Tensor
    """gamma^n, or 0 where the episode terminated. A time limit keeps gamma^n."""
    weights: Tensor | None = None
    """[batch] importance weights, if the batch was drawn by priority."""
    extras: Any = {}  # noqa: RUF012
    """What `reads_info` names, summed as the rewards are, and whatever `draw_batch` adds."""
    valid: Tensor | None = None
    """For sequences, which are [length, batch]: false after the last step that there is."""

    def mean(self, values: Tensor) -> Tensor:
        """Over the valid steps, of values with the rewards' shape and any further axes."""
        return _valid_mean(values, self.valid)


class Transitions(NamedTuple):
    """Single steps, with observations and rewards as the env gives them and a first axis."""

    observations: Any
    actions: Any
    """As in a batch: indices from 0, or in [-1, 1]."""
    rewards: Any
    next_observations: Any
    terminated: Any
    extras: Any = {}  # noqa: RUF012


class Prioritization(NamedTuple):
    """How an algorithm wants its replay drawn by priority."""

    priority_exponent: float
    importance_exponent: float
    """At the start. It rises to 1 over the run."""


class RolloutBatch(NamedTuple):
    """One rollout of all envs, for an on-policy update."""

    observations: Observations
    actions: Tensor
    """As the policy sampled them, before any clipping to the env's bounds."""
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    valid: Tensor | None = None
    """False where an env spent the step on a reset. None if no step of the rollout was one."""
    extras: Any = {}  # noqa: RUF012
    """What `reads_info` names, and whatever `prepare_rollout` adds, with a row for each step."""

    def select(self, indices: Tensor) -> "RolloutBatch":
        return mapped(lambda column: column.index_select(0, indices), self)

    def mean(self, values: Tensor) -> Tensor:
        """Of [batch, ...] values, over the valid steps."""
        return _valid_mean(values, self.valid)

    def with_standard_advantages(self) -> "RolloutBatch":
        """Of mean 0 and deviation 1. That of a lone step stays as it is."""
        advantages = self.advantages
        if self.valid is not None:
            count = self.valid.sum()
            centered = torch.where(self.valid, advantages - self.mean(advantages), 0)
            deviation = (centered.square().sum() / (count - 1).clamp(min=1)).sqrt()
            advantages = torch.where(count > 1, centered / (deviation + 1e-8), advantages)
        elif len(advantages) > 1:
            deviation, mean = advantages.std(), advantages.mean()
            advantages = (advantages - mean) / (deviation + 1e-8)
        return self._replace(advantages=advantages)


def named_extras(names: Sequence[str], numbers: Any) -> dict[str, Any]:
    """From a store's column, which has the numbers of a step side by side."""
    return {name: numbers[..., place] for place, name in enumerate(names)}


def _valid_mean(values: Tensor, valid: Tensor | None) -> Tensor:
    if valid is None:
        return values.mean()
    if values.shape[: valid.ndim] != valid.shape:
        raise ValueError(f"mean takes values of {list(valid.shape)}, not {list(values.shape)}.")
    values = values.flatten(valid.ndim).mean(-1) if values.ndim > valid.ndim else values
    return torch.where(valid, values, 0).sum() / valid.sum().clamp(min=1)
