"""What a step would have given under another goal, held against what real steps give."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from rl_runner.data.store import Block
from rl_runner.errors import RunError
from rl_runner.spaces import ObservationLayout

Judge = Callable[[str, np.ndarray, np.ndarray], np.ndarray | None]
"""What the env's method of that name gives for achieved and desired goals, if it has one."""

_TURNS_ALL_CHECKED, _TURNS_BETWEEN_CHECKS = 64, 17  # a prime, so as not to follow a time limit
_ENOUGH_ENDS, _ENOUGH_STEPS = 3, 30
# A curriculum may move a threshold between a step and its check, so a few steps may disagree.
_FEWEST_FAULTS, _LEAST_SHARE_OF_FAULTS = 3, 0.02
_PAYS_OTHERWISE = (
    "algo.her: a step gave the reward {:g}, and compute_reward gives {:g} for its goals, so "
    "relabelled rewards are not the env's. It must give the whole reward from the two goals, with "
    "an empty info. Put what else it needs into achieved_goal, and give a wrapper of rewards a "
    "compute_reward of its own"
)
_GOES_ON = (
    "algo.her: compute_terminated says that a step ends its episode, which went on. Make it agree "
    "with step, also in a wrapper that changes when episodes end"
)


class RealSteps(NamedTuple):
    achieved: np.ndarray
    goals_before: np.ndarray
    goals_after: np.ndarray
    paid: np.ndarray
    terminated: np.ndarray


