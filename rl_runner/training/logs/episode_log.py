"""The rows of a run's episodes: one for each, or one for several where they come too fast."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rl_runner.envs.episodes import Episode, Scores, columns_of
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.stepping import EnvGroup

_RECENT = 100


class EpisodeLog:
    """After its free rows, a run earns one more every `spacing` steps.

    That depends on no clock, and on no length of a block, so a resumed run writes the same rows.
    """

    def __init__(self, write: Callable[[Episode, int], None], envs: EnvGroup) -> None:
        self.write, self.num_envs = write, envs.count
        # The cheapest envs of each kind then take twenty times as long as the rows do.
        self.free_rows, self.spacing = 5000, 200
        if isinstance(envs, BatchedEnvs):
            self.free_rows, self.spacing = 1000, max(4000, 16 * envs.count)
        self.rows = 0
        self.waiting: dict[str, list[np.ndarray]] = {}
        self.recent: deque[Episode] = deque(maxlen=_RECENT)

    @property
    def next_row_at(self) -> int:
        """No row is earned before this step."""
        return (self.rows + 1 - self.free_rows) * self.spacing

    def add(self, first_step: int, episodes: Sequence[Episode]) -> None:
        """Those of one move."""
        self.recent.extend(episodes[-_RECENT:])
        if not isinstance(episodes, Scores):
            return self._add_those_of(first_step, episodes) if episodes else None
        steps, start = first_step + episodes.turns * self.num_envs, 0
        while start < len(steps):
            first = min(max(steps.searchsorted(self.next_row_at), start), len(steps) - 1)
            stop = steps.searchsorted(steps[first], "right")
            if steps[first] != steps[start]:
                self._keep(episodes[start:stop])
                start = stop
            self._add_those_of(int(steps[first]), episodes[start:stop])
            start = stop

    def flush(self, step: int) -> None:
        """Write the episodes that wait, as their means."""
        columns = {name: np.concatenate(parts) for name, parts in self.waiting.items()}
        if (returns := columns.get("episode_return")) is not None:
            # From the first, so that equal numbers have exactly that mean, and no deviation.
            shifts = {name: values - values[0] for name, values in columns.items()}
            row = {name: float(columns[name][0] + own.mean()) for name, own in shifts.items()}
            row["episodes"] = len(returns)
            row["episode_return_std"] = float(shifts["episode_return"].std())
            self.write(row, step)
            self.rows, self.waiting = self.rows + 1, {}

    def state_dict(self) -> dict[str, Any]:
        waiting = {name: np.concatenate(parts).tolist() for name, parts in self.waiting.items()}
        return {"recent_episodes": list(self.recent), "rows": self.rows, "waiting": waiting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recent.extend(state["recent_episodes"])
        self.waiting = {
            name: [np.array(values, float)] for name, values in state["waiting"].items()
        }
        self.rows = state["rows"]

    def _add_those_of(self, step: int, episodes: Sequence[Episode]) -> None:
        earned = self.free_rows + step // self.spacing - self.rows
        if earned >= len(episodes) and not self.waiting:
            for episode in episodes:
                self.write(episode, step)
            self.rows += len(episodes)
            return
        self._keep(episodes)
        if earned > 0:
            self.flush(step)

    def _keep(self, episodes: Sequence[Episode]) -> None:
        for name, values in columns_of(episodes).items():
            self.waiting.setdefault(name, []).append(values.astype(float))
