"""A PettingZoo AECEnv in which two take turns, as the learner's game."""

from copy import deepcopy
from typing import Any

import numpy as np

from rl_runner.envs.episodes import as_reward
from rl_runner.envs.layers import layers_in
from rl_runner.envs.making.agents import Agents, mask_in
from rl_runner.envs.making.scenario import Scenario
from rl_runner.errors import InputError, RunError


class Turns(Agents):
    """A step is one move, of either player, and its observation is that of whoever moves next.

    Rewards, infos and the last observation are the learner's. Its seat is drawn for each game,
    unless the reset's options name one.
    """

    def __init__(self, env: Any, scenario: Scenario) -> None:
        super().__init__(env, scenario)
        if len(self.names) != 2:
            raise InputError(
                f"{scenario.id} has {len(self.names)} who take turns, and only games of two are "
                "served. If they act at the same time, give its parallel form."
            )
        self._draws = np.random.default_rng(0)

    @property
    def is_opponents_turn(self) -> bool:
        return self.mover != self.learner

    def given(self) -> tuple[Any, Any]:
        """The env's own observation and info, for whoever is to move."""
        observation, *_, info = self.env.last()
        return observation, info or {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._draws = np.random.default_rng([seed, 2])  # not what the env makes of this seed
        self.learner = int(self._draws.integers(2)) if options is None else options["seat"]
        self.env.reset(seed=seed)
        self.returns, self.moves = [0.0, 0.0], 0
        self._owed: list[float | None] = [None, None]
        self._ending: Any = None
        observation, self._unpaid, terminated, truncated, _ = self._go_to_the_next_move()
        if terminated or truncated:
            raise RunError("the game was over before its first move")
        self.offers_masks = mask_in(*(given := self.given())) is not None
        return observation, given[1]

    def step(self, action: Any) -> Any:
        self.moves += not self.is_opponents_turn
        self.env.step(self.view.done(action))
        self._owed = [
            None if owed is None else owed + as_reward(self.env.rewards.get(name, 0.0))
            for name, owed in zip(self.names, self._owed, strict=True)
        ]
        observation, reward, *rest = self._go_to_the_next_move()
        reward, self._unpaid = reward + self._unpaid, 0.0
        return observation, reward, *rest

    def _go_to_the_next_move(self) -> tuple[Any, float, bool, bool, Any]:
        """One who has finished is told so in a last turn, which is how a loser sees its loss."""
        env, paid = self.env, 0.0
        for _ in range(len(self.names) + 1):
            if not env.agents:
                break
            self.mover = seat = self.seat_of(env.agent_selection)
            observation, reward, terminated, truncated, info = env.last()
            info, is_over = info or {}, bool(terminated or truncated)
            self._pay(seat, reward := as_reward(reward))
            paid += 0.0 if self.is_opponents_turn else reward
            if not (is_over and self.is_opponents_turn):
                seen = self.view.seen(observation, info, seat, self.state(), is_over)
                if not is_over:
                    return seen, paid, False, False, {} if self.is_opponents_turn else info
                self._ending = deepcopy(seen), bool(terminated), bool(truncated), info
            env.step(None)
        if env.agents or self._ending is None:
            raise RunError(
                "each player who has finished must get a last turn, in which step(None) takes it "
                "out of `agents`. Call self._was_dead_step(action) there"
            )
        seen, terminated, truncated, info = self._ending
        return seen, paid, terminated, truncated, info

    def _pay(self, seat: int, reward: float) -> None:
        """From its second turn on, that must be what `rewards` has had for it since the last."""
        if (owed := self._owed[seat]) is not None and abs(reward - owed) > 1e-4 * (1 + abs(owed)):
            raise RunError(
                f"last() paid {self.names[seat]} {reward:g}, and `rewards` had {owed:g} for it "
                "since its last turn. A step must set self._cumulative_rewards[agent] = 0, set "
                "all of self.rewards anew, and call self._accumulate_rewards()"
            )
        self._owed[seat] = 0.0
        self.returns[seat] += reward


def turns_in(env: Any) -> Turns:
    return next(layer for layer in layers_in(env) if isinstance(layer, Turns))
