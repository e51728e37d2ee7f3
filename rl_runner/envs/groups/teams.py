"""Parallel envs as a group, with a row for each seat of each."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from rl_runner.envs.groups.stepping import PlainEnvs, Step
from rl_runner.envs.making.teams import Seats, seats_in
from rl_runner.envs.restoring.tracking import TrackedEnv


class TeamEnvs(PlainEnvs):
    """The row of an absent agent is a skipped one, which is no transition."""

    def open(self) -> None:
        super().open()
        self.seats = seats_in(self.env)
        self.count, self.may_skip = len(self.envs) * self.seats, self.seats > 1

    def step(self, actions: np.ndarray) -> Step:
        by_env = np.ascontiguousarray(actions).reshape(-1, self.seats, *actions.shape[1:])
        teams, _, _, are_cut, restarts = zip(*map(TrackedEnv.step, self.envs, by_env), strict=True)
        each: Any = Seats._make(list(chain(*field)) for field in zip(*teams, strict=True))
        after, rewards = self._stack(each.following), np.array(each.rewards, np.float32)
        extras = None
        if self.read_info.kept:
            extras = np.array(list(map(self.read_info.extras, each.infos)), np.float32)
        if all(each.present) and all(each.acted) and not any(restarts):
            none = np.zeros(len(rewards), bool)
            return Step(after, rewards, none, none, after, False, (), None, extras)
        acted = np.array(each.acted)
        terminated = np.array(each.terminated) | ~acted
        truncated = np.array(each.truncated) | (np.repeat(are_cut, self.seats) & acted)
        starts = (r.observation if r else team for team, r in zip(teams, restarts, strict=True))
        rows = self._stack([seen for team in starts for seen in team.observations])
        episodes = [restart.episode for restart in restarts if restart]
        skipped = None if acted.all() else ~acted
        return Step(after, rewards, terminated, truncated, rows, True, episodes, skipped, extras)

    def _seen_in(self, observation: Seats) -> Sequence[Any]:
        return observation.observations
