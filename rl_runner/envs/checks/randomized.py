"""Whether the attributes that `randomize` names can be set, stay set, and make a difference."""

import dis
import inspect
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType
from typing import Any

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured

from rl_runner.envs.checks.playing import Player, Script, differ, without_a_trace
from rl_runner.envs.groups.goals import Judge
from rl_runner.envs.layers import holder_of, layers_in
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.randomizing import Range, putting_back, ranges_for
from rl_runner.errors import InputError, cause_of

_EPISODES = [Script(seed, 500, 0.3) for seed in range(3)]
_FEW_STEPS = Script(0, 3)
_GOAL_DISTANCES = np.geomspace(1e-4, 100, 301)


def try_ranges(recipe: Recipe) -> tuple[dict[str, Range], list[str]]:
    """Refuses what cannot work, and gives warnings too. Each is tried at both its ends."""
    warnings = list[str]()
    with without_a_trace(recipe) as (player, _):
        for name, span in (ranges := ranges_for(player.env, recipe)).items():
            with putting_back(player.env, [name]):
                warnings += _Trial(player, recipe, name, span).verdicts()
    return ranges, warnings


class _Trial:
    def __init__(self, player: Player, recipe: Recipe, name: str, span: Range) -> None:
        self.player, self.name, self.span = player, name, span
        self.has_goals = recipe.scenario.has_goals
        self.is_batched, self.env_id, self.key = (
            recipe.is_batched,
            recipe.scenario.id,
            f"randomize.{name}",
        )
        self.holder = holder_of(player.env, name)
        self.first_value = getattr(self.holder, name)
        self.ends = [end if span.is_whole else float(end) for end in (span.low, span.high)]

    def verdicts(self) -> Iterator[str]:
        name, key, env_id = self.name, self.key, self.env_id
        played = [self._first_steps(end) for end in self.ends]
        if self.is_batched:
            self._require_rows_apart(played)
        if self.span.low == self.span.high:
            return
        if self.has_goals:
            self._require_one_rule_for_goals()
        constructors, others = _code_of(self.player.env)
        if any(differ(*(self._play(end, script) for end in self.ends)) for script in _EPISODES):
            if any(_works_with(code, name) for code in constructors):
                yield (
                    f"{key}: the constructor of {env_id} uses {name} too, and what it works out "
                    "from it does not follow the draws. If that matters, work it out in reset."
                )
        elif any(_works_with(code, name) for code in constructors) and not any(
            name in (*code.co_names, *code.co_consts, *code.co_varnames) for code in others
        ):
            raise InputError(
                f"{key} would have no effect: {env_id} reads {name} only in its constructor. Name "
                f"the attribute that is worked out from it, or read {name} in reset or in step."
            )
        else:
            yield (
                f"{key} may have no effect: at both ends of its range, {env_id} gave the same "
                "observations and rewards in a few short episodes of random play."
            )

    def _set(self, value: Any) -> Any:
        """A tensor env gets a tensor, as in training."""
        if self.is_batched:
            value = torch.as_tensor(value).expand(self.player.count).clone()
        setattr(self.holder, self.name, value)
        return value

    def _play(self, value: float, script: Script) -> list[Any]:
        self._set(value)
        return self.player.play(script)

    def _first_steps(self, value: Any) -> list[np.ndarray]:
        """The observations. An error that comes without the value too is training's to meet."""
        self.player.rewind_draws()
        try:
            given = self._set(value)
            moves = self.player.moves(_FEW_STEPS)
            next(moves)
            kept, rows = getattr(self.holder, self.name), [self.player.rows()]
            rows += [self.player.rows() for _ in islice(moves, _FEW_STEPS.steps)]
        except Exception as error:
            with suppress(AttributeError):  # a property without a setter
                setattr(self.holder, self.name, self.first_value)
            if isinstance(self.player.play(_FEW_STEPS)[-1], type):
                return []
            raise InputError(
                f"{self.key}: with {self.name} at {value}, {self.env_id} failed: "
                f"{cause_of(error).rstrip('.')}.{self._advice()}"
            ) from error
        is_kept = kept is given or (
            not self.is_batched
            and kept is not None
            and np.ndim(kept) == 0
            and math.isclose(kept, value, rel_tol=1e-6)
        )
        if self.is_batched and not is_kept:
            raise InputError(
                f"{self.key} would have no effect: {self.env_id} does not keep the tensor that "
                f"{self.name} is set to. Let it be a plain attribute, which the env only reads."
            )
        if not is_kept:
            raise InputError(
                f"{self.key} would have no effect: {self.name} was set to {value}, and after "
                f"reset it was {kept}. Let reset leave it alone, or name the attribute that reset "
                "takes it from."
            )
        return rows

    def _advice(self) -> str:
        if self.is_batched:
            return (
                " In a tensor env it is a tensor with a value for each row. Beside a tensor that "
                f"has columns, write torch.as_tensor(self.{self.name}).reshape(-1, 1)."
            )
        is_cut = isinstance(self.first_value, int) and not self.span.is_whole
        return " For whole numbers, write both ends without a decimal point." * is_cut

    def _require_one_rule_for_goals(self) -> None:
        """Hindsight asks one env, as it is then, about the episodes of all."""
        space = self.player.layout.space["desired_goal"]
        desired = np.multiply.outer(_GOAL_DISTANCES, np.ones(space.shape)).astype(space.dtype)

        def answers(value: float) -> list[Any]:
            self._set(value)
            judge = Judge(self.player.env)
            found = (judge(method, np.zeros_like(desired), desired) for method in judge.methods)
            return [None if each is None else each.tobytes() for each in found]

        with suppress(RuntimeError):  # from a value for each row, beside another number of goals
            if answers(self.ends[0]) == answers(self.ends[1]):
                return
        raise InputError(
            f"{self.key} changes what compute_reward or compute_terminated gives, so hindsight "
            "would judge an episode by another's value. Draw other attributes, or set "
            "algo.her=null."
        )

    def _require_rows_apart(self, played: list[list[np.ndarray]]) -> None:
        """With as many envs as a state has columns, a value for each row fits the columns too."""
        is_odd = np.arange(self.player.count) % 2 == 1
        mixed = self._first_steps([self.ends[odd] for odd in is_odd.tolist()])
        for low, high, both in zip(*played, mixed, strict=False):
            expected = np.where(is_odd[:, None], _numbers(high), _numbers(low))
            if not np.allclose(_numbers(both), expected, rtol=1e-4, equal_nan=True):
                raise InputError(
                    f"{self.key}: in {self.env_id}, one row's {self.name} changes other "
                    f"rows.{self._advice()}"
                )


