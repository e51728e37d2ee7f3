"""A game against one opponent, as a plain env that an evaluation plays from both seats in turn."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from rl_runner.core.randomness import stream_seed
from rl_runner.envs.checks.contract import require_a_choice
from rl_runner.envs.groups.stepping import EnvGroup
from rl_runner.envs.making.agents import View, mask_in
from rl_runner.envs.making.turns import turns_in
from rl_runner.evaluation.actors import Act, Actor
from rl_runner.spaces import STATE_KEY, ObservationLayout


class Opponent(NamedTuple):
    name: str
    make: Callable[[], Actor]
    view: View
    layout: ObservationLayout

    @contextmanager
    def facing(self, opened: Any, envs: int, number: int) -> Iterator[gym.Env]:
        """Round `opened`, for one of so many envs, to which the episodes are dealt in turn."""
        actor = self.make()
        with opened(number) as env, actor.playing(EnvGroup.begin_step) as act:
            actor.start(1)
            yield Match(env, self, actor, act, count(number, envs))


class Match(gym.Wrapper):
    """A step is the learner's move and the answer. It has the first seat in even episodes."""

    def __init__(
        self, env: gym.Env, opponent: Opponent, actor: Actor, act: Act, episodes: Iterator[int]
    ) -> None:
        super().__init__(env)
        self.game, self.opponent, self.episodes = turns_in(env), opponent, episodes
        self.actor, self.act = actor, act

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.actor.reseed(stream_seed(seed or 0, "opponent"))
        self.actor.forget([0])
        observation, info = self.env.reset(seed=seed, options={"seat": next(self.episodes) % 2})
        self._opening = self._answered((observation, 0.0, False, False, info))
        return self._opening[0], self._opening[-1]

    def step(self, action: Any) -> Any:
        """A game that the opponent's opening has ended takes one step, whose move is not played."""
        opening, self._opening = self._opening, (None, 0.0, False, False, None)
        _, paid, terminated, truncated, _ = opening
        if terminated or truncated:
            return opening
        observation, reward, *rest = self._answered(self.env.step(action))
        return observation, paid + reward, *rest

    def outcome(self) -> dict[str, bool]:
        """By the two players' returns."""
        lead = self.game.returns[self.game.learner] - self.game.returns[1 - self.game.learner]
        return {"win": lead > 0, "draw": lead == 0, "loss": lead < 0}

    def _answered(self, outcome: Any) -> Any:
        observation, paid, terminated, truncated, info = outcome
        while self.game.is_opponents_turn and not (terminated or truncated):
            observation, reward, terminated, truncated, info = self.env.step(self._move())
            paid += reward
        return observation, paid, terminated, truncated, info

    def _move(self) -> Any:
        *_, view, layout = self.opponent
        state = view.added.get(STATE_KEY)  # which only its critic would see
        blank = None if state is None else np.zeros(state.shape or ())
        seen = view.seen(*(given := self.game.given()), self.game.mover, blank, is_over=False)
        require_a_choice(layout, rows := layout.stack([seen]), "the evaluation env")
        self.actor.see([seen])
        (action,), mask, space = self.act(rows, [0]), mask_in(*given), self.action_space
        if mask is not None and isinstance(space, Discrete) and not mask[action - space.start]:
            warnings.warn(
                f"The opponent {self.opponent.name} makes moves that the mask forbids, so the "
                "games against it may be won for nothing.",
                stacklevel=1,
            )
        return action