class GoalRules:
    """`compute_reward` gives the rewards. `compute_terminated` gives the ends, or else real steps
    show them: a goal is reached by a reward above all of those with which an episode went on.
    """

    def __init__(self, judge: Judge, layout: ObservationLayout) -> None:
        self.judge = judge
        self.achieved = layout.field_of("observation.achieved_goal")
        self.desired = layout.field_of("observation.desired_goal")
        self.goal_dtype = cast(Any, layout.space)["achieved_goal"].dtype
        self.live_steps, self.lowest, self.highest = 0, math.inf, -math.inf
        """The steps that did not terminate, and the range of their rewards."""
        self.best_ends: list[float] = []
        """The highest rewards of the ends that `compute_terminated` does not explain."""
        self.is_strict = True
        """A run that began before there was a check is only warned, once."""
        self._turns, self._faults, self._telling_steps = 0, 0.0, 0

    def real(
        self, before: np.ndarray, after: np.ndarray, paid: np.ndarray, terminated: Any, chosen: Any
    ) -> RealSteps:
        """The `chosen` of these steps."""
        goals = after[self.achieved], before[self.desired], after[self.desired]
        return RealSteps(*(part[chosen] for part in (*goals, paid, terminated)))

    def observe(self, step: Block) -> None:
        """Learns from a step of all envs. Raises if relabelling would not be true to the env."""
        self._turns += 1
        paid, terminated = step["rewards"], step["terminated"]
        if live := paid[~terminated].tolist():
            self.live_steps += len(live)
            self.lowest, self.highest = min(self.lowest, *live), max(self.highest, *live)
        is_due = self._turns <= _TURNS_ALL_CHECKED or self._turns % _TURNS_BETWEEN_CHECKS == 0
        if not (is_due or np.count_nonzero(terminated)):
            return
        if (chosen := step.get("valid", True) & (terminated | is_due)).any():
            before, after = step["observations"], step["next_observations"]
            self._check(self.real(before, after, paid, terminated, chosen))

    def outcomes(self, steps: RealSteps, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rewards of these steps under `goals`, and whether they then terminate."""
        achieved, _, _, paid, had_terminated = steps
        rewards = self._ask("compute_reward", achieved, goals)
        terminated = self._is_reached(achieved, goals, rewards)
        if self.best_ends and len(ends := np.flatnonzero(had_terminated)):
            own, computed = self._own_goals(RealSteps(*(part[ends] for part in steps)))
            # What the old goal did not end, such as a fall, still ends, and keeps its penalty.
            is_a_fall = ~self._is_reached(achieved[ends], own, computed)
            penalties = np.minimum(paid[ends] - computed, 0) * ~self._close(paid[ends], computed)
            terminated[ends] |= is_a_fall
            rewards[ends] += penalties * is_a_fall
        return rewards, terminated

    def state_dict(self) -> dict[str, Any]:
        names = ("live_steps", "lowest", "highest", "best_ends", "is_strict")
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _is_reached(self, achieved: np.ndarray, goals: np.ndarray, rewards: np.ndarray) -> Any:
        said = self._ask("compute_terminated", achieved, goals)
        is_shown = len(self.best_ends) == _ENOUGH_ENDS and self.best_ends[0] > self.highest
        # No sparse goal has been met and outlived yet. To take it for an end keeps values bounded.
        is_presumed = (
            said is None and self.live_steps >= _ENOUGH_STEPS and self.lowest == self.highest
        )
        is_reached = np.zeros(len(rewards), bool) if said is None else said != 0
        if is_shown or is_presumed:
            is_reached |= (rewards > self.highest) & ~self._close(rewards, self.highest)
        return is_reached

    def _check(self, steps: RealSteps) -> None:
        achieved, _, _, paid, terminated = steps
        goals, computed = self._own_goals(steps)
        said = self._ask("compute_terminated", achieved, goals)
        is_said = np.zeros(len(paid), bool) if said is None else said != 0
        unexplained = computed[terminated & ~is_said].tolist()
        self.best_ends = sorted([*self.best_ends, *unexplained])[-_ENOUGH_ENDS:]
        pays_otherwise, goes_on = ~self._close(paid, computed), is_said & ~terminated
        if pays_otherwise.any() or goes_on.any():
            is_a_fall = terminated & ~self._is_reached(achieved, goals, computed)
            pays_otherwise &= ~(is_a_fall & (paid < computed))
            nudged = _within_rounding(achieved, goals)
            pays = [computed, *(self._ask("compute_reward", each, goals) for each in nudged)]
            pays_otherwise &= ~self._close(paid, paid.clip(np.min(pays, 0), np.max(pays, 0)))
            for each in nudged if goes_on.any() else ():
                goes_on &= self._ask("compute_terminated", each, goals) != 0
        is_faulty = pays_otherwise | goes_on
        self._faults += int(is_faulty.sum())
        self._telling_steps += int((is_faulty | (paid > self.lowest)).sum())
        least = max(_FEWEST_FAULTS, _LEAST_SHARE_OF_FAULTS * self._telling_steps)
        if self._faults < least or not is_faulty.any():
            return
        index = pays_otherwise.argmax()
        fault = _PAYS_OTHERWISE.format(paid[index], computed[index])
        fault = fault if pays_otherwise.any() else _GOES_ON
        if self.is_strict:
            raise RunError(fault)
        self._faults = -math.inf
        warnings.warn(f"{fault}.", stacklevel=1)

    def _own_goals(self, steps: RealSteps) -> tuple[np.ndarray, np.ndarray]:
        """With what they pay. A step that draws the next goal may show either of the two."""
        achieved, older, goals, paid, _ = steps
        computed = self._ask("compute_reward", achieved, goals)
        if not np.array_equal(goals, older):
            other = self._ask("compute_reward", achieved, older)
            is_older = self._close(paid, other) & ~self._close(paid, computed)
            goals = goals.copy()
            goals[is_older], computed[is_older] = older[is_older], other[is_older]
        return goals, computed

    def _close(self, one: np.ndarray, other: Any) -> Any:
        """Near 0, rounding is measured by the rewards that the env pays, whatever their unit."""
        size = max(-self.lowest, self.highest, 0)
        return abs(one - other) <= 1e-6 * size + 1e-3 * abs(one)

    def _ask(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> Any:
        return self.judge(name, achieved.astype(self.goal_dtype), desired.astype(self.goal_dtype))


def _within_rounding(achieved: np.ndarray, goals: np.ndarray) -> list[np.ndarray]:
    """A little nearer and a little farther: a goal that is stored as float32 may cross a line."""
    if achieved.dtype != np.float32:
        return []
    nudge = np.sign(achieved - goals) * 4 * np.spacing(np.maximum(abs(achieved), abs(goals)))
    return [achieved - nudge, achieved + nudge]
