"""All that the package knows about Gymnasium's spaces."""

from rl_runner.spaces.actions import ActionKind, ActionLayout
from rl_runner.spaces.host_arrays import as_arrays
from rl_runner.spaces.leaves import Leaf, UnfitObservationError
from rl_runner.spaces.mask_forms import UnfitMaskError, joined_mask
from rl_runner.spaces.masked import MASK_KEY, layout_for
from rl_runner.spaces.observations import (
    AGENT_KEY,
    OWN_KEY,
    STATE_KEY,
    ObservationLayout,
    without_keys,
)
from rl_runner.spaces.serialization import space_from_data, space_to_data

__all__ = [
    "AGENT_KEY",
    "MASK_KEY",
    "OWN_KEY",
    "STATE_KEY",
    "ActionKind",
    "ActionLayout",
    "Leaf",
    "ObservationLayout",
    "UnfitMaskError",
    "UnfitObservationError",
    "as_arrays",
    "joined_mask",
    "layout_for",
    "space_from_data",
    "space_to_data",
    "without_keys",
]
