"""All that the rules know of a finished run, as plain data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Sample(NamedTuple):
    """Of some episodes' returns."""

    mean: float
    deviation: float
    """Of the population, as `eval_return_std` is."""
    episodes: int

    @classmethod
    def of(cls, returns: Sequence[float] | np.ndarray) -> "Sample":
        return cls(float(np.mean(returns)), float(np.std(returns)), len(returns))

    @property
    def error(self) -> float:
        """The standard error of the mean. One episode tells nothing of it."""
        return self.deviation / math.sqrt(self.episodes - 1) if self.episodes > 1 else math.inf


class Span(NamedTuple):
    """The values that one number took."""

    name: str
    low: float
    high: float
    size: float
    """The mean of their magnitudes."""

    @property
    def peak(self) -> float:
        return max(abs(self.low), abs(self.high))


class Bound(NamedTuple):
    """The bound at which one number of the action spent more steps."""

    name: str
    value: float
    share: float


class Play(NamedTuple):
    """The episodes of the last evaluation, as the policy or random actions played them."""

    returns: Sequence[float]
    lengths: Sequence[int]
    rewards: Span
    inputs: Sequence[Span] = ()
    """Those that have units."""
    bounds: Sequence[Bound] = ()
    cut: int = 0


class History(NamedTuple):
    """What metrics.jsonl tells."""

    tenths: Sequence[Sample | None] = (None,) * 10
    """Of the training episodes that ended in each tenth of the run, if any did."""
    episodes: int = 0
    only_return: float | None = None
    """If all training episodes had the same."""
    longest_episode: int = 0
    evaluations: Mapping[int, Sample] = {}
    """By step."""


@dataclass(frozen=True)
class Evidence:
    steps: int
    policy: Play
    random: Play | None = None
    history: History = field(default_factory=History)
    best_step: int = 0
    """Of best.pt."""
    learns: bool = True
    updates: int = 1
    steps_to_an_update: int = 0
    muted: Sequence[str] = ()
    """The inputs that robust scaling takes for clocks."""
    costs: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Of the last evaluation, each with its limit."""
    best_keeps_limits: bool = True
    random_keeps_limits: bool = True

    stopped_early: bool = False
    is_solved: bool = False
    """The return meets the env's own `reward_threshold`, or every episode was a success."""
    has_a_parent: bool = False
    budget: str = "total_timesteps"
    """The key that makes the run longer."""
    is_greedy: bool = True
    can_sample: bool = True
    trains_as_evaluated: bool = True
    """Training's returns are of the same env and the same rewards as evaluation's."""
    time_limit: int | None = None
    takes_a_time_limit: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The algo.* values, without those that would have no effect."""
    working: Mapping[str, Any] = field(default_factory=dict)
    """What the working defaults would be, with rewards scaled."""

    @property
    def last(self) -> Sample:
        return Sample.of(self.policy.returns)

    @property
    def plays(self) -> list[Play]:
        return [self.policy, self.random] if self.random else [self.policy]

    @property
    def lead(self) -> Sample | None:
        """Over random play, episode by episode, so that a lucky start counts for neither."""
        return self.random and Sample.of(np.subtract(self.policy.returns, self.random.returns))
