"""Numbers that are changed, and searched by their running sum, in logarithmic time."""

from itertools import pairwise

import numpy as np

# Wide nodes, since a level costs a few NumPy calls almost whatever its width.
_CHILDREN = 16
_WIDEST_TOP = 2048
_ALMOST_ONE = 1 - 1e-12


class SumTree:
    """Each entry of a level is the sum of its children in the level before.

    Sums are taken afresh, never adjusted, so they hold no rounding from earlier values.
    """

    def __init__(self, size: int) -> None:
        self.levels: list[np.ndarray] = []
        while size > _WIDEST_TOP:
            size = -(-size // _CHILDREN)
            self.levels.append(np.zeros(size * _CHILDREN))
        self.levels.append(np.zeros(size))
        self.values = self.levels[0]

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        self.values[indices] = values
        for children, parents in pairwise(self.levels):
            indices = indices // _CHILDREN
            parents[indices] = children.reshape(-1, _CHILDREN).take(indices, 0).sum(1)

    def load(self, values: np.ndarray) -> None:
        """Set the first values of an empty tree."""
        self.values[: len(values)] = values
        for children, parents in pairwise(self.levels):
            sums = children.reshape(-1, _CHILDREN).sum(1)
            parents[: len(sums)] = sums

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The indices at which the running sum passes these shares of the total. None holds 0."""
        ends = self.levels[-1].cumsum()
        left = np.minimum(shares, _ALMOST_ONE) * ends[-1]
        indices = ends.searchsorted(left, side="right")
        left -= np.where(indices > 0, ends[indices - 1], 0)
        rows = np.arange(len(shares))
        for level in self.levels[-2::-1]:
            ends = level.reshape(-1, _CHILDREN).take(indices, 0).cumsum(1)
            left = np.minimum(left, ends[:, -1] * _ALMOST_ONE)  # the parent may be rounded up
            child = (ends > left[:, None]).argmax(1)
            left -= np.where(child > 0, ends[rows, child - 1], 0)
            indices = indices * _CHILDREN + child
        return indices
