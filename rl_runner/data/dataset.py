"""Recorded steps, as a reader gives them to a run."""

from dataclasses import dataclass

import numpy as np

from rl_runner.spaces import ActionLayout, ObservationLayout


@dataclass(frozen=True)
class Dataset:
    """Episode after episode. Each has a row for each step, and one more for its last observation.

    So the next observation of row i is in row i + 1, and none is held twice. That last row is not
    `valid`, and its other columns are zeros. The step before it is `terminated` or `truncated`.
    """

    observation_layout: ObservationLayout
    action_layout: ActionLayout
    observations: np.ndarray
    """Rows of the layout, in the user's units."""
    actions: np.ndarray
    """In the algorithms' units: indices from 0, or vectors in [-1, 1]."""
    rewards: np.ndarray
    """As float32, in the user's units. Zeros without `has_rewards`."""
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    has_rewards: bool = True
    digest: str = ""
    """Of the steps, and not of how they were saved."""
    account: tuple[str, ...] = ()
    """What was found and what was left out, in sentences for the start of a run."""
    observation_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    """These two are the columns of a CSV file, in the order of the flat vectors."""
