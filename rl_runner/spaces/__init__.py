"""All that the package knows about Gymnasium's spaces."""

from rl_runner.spaces.actions import ActionKind, ActionLayout
from rl_runner.spaces.leaves import Leaf, UnfitObservationError
from rl_runner.spaces.observations import ObservationLayout
from rl_runner.spaces.serialization import space_from_data, space_to_data

__all__ = [
    "ActionKind",
    "ActionLayout",
    "Leaf",
    "ObservationLayout",
    "UnfitObservationError",
    "space_from_data",
    "space_to_data",
]
