"""The steps of one evaluation env, as the rows of a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_runner.analysis.recordings.columns import Cell, InfoColumns, Names, Part
from rl_runner.analysis.recordings.spool import Spool
from rl_runner.evaluation.witnesses import Transition
from rl_runner.spaces import ActionLayout, Leaf, ObservationLayout


class Outcome(NamedTuple):
    score: float = 0.0
    length: int = 0
    is_cut: bool = False


class Steps:
    """An episode has a row for each step, and one more for its final observation."""

    def __init__(self, layout: ObservationLayout, actions: ActionLayout, folder: Path) -> None:
        self.layout, self.action_layout, names = layout, actions, Names()
        self.observed = [Part.of(leaf, names) for leaf in layout.leaves]
        """With the action mask at the end, if there is one."""
        self.chosen = [
            Part.of(Leaf((), part.space, part.name), names) for part in actions.parts or [actions]
        ]
        self.info, self.spool = InfoColumns(names), Spool(folder)
        self.episodes: dict[int, Outcome] = {}

    def add(self, step: Transition) -> None:
        episode, arrays = step.episode, dict[str, np.ndarray]()
        chosen = self.action_layout.split(step.action[None])
        cells = _cells(self.observed, self._parts_of(step.observation), arrays)
        cells += _cells(self.chosen, chosen, arrays)
        # To whoever learns from it, the step cap is one more time limit.
        results = [step.reward, int(step.terminated), int(step.truncated or step.cut)]
        self.spool.add(episode, step.step, (cells, self.info.cells(step.info), results), arrays)
        score = self.episodes[episode].score if step.step else 0.0
        self.episodes[episode] = Outcome(score + step.reward, step.step + 1, step.cut)
        if step.is_last:
            arrays = {}
            cells = _cells(self.observed, self._parts_of(step.next_observation), arrays)
            self.spool.add(episode, step.step + 1, (cells, {}, []), arrays)

    def header(self) -> list[str]:
        own = [name for part in (*self.observed, *self.chosen) for name in part.columns]
        of_info = [self.info.names[number] for number in self.info.in_order()]
        return ["episode", "step", *own, *of_info, "reward", "terminated", "truncated"]

    def rows(self, episodes: list[int]) -> Iterator[list[Any]]:
        """An empty cell is None."""
        order, width = self.info.in_order(), len(self.header())
        for episode in episodes:
            for step, (cells, info, results) in enumerate(self.spool.cells(episode)):
                row = [episode, step, *cells, *map(info.get, order), *results]
                yield row + [None] * (width - len(row))

    def _parts_of(self, row: np.ndarray) -> list[np.ndarray]:
        return [row[field] for field in fields] if (fields := row.dtype.names) else [row]


def _cells(parts: list[Part], values: list[np.ndarray], arrays: dict[str, Any]) -> list[Cell]:
    """`values` have one row. The large ones go into `arrays`."""
    cells = []
    for part, value in zip(parts, values, strict=True):
        if part.columns:
            cells += part.cells(value)
        else:
            arrays[part.name] = value.reshape(part.leaf.space.shape)
    return cells
