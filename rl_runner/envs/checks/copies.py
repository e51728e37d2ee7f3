"""Whether one copy of an env changes how another plays.

What decides is an experiment: the same episode alone, and beside another copy. So a shared cache,
log or counter does no harm, unless it shows in the play.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from rl_runner.envs.checks.playing import Player, Script, differ, opened_player, without_a_trace
from rl_runner.envs.layers import layers_in
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.restoring.outside import Outside
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.system.object_graph import differing

# The more the copies are seen to share, the longer the look.
_GLANCE = Script(0, 50, 0.05)
_AT_WHAT_CHANGES = Script(0, 1_000, 0.5)
_AT_WHAT_A_RESET_CLEARS = Script(0, 27_000, 3.0)
_SLOW_SECONDS = 2.0
"""After an evaluation this long, the glance may have been cut short."""
_ROUNDS = 10
"""An env that is merely not repeatable passes each round with a chance of 1 in 4 at most."""


class Sharing(NamedTuple):
    names: Sequence[str] = ()
    """What the other copy was seen to change. Nothing, if it lies outside Python."""

    def __str__(self) -> str:
        listed = ", ".join(self.names[:3]) + ", ..." * (len(self.names) > 3)
        return listed or "something outside Python, such as a file, a port or a library's own state"


class _Changes(NamedTuple):
    """The paths that a reset and a few steps of another copy change."""

    changed: list[str]
    cleared: list[str]
    """By steps, and a reset undoes it. A counter only grows."""
    set_back: list[str]
    """Of those, the ones that keep their size, which a log of the episode does not."""


class NoRoomError(Exception):
    """A second copy cannot be made."""


def find_sharing(
    recipe: Recipe,
    other: Recipe,
    script: Script | None = None,
    open_other: Callable[[Recipe], AbstractContextManager[Player]] = opened_player,
) -> Sharing | None:
    """What a copy of `other` changes in the play of one of `recipe`, if anything."""
    if recipe.is_known_to_behave:
        return None
    with ExitStack() as stack:
        player, outside = _in_the_room(stack, without_a_trace(recipe, other))
        look = partial(outside.checksums, layers_in(player.env)[-1])
        alone, go_before = look(), outside.bookmark()
        second = _in_the_room(stack, open_other(other.for_a_check()))
        made, go_after = look(), outside.bookmark()
        if by_making := differing(alone, made):
            before, after = (partial(_after, go, player) for go in (go_before, go_after))
            is_changed = _always_differ(before, after, script or _AT_WHAT_CHANGES, _ROUNDS)
            go_after()
            if is_changed:
                return Sharing(_briefly(by_making))
        changed, cleared, set_back = _changed_by(second, look)
        if changed:
            script = script or (_AT_WHAT_A_RESET_CLEARS if cleared else _AT_WHAT_CHANGES)
        # Training goes on with an env that is one object, so the clock must have no say.
        script = script or _GLANCE._replace(seconds=_GLANCE.seconds * (not recipe.is_one_object))
        busy = partial(second.keep_busy, 3 if script.actions else 20)
        looks_late = recipe is other and recipe.count > 1
        # With an episode's state in a shared place, one difference is evidence enough. That also
        # serves for an env that never plays alike. No reset sets back what a tensor env keeps.
        rounds = 0 if (changed if recipe.kind is TensorEnv else set_back) else _ROUNDS
        differs = _always_differ(
            player.play, lambda s: player.play(s, busy(), looks_late), script, rounds
        )
        return Sharing(_briefly(cleared or changed)) if differs else None


def explain(sharing: Sharing, recipe: Recipe, among_copies: bool) -> str:
    """`among_copies` is whether the training envs clash, and not only evaluation's with them."""
    count, is_movable = recipe.count, not (recipe.is_batched or recipe.is_one_object)
    ways = ["Make that in the env's __init__, so that each copy has its own"]
    if is_movable and sharing.names:
        ways.append(f"give each training env a process of its own, with env_workers={count}")
    ways.append("keep one env open at a time, with " + "num_envs=1 " * among_copies)
    who = "one changes how another plays" if among_copies else "evaluation changes training"
    return (
        f"Copies of {recipe.scenario.id} share {sharing}, so that {who}.\n"
        f"{'. Or '.join(ways)}eval_interval=0."
    )


