"""What an evaluation's steps come to, in memory that does not grow with them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from rl_runner.evaluation.witnesses import Transition, Witness
from rl_runner.spaces import ActionLayout, Leaf, ObservationLayout
from rl_runner.training.findings.evidence import Bound, Play, Span

_STEPS_AT_ONCE = 256
_NEAR_A_BOUND = 0.01  # of the range: a tanh never quite gets there


class _Spans:
    """Of the columns of rows that come in blocks."""

    def __init__(self, names: list[str]) -> None:
        self.names, self.rows, self.total = names, 0, np.zeros(len(names))
        self.low, self.high = np.full(len(names), np.inf), np.full(len(names), -np.inf)

    def add(self, block: np.ndarray) -> None:
        block = block.reshape(len(block), -1).astype(np.float64)
        self.low = np.minimum(self.low, block.min(0))
        self.high = np.maximum(self.high, block.max(0))
        self.rows, self.total = self.rows + len(block), self.total + np.abs(block).sum(0)

    def spans(self) -> Iterator[Span]:
        sizes = self.total / self.rows
        return map(Span, self.names, self.low.tolist(), self.high.tolist(), sizes.tolist())


class Tally(Witness):
    def __init__(self, actions: ActionLayout, inputs: list[Leaf]) -> None:
        """Of the observation it follows only these `inputs`."""
        self.followed = {leaf.name for leaf in inputs if leaf.has_units}
        parts = actions.parts or [actions]
        self.action_names = [name for part in parts for name in names_in(part.name, part.env_shape)]
        is_real = [part.bounded if not part.counts else np.zeros(part.size, bool) for part in parts]
        self.bounded = np.flatnonzero(np.concatenate(is_real) & (actions.low < actions.high))
        self.bounds = np.stack([actions.low, actions.high])[:, self.bounded].astype(np.float64)

    def start(self, layout: ObservationLayout) -> None:
        self.inputs = {
            field: _Spans(names_in(leaf.name, leaf.space.shape))
            for field, leaf in zip(layout.dtype.names or [""], layout.leaves, strict=True)
            if leaf.name in self.followed
        }
        self.rewards, self.at_bounds = _Spans(["reward"]), np.zeros(self.bounds.shape)
        self.returns, self.lengths = defaultdict[int, float](float), dict[int, int]()
        self.cut, self.waiting = set[int](), list[Transition]()

    def see(self, transition: Transition) -> None:
        self.returns[transition.episode] += transition.reward
        self.lengths[transition.episode] = transition.step + 1
        if transition.cut:
            self.cut.add(transition.episode)
        self.waiting.append(transition)
        if len(self.waiting) == _STEPS_AT_ONCE:
            self._add_up()

    def play(self) -> Play:
        self._add_up()
        shares = self.at_bounds / self.rewards.rows
        sides = enumerate(shares.argmax(0))
        return Play(
            [self.returns[episode] for episode in sorted(self.returns)],
            [self.lengths[episode] for episode in sorted(self.lengths)],
            next(self.rewards.spans()),
            [span for spans in self.inputs.values() for span in spans.spans()],
            [
                Bound(self.action_names[self.bounded[n]], self.bounds[side, n], shares[side, n])
                for n, side in sides
            ],
            len(self.cut),
        )

    def _add_up(self) -> None:
        steps, self.waiting = self.waiting, []
        if not steps:
            return
        self.rewards.add(np.array([step.reward for step in steps]))
        for field, spans in self.inputs.items():
            rows = [step.observation[field] if field else step.observation for step in steps]
            spans.add(np.concatenate(rows))
        if len(self.bounded):
            actions = np.array([step.action for step in steps]).reshape(len(steps), 1, -1)
            near = _NEAR_A_BOUND * (self.bounds[1] - self.bounds[0])
            self.at_bounds += (np.abs(actions[..., self.bounded] - self.bounds) <= near).sum(0)


def names_in(name: str, shape: tuple[int, ...]) -> list[str]:
    """One for each number of an array, such as `observation[2]`."""
    return [f"{name}{list(place) or ''}" for place in np.ndindex(*shape)]
