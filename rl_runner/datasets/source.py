"""What every kind of data is turned into: rows in their own order, a chunk at a time."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from gymnasium import spaces

from rl_runner.errors import InputError
from rl_runner.spaces import MASK_KEY, ActionLayout, Leaf, ObservationLayout, layout_for

Layouts = tuple[ObservationLayout, ActionLayout]
Place = Callable[[int], str]
"""Names a row for a message, as in `logs.csv, line 7`."""
_NUMBERS_AT_ONCE = 200_000


@dataclass
class Chunk:
    """In the user's units, and not yet checked."""

    place: Place
    observations: list[np.ndarray]
    """A batch for each leaf."""
    actions: np.ndarray
    """Flat vectors."""
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    acts: np.ndarray
    """False for a row that holds only an episode's final observation."""
    episodes: np.ndarray | None = None
    """Numbered as they first appear, if a column names them."""


@dataclass
class Source:
    name: str
    rows: int
    """About so many."""
    chunks: Generator[Chunk, None, None]
    observations: ObservationLayout
    actions: ActionLayout | None
    """None where only the values can tell."""
    action_size: int
    has_rewards: bool = True
    observation_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    reward_name: str = "reward"
    is_newest_first: bool = False
    notes: list[str] = field(default_factory=list)
    """For the account. Reading the chunks may add to them."""

    def observation_name(self, leaf: Leaf, index: int) -> str:
        """Of one of a leaf's numbers."""
        if self.observation_names:
            before = self.observations.leaves[: self.observations.leaves.index(leaf)]
            return self.observation_names[sum(map(size_of, before)) + index]
        return leaf.name + "".join(f"[{n}]" for n in np.unravel_index(index, leaf.space.shape))

    def action_name(self, index: int) -> str:
        if self.action_names:
            return self.action_names[index]
        return f"action[{index}]" if self.action_size > 1 else "action"


def size_of(leaf: Leaf) -> int:
    return math.prod(leaf.space.shape)


def rows_at_once(numbers_in_a_row: int) -> int:
    return 1 + _NUMBERS_AT_ONCE // numbers_in_a_row


def spans(rows: int, numbers_in_a_row: int = 1) -> Iterator[slice]:
    """Working on these one by one keeps temporary arrays small."""
    step = rows_at_once(numbers_in_a_row)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def first_in(faults: np.ndarray) -> tuple[int, int] | None:
    """The row and the flat column of the first true value."""
    return divmod(int(faults.argmax()), faults.size // len(faults)) if faults.any() else None


def lacks_mask(name: str) -> InputError:
    return InputError(f"{name} has no action masks. Set algo.action_mask=false, or record them.")


def layouts_for(
    name: str,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    layouts: Layouts | None,
    is_masked: bool,
) -> Layouts:
    """For data with spaces of its own: those, or the env's if they have the same parts."""
    actions = ActionLayout(action_space)
    if layouts is None:
        return layout_for(observation_space, actions, is_masked), actions
    own = _parts_of(ObservationLayout(observation_space).leaves, actions)
    wanted = _parts_of(layouts[0].leaves, layouts[1])
    if own != wanted:
        raise InputError(
            f"{name} does not fit the env. It has {', '.join(p for p in own if p not in wanted)}, "
            f"where the env has {', '.join(p for p in wanted if p not in own)}."
            if {*own} - {*wanted} and {*wanted} - {*own}
            else f"{name} has {', '.join(own)}, and the env has {', '.join(wanted)}."
        )
    return layouts


def is_mask(leaf: Leaf) -> bool:
    """Whether it is obeyed, or only one more key of the observation."""
    return leaf.name in (MASK_KEY, f"observation.{MASK_KEY}")


def _parts_of(leaves: Sequence[Leaf], actions: ActionLayout) -> list[str]:
    """Observations are found by name, and actions lie side by side in their order."""
    observed = sorted(f"{x.name} of shape {x.space.shape}" for x in leaves if not is_mask(x))
    return observed + [
        f"{'discrete' if part.counts else 'continuous'} {part.name} of size {part.size}"
        for part in actions.parts or [actions]
    ]
