"""Games of two as a group, whose steps run from one of the learner's moves to its next."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Protocol

import numpy as np

from rl_runner.envs.groups.stepping import EnvGroup, PlainEnvs, Step
from rl_runner.envs.making.turns import turns_in
from rl_runner.envs.restoring.replaying import Restored
from rl_runner.errors import RunError

_MOST_MOVES_IN_A_ROW = 100_000


class GameEnvs(PlainEnvs):
    """They hold no opponent, so workers need no network, and replaying a game needs only moves."""

    def open(self) -> None:
        super().open()
        self.games = [turns_in(each.env) for each in self.envs]

    def move(self, envs: np.ndarray, actions: np.ndarray) -> tuple[Step | None, np.ndarray]:
        """One move in each masked env. Gives their step, and where the opponent is to move."""
        step = None
        if places := np.flatnonzero(envs).tolist():
            some = copy(self)
            some.envs, some._none_ended = [self.envs[n] for n in places], envs[places] & False
            some.numbers = [self.numbers[n] for n in places]
            step = some.step(actions[places])
        return step, np.array([game.is_opponents_turn for game in self.games])


class Opponent(Protocol):
    def move(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """An action for each row. Only those of the masked envs are played."""

    def forget(self, envs: np.ndarray) -> None: ...

    def tick(self) -> None:
        """Before each of the learner's steps."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Versus(EnvGroup):
    """`games` are GameEnvs, here or in workers. The opponent answers in all of them at once."""

    def __init__(self, games: Any, opponent: Opponent) -> None:
        self.games, self.opponent = games, opponent
        self.count, self.process_ids = games.count, games.process_ids

    def open(self) -> None:
        self.games.open()
        self.ranges = self.games.ranges

    def close(self) -> None:
        self.games.close()

    def reset(self, seeds: Sequence[int | None]) -> np.ndarray:
        rows, envs = self.games.reset(seeds), np.array([seed is not None for seed in seeds])
        rows[~envs] = rows[envs][0]  # the opponent is shown every row
        self.opponent.forget(envs)
        _, waiting = self.games.move(envs & False, np.zeros(self.count))
        return self._play_on(rows, waiting, envs & False).observations

    def step(self, actions: np.ndarray) -> Step:
        self.opponent.tick()
        everywhere = np.ones(self.count, bool)
        first, waiting = self.games.move(everywhere, actions)
        return self._play_on(first.observations.copy(), waiting, everywhere, first)

    def _play_on(
        self, rows: np.ndarray, waiting: np.ndarray, is_open: np.ndarray, step: Step | None = None
    ) -> Step:
        """Until it is the learner's turn everywhere. What follows a game's end is not its step."""
        after, rewards = rows.copy(), np.zeros(self.count, np.float32)
        terminated, truncated = np.zeros((2, self.count), bool)
        extras = None if step is None or step.extras is None else np.zeros_like(step.extras)
        places, episodes = np.arange(self.count), list[Any]()
        for _ in range(_MOST_MOVES_IN_A_ROW):
            if step is not None:
                counts, own = is_open[places], places[is_open[places]]
                rows[places], after[own] = step.observations, step.next_observations[counts]
                rewards[own] += step.rewards[counts]
                if extras is not None:
                    extras[own] += step.extras[counts]  # type: ignore[index]
                if step.any_ended:
                    terminated[own], truncated[own] = (
                        step.terminated[counts],
                        step.truncated[counts],
                    )
                    ended = np.zeros(self.count, bool)
                    ended[places] = step.terminated | step.truncated
                    self.opponent.forget(ended)
                    is_open, episodes = is_open & ~ended, [*episodes, *step.episodes]
            if not len(places := np.flatnonzero(waiting)):
                ends = terminated, truncated
                return Step(after, rewards, *ends, rows, bool(episodes), episodes, None, extras)
            step, waiting = self.games.move(waiting, self.opponent.move(rows, waiting))
        raise RunError(f"the learner got no turn in {_MOST_MOVES_IN_A_ROW:,} moves of a game")

    def set_attribute(self, name: str, value: Any) -> None:
        self.games.set_attribute(name, value)

    def state_dict(self) -> dict[str, Any]:
        return self.games.state_dict() | {"opponent": self.opponent.state_dict()}

    def load_state_dict(self, state: dict[str, Any], rows: np.ndarray) -> list[Restored]:
        self.opponent.load_state_dict(state["opponent"])
        return self.games.load_state_dict(state, rows)