class Watch:
    """For what shows only in episodes that were really played: those of evaluations."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.harm: str | None = None
        """To the training envs, in words."""
        self._take_turns = False if recipe.are_copies_apart else None
        self._tried: set[str] = set()
        self._has_tried, self._began = False, math.inf

    @property
    def copies_take_turns(self) -> bool:
        """Evaluation's own copies are then opened one after another."""
        if self._take_turns is None:
            self._take_turns = self._clash()
        return self._take_turns

    def look(self, env: Any) -> Outside | None:
        """Call it once an evaluation's first episodes have begun."""
        if self.recipe.is_known_to_behave:
            return None
        outside = Outside(env, [self.recipe.creator()])
        outside.start_watching()
        self._began = time.monotonic()
        return outside

    def must_play_again(self, changes: set[str], seed: int, actions: Sequence[Any]) -> bool:
        """After an evaluation made `changes`, of which one episode had this seed and actions."""
        # What lies outside Python shows no change, so a long episode is tried once in any case.
        is_long = len(actions) > _GLANCE.steps or time.monotonic() - self._began > _SLOW_SECONDS
        is_due = is_long and self.recipe.exposed is not None and not self._has_tried
        if self.recipe.is_known_to_behave or (changes <= self._tried and not is_due):
            return False
        self._tried, self._has_tried = self._tried | changes, True
        script = Script(seed, len(actions), _AT_WHAT_A_RESET_CLEARS.seconds, actions)
        exposed, found = self.recipe.exposed, None
        # Not on copies of the training env, which might open its files anew.
        if exposed is not None or not (self._take_turns or self.recipe.count == 1):
            with suppress(NoRoomError):
                found = find_sharing(self.recipe, self.recipe, script)
        if found is None:
            return False
        if exposed is not None:
            self.harm = explain(Sharing(found.names or sorted(changes)), exposed, exposed.count > 1)
        self._take_turns = True
        return exposed is None

    def _clash(self) -> bool:
        try:
            return self.recipe.count > 1 and find_sharing(self.recipe, self.recipe) is not None
        except NoRoomError:
            return True


def _in_the_room(stack: ExitStack, opening: AbstractContextManager[Any]) -> Any:
    try:
        return stack.enter_context(opening)
    except Exception as error:
        raise NoRoomError from error


def _after(go_back: Callable[[], None], player: Player, script: Script) -> list[Any]:
    go_back()
    return player.play(script)


def _always_differ(
    alone: Callable[[Script], list[Any]],
    disturbed: Callable[[Script], list[Any]],
    script: Script,
    rounds: int,
) -> bool:
    first = alone(script)
    script = script._replace(steps=len(first) - 1 + isinstance(first[-1], type))
    if not differ(first, second := disturbed(script)):
        return False
    if len(first) > 100:  # up to the first difference is enough
        steps = next(n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
        script = script._replace(steps=steps)
    for _ in range(rounds):
        # Twice in a row, or an env that changes sides with each episode would keep in step.
        if differ(first, alone(script)) or differ(first, alone(script)):
            return False
        if not differ(first, disturbed(script)):
            return False
    return True


def _changed_by(player: Player, look: Callable[[], dict[str, int]]) -> _Changes:
    before = begun = look()
    with suppress(Exception):  # training will meet it, and say more
        for step, _ in enumerate(player.moves(Script(1, 4))):
            begun = begun if step else look()
    played = look()
    if before == begun == played:
        return _Changes([], [], [])
    player.play(Script(1, 0))
    again, by_steps = look(), differing(begun, played)
    cleared = [path for path in by_steps if begun.get(path) == again.get(path)]
    set_back = [path for path in cleared if path in begun and path in played]
    return _Changes([*by_steps, *differing(before, begun)], cleared, set_back)


def _briefly(paths: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(path.partition("[")[0] for path in paths))
