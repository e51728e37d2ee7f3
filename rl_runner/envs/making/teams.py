"""A PettingZoo ParallelEnv, with a seat for each of its possible agents."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rl_runner.envs.episodes import TeamInfo, as_reward
from rl_runner.envs.layers import layers_in
from rl_runner.envs.making.agents import Agents, mask_in
from rl_runner.errors import RunError


class Seats(NamedTuple):
    """A team's observation. Each field has an item for each seat."""

    observations: list[Any]
    """To act on next. An absent agent has a present one's, so that no statistic meets a blank."""
    present: list[bool]
    following: list[Any]
    """The true next observations of those who acted."""
    acted: list[bool]
    rewards: list[float]
    terminated: list[bool]
    truncated: list[bool]
    infos: list[Any]


class Team(Agents):
    """It takes a row of actions for each seat, pays the agents' sum, and ends when all have."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = _dicts(self.env.reset(seed=seed), 2)
        count = len(self.names)
        self.present = [False] * count
        self.offers_masks = any(
            mask_in(seen, infos.get(agent)) is not None for agent, seen in observations.items()
        )
        seats = self._seats(observations, {}, {}, {}, infos)
        if not any(seats.present):
            raise RunError("the env's reset left no agent in its list `agents`")
        return seats, TeamInfo(infos)

    def step(self, actions: np.ndarray) -> Any:
        listed = {agent: self.seat_of(agent) for agent in self.env.agents}
        own = {agent: self.view.done(actions[n]) for agent, n in listed.items() if self.present[n]}
        try:
            result = self.env.step(own)
        except KeyError as error:
            if not listed.keys() - own.keys() >= {*error.args} > set():
                raise
            raise RunError(
                f"the env wants an action for {error}, who has finished. Take it out of `agents`"
            ) from None
        observations, rewards, terminated, truncated, infos = _dicts(result, 5)
        seats = self._seats(observations, rewards, terminated, truncated, infos)
        is_over = not any(seats.present)
        is_cut = is_over and any(seats.truncated)
        is_ended = is_over and (any(seats.terminated) or not is_cut)
        return seats, sum(map(as_reward, rewards.values())), is_ended, is_cut, TeamInfo(infos)

    def _seats(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> Seats:
        acted, listed, state = self.present, set(getattr(self.env, "agents", ())), self.state()
        rows = []
        for seat, (agent, has_acted) in enumerate(zip(self.names, acted, strict=True)):
            is_ended, is_cut = bool(terminations.get(agent)), bool(truncations.get(agent))
            is_present, seen = agent in listed and not (is_ended or is_cut), None
            info = (infos.get(agent) if is_present or has_acted else None) or {}
            if has_acted and not (is_present or is_ended or is_cut):
                raise RunError(f"{agent} left the env, and was neither terminated nor truncated")
            if is_present or has_acted:
                if agent in observations:
                    seen = self.view.seen(observations[agent], info, seat, state, not is_present)
                elif not is_ended:
                    raise RunError(f"the env gave no observation for {agent}")
            reward = as_reward(rewards.get(agent, 0.0)) if has_acted else 0.0
            rows.append(
                (seen, is_present, reward, has_acted and is_ended, has_acted and is_cut, info)
            )
        following, self.present, *results = map(list, zip(*rows, strict=True))
        if all(self.present):
            self._latest = following[0]
            return Seats(following, self.present, following, acted, *results)
        there = [seen for seen, is_there in zip(following, self.present, strict=True) if is_there]
        self._latest = there[0] if there else getattr(self, "_latest", None)
        following = [self._latest if seen is None else seen for seen in following]
        pairs = zip(following, self.present, strict=True)
        to_act_on = [seen if is_there else self._latest for seen, is_there in pairs]
        return Seats(to_act_on, self.present, following, acted, *results)


def team_in(env: Any) -> Team | None:
    return next((layer for layer in layers_in(env) if isinstance(layer, Team)), None)


def seats_in(env: Any) -> int:
    """How many rows of observations it gives."""
    return 1 if (team := team_in(env)) is None else len(team.names)


def _dicts(result: Any, count: int) -> Any:
    is_whole = isinstance(result, tuple | list) and len(result) == count
    if not (is_whole and all(isinstance(each, Mapping) for each in result)):
        wanted = "observations, infos"
        if count > 2:
            wanted = "observations, rewards, terminations, truncations, infos"
        raise RunError(
            f"its {'step' if count > 2 else 'reset'} must return {wanted}, each a dict by agent"
        )
    return result
