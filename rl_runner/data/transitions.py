"""What the collector hands to a buffer."""

from typing import NamedTuple

import numpy as np


class Transitions(NamedTuple):
    """One step of every env, a row each."""

    observations: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    """The true next observations: an episode's last, never the next episode's first."""
    terminated: np.ndarray
    truncated: np.ndarray
    any_ended: bool
    skipped: np.ndarray | None = None
    """The rows that are no transitions, since their envs spent the step on a reset."""
