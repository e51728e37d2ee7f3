"""The one way to see the steps of an evaluation."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rl_runner.spaces import Leaf, ObservationLayout


class Transition(NamedTuple):
    """One step in the env's units, as it is above all wrappers."""

    episode: int
    step: int
    """From 0."""
    observation: np.ndarray
    """An array of one row, in the layout that `Witness.start` got."""
    action: np.ndarray
    """The parts of a Dict or Tuple lie side by side, as in `ActionLayout`."""
    reward: float
    """An episode's rewards, added in order, are its return."""
    next_observation: np.ndarray
    """The true one: an episode's last, never the next episode's first."""
    terminated: bool
    truncated: bool
    cut: bool
    """The env would have gone on, and the evaluation's step cap has ended the episode."""
    info: dict[str, Any]
    """The env may change it at its next step, so copy what is to be kept."""
    agent: str | None = None
    """In a team, whose step it is. The ends are then its own, and `step` is the env's."""

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated or self.cut


class Witness:
    """It sees the episodes that count, each in order. Those of several envs are interleaved."""

    def start(self, layout: ObservationLayout) -> None:
        """The evaluation begins, or begins again since copies of the env spoilt each other.

        What was seen before does not count.
        """

    def see(self, transition: Transition) -> None:
        raise NotImplementedError

    def of_scenario(self, name: str) -> "Witness | None":
        """Who sees the episodes of `scenarios.NAME`."""
        return None


class _WideLeaf(Leaf):
    @cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64)

    @cached_property
    def _is_float(self) -> bool:
        return True


def unrounded(layout: ObservationLayout) -> ObservationLayout:
    """The same with float64 for each leaf whose values float32 would round."""
    leaves = [
        _WideLeaf(leaf.path, leaf.space, leaf.label)
        if leaf.dtype == np.float32 and not np.can_cast(leaf.space.dtype, np.float32)
        else leaf
        for leaf in layout.leaves
    ]
    wide = copy(layout)  # one with a mask keeps its class
    ObservationLayout.__init__(wide, layout.space, leaves)
    return wide