def _numbers(rows: np.ndarray) -> np.ndarray:
    return (structured_to_unstructured(rows) if rows.dtype.names else rows).reshape(len(rows), -1)


def _code_of(env: Any) -> tuple[list[CodeType], list[CodeType]]:
    """That of its layers' constructors, and that of their other methods and properties."""
    constructors, others = list[CodeType](), list[CodeType]()
    for kind in {kind for layer in layers_in(env) for kind in type(layer).__mro__}:
        for name, member in vars(kind).items():
            parts = [member.fget, member.fset] if isinstance(member, property) else [member]
            codes = [inspect.unwrap(part).__code__ for part in parts if inspect.isfunction(part)]
            for code in codes:  # it grows by the functions that each defines
                codes += [each for each in code.co_consts if isinstance(each, CodeType)]
            (constructors if name == "__init__" else others).extend(codes)
    return constructors, others


def _works_with(code: CodeType, name: str) -> bool:
    """Whether it does more with an argument or an attribute of this name than to keep it."""
    loads = [
        step.opname
        for step in dis.get_instructions(code)
        if step.opname.startswith(("LOAD_ATTR", "LOAD_FAST", "LOAD_DEREF"))
        and name in (step.argval if isinstance(step.argval, tuple) else [step.argval])
    ]
    return len(loads) > 1 or "LOAD_ATTR" in loads
