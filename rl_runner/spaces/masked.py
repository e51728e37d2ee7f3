"""An action mask as one more leaf beside the observation's, which it goes everywhere with."""

from functools import cached_property

import numpy as np
from gymnasium import spaces

from rl_runner.errors import InputError
from rl_runner.spaces.actions import ActionLayout
from rl_runner.spaces.leaves import Leaf
from rl_runner.spaces.observations import ObservationLayout

MASK_KEY = "action_mask"


class _MaskLeaf(Leaf):
    @cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(bool)


class MaskedLayout(ObservationLayout):
    """Its observations are pairs of the env's observation and a mask."""

    is_masked = True

    def __init__(self, space: spaces.Space, actions: ActionLayout) -> None:
        if not actions.counts:
            raise InputError(
                f"algo.action_mask needs discrete actions, and these are {actions.space}."
            )
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else ()
        others = [(key, part) for key, part in parts if key != MASK_KEY]
        self._plain = ObservationLayout(spaces.Dict(others) if others else space)
        self._part_starts = np.cumsum([0, *actions.counts[:-1]])
        mask = _MaskLeaf((1,), spaces.Box(0, 1, (sum(actions.counts),), np.bool_), MASK_KEY)
        own = [Leaf((0, *leaf.path), leaf.space, leaf.name) for leaf in self._plain.leaves]
        super().__init__(space, [*own, mask])
        self._field = f"f{len(own)}"

    @property
    def plain(self) -> ObservationLayout:
        return self._plain

    def masks_in(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._field]

    def find_dead_end(self, rows: np.ndarray) -> int | None:
        can_choose = np.logical_or.reduceat(rows[self._field], self._part_starts, axis=1)
        if np.count_nonzero(can_choose) == can_choose.size:
            return None
        return int(can_choose.all(axis=1).argmin())


def layout_for(space: spaces.Space, actions: ActionLayout, is_masked: bool) -> ObservationLayout:
    return MaskedLayout(space, actions) if is_masked else ObservationLayout(space)
