"""Trial episodes before a run, with the same actions and the same draws each time."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rl_runner.envs.checks.batches import check_batch, doubts_about_later_seeds, forgets_its_seed
from rl_runner.envs.checks.contract import (
    check_contract,
    doubts,
    leaving_to_training,
    naming_the_fault,
    require_a_choice,
)
from rl_runner.envs.checks.seeding import ResetTrial
from rl_runner.envs.episodes import as_reward
from rl_runner.envs.groups.choosing import opened_batch, take_step
from rl_runner.envs.layers import layers_in
from rl_runner.envs.making.adapters import MaskReader, Masks
from rl_runner.envs.making.agents import Agents, agents_in
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.teams import Seats, Team, seats_in
from rl_runner.envs.restoring.inner_state import held_by
from rl_runner.envs.restoring.outside import Outside, go_back, mark_of_name
from rl_runner.spaces import ActionLayout, ObservationLayout, layout_for
from rl_runner.system.generators import bookmark_of, global_generators, is_generator

_STEPS_AT_ANY_COST, _STEPS_DRAWN_AT_ONCE = 4, 32


class Script(NamedTuple):
    seed: int
    steps: int
    seconds: float = math.inf
    """After which the episode is left, for the sake of slow envs."""
    actions: Sequence[Any] = ()
    """Random ones follow."""


class Player:
    """Of a plain env."""

    def __init__(self, env: Any, layout: ObservationLayout, actions: ActionLayout) -> None:
        self.env, self.layout, self.actions = env, layout, actions
        self.count = 1
        self._generators: list[Any] = []
        self._names: list[tuple[Any, str]] = []
        self.rewind_draws: Callable[[], None] = self._mark_draws()

    def fix_draws(self, outside: Outside) -> None:
        """From now on each episode draws the same, whatever others draw from its generators."""
        self._shared, self._names = outside.generators()
        own = [item.value for item in held_by(self.env) if is_generator(item.value)]
        self._generators = [*global_generators().values(), *self._shared, *own]
        self.rewind_draws = self._mark_draws()

    def play(
        self, script: Script, meanwhile: Iterator[Any] | None = None, looks_late: bool = False
    ) -> list[Any]:
        """What each step gave. `meanwhile` is moved on after each, and before the observation
        is read if it `looks_late`, as in a group of envs.
        """
        self.rewind_draws()
        seen: list[Any] = []
        deadline = time.monotonic() + script.seconds
        try:
            for outcome in self.moves(script):
                early = None if looks_late else self.rows().tobytes()
                if meanwhile is not None:
                    rewind = self._mark_draws()
                    next(meanwhile), next(meanwhile)  # so that it overtakes this one
                    rewind()
                seen.append((outcome, early or self.rows().tobytes()))
                if len(seen) > _STEPS_AT_ANY_COST and time.monotonic() > deadline:
                    break
        except Exception as error:  # training will meet it, and say more
            seen.append(type(error))
        return seen

    def moves(self, script: Script) -> Iterator[Any]:
        """A reset, and then steps to the episode's end."""
        self.reset(script.seed)
        yield None
        for actions in islice(self._actions_of(script), script.steps):
            outcome, is_over = self.step(actions)
            yield outcome, is_over
            if is_over:
                return

    def keep_busy(self, steps: int) -> Iterator[None]:
        """Short episodes without end, which take turns with another player's steps."""
        for seed in range(1, 2**31):
            with suppress(Exception):  # as on a board that the other has played on
                for _ in self.moves(Script(seed, steps)):
                    yield
                continue
            yield

    def check(self, name: str, may_raise: bool) -> Iterator[str]:
        """Refuses what cannot work, and gives warnings."""
        return check_contract(self.env, name, self.layout, may_raise)

    def try_seeds(self, recipe: Recipe) -> tuple[Any, Iterable[str]]:
        """What a Recipe holds as `borrowed`, and warnings."""
        # With a seed, the reset after a lost life would start a new game.
        if recipe.scenario.phase == "training" and recipe.wrappers.atari is None:
            trial = ResetTrial(self.env, self.rows_of, self._shared)
            with suppress(Exception):  # training will meet it, and say more
                if trial.needs_seeds(lambda: self.play(Script(0, 2))):
                    return trial.borrowed(), ()
        return None, ()

    def reset(self, seed: int) -> None:
        self.observation, _ = self.env.reset(seed=seed)

    def step(self, actions: np.ndarray) -> tuple[Any, bool]:
        """What it paid and whether it terminated, and whether the episode is over."""
        self.observation, reward, terminated, truncated, _ = self.env.step(actions[0])
        return (repr(as_reward(reward)), bool(terminated)), bool(terminated or truncated)

    def rows(self) -> np.ndarray:
        return self.rows_of(self.observation)

    def rows_of(self, observation: Any) -> np.ndarray:
        return self.layout.stack([observation])

    def offers_masks(self) -> bool:
        return Masks(self.env).find(*self.env.reset(seed=0)) is not None

    def obey_masks(self) -> None:
        """From now on, although its env was made without them."""
        self.layout = layout_for(self.layout.space, self.actions, True)
        if agents := [each for each in layers_in(self.env) if isinstance(each, Agents)]:
            agents[0].view.is_masked = True
        else:
            self.env = MaskReader(self.env)

    def _mark_draws(self) -> Callable[[], None]:
        named = filter(is_generator, (vars(holder).get(name) for holder, name in self._names))
        marks = [*map(mark_of_name, self._names), *map(bookmark_of, [*self._generators, *named])]
        return lambda: go_back(marks)

    def _actions_of(self, script: Script) -> Iterator[np.ndarray]:
        yield from (np.array([action]) for action in script.actions)
        generator = np.random.default_rng(script.seed)
        while self.layout.is_masked:
            yield self.actions.trial(self.count, self.layout.masks_in(self.rows()), generator)
        while True:
            drawn = self.actions.trial(_STEPS_DRAWN_AT_ONCE * self.count, None, generator)
            yield from drawn.reshape(-1, self.count, *drawn.shape[1:])


class TeamPlayer(Player):
    """Of a parallel env, with a row for each seat."""

    def __init__(self, env: Any, layout: ObservationLayout, actions: ActionLayout) -> None:
        super().__init__(env, layout, actions)
        self.count = seats_in(env)

    def check(self, name: str, may_raise: bool) -> Iterator[str]:
        with naming_the_fault(self.env, name):
            marks = list(map(bookmark_of, global_generators().values()))
            self.reset(0)
            first = self.rows()
            go_back(marks)
            offers_masks = self.offers_masks()
            require_a_choice(self.layout, again := self.rows(), "its reset")
        yield from doubts(first, again, offers_masks, self.layout, name)
        with leaving_to_training(may_raise), naming_the_fault(self.env, name):
            if self._rewards_cancel():
                yield (
                    f"The rewards of the agents in {name} add up to 0. A run reports their sum, "
                    "which then shows no progress. For a game of two, name its AECEnv."
                )

    def _rewards_cancel(self) -> bool:
        """In a trial episode, in which some are paid."""
        is_paid, deadline = False, time.monotonic() + 1
        for _ in islice(self.moves(Script(0, _STEPS_DRAWN_AT_ONCE)), 1, None):
            self.rows()
            if sum(rewards := self.observation.rewards):
                return False
            is_paid |= any(rewards)
            if time.monotonic() > deadline:
                break
        return is_paid

    def step(self, actions: np.ndarray) -> tuple[Any, bool]:
        return super().step(actions.reshape(1, self.count, *self.actions.env_shape))

    def rows_of(self, observation: Seats) -> np.ndarray:
        return self.layout.stack(observation.observations)

    def offers_masks(self) -> bool:
        self.reset(0)
        return agents_in(self.env).offers_masks


class GroupPlayer(Player):
    """Of a vector env, or of envs in another process. The first episode's end is its end."""

    def __init__(self, envs: Any, layout: ObservationLayout, actions: ActionLayout) -> None:
        super().__init__(getattr(envs, "env", None), layout, actions)
        self.envs, self.count = envs, envs.count

    def check(self, name: str, may_raise: bool) -> Iterator[str]:
        return check_batch(self.envs, name)

    def try_seeds(self, recipe: Recipe) -> tuple[Any, Iterable[str]]:
        if forgets_its_seed(self.envs):
            return (), doubts_about_later_seeds(self.envs, recipe.scenario.id)
        return None, ()

    def reset(self, seed: int) -> None:
        self._rows = self.envs.reset(range(seed * self.count, (seed + 1) * self.count))

    def step(self, actions: np.ndarray) -> tuple[Any, bool]:
        step = take_step(self.envs, actions)
        self._rows, ended = step.next_observations, step.terminated | step.truncated
        return step.rewards.tobytes() + step.terminated.tobytes(), bool(ended.any())

    def rows(self) -> np.ndarray:
        return self._rows

    def offers_masks(self) -> bool:
        self.reset(0)
        return bool(self.envs.offers_masks)

    def obey_masks(self) -> None:
        self.layout = self.envs.layout = layout_for(self.layout.space, self.actions, True)


@contextmanager
def opened_player(recipe: Recipe) -> Iterator[Player]:
    if recipe.is_batched:
        with opened_batch(recipe) as envs:
            yield GroupPlayer(envs, envs.layout, envs.actions)
    else:
        with recipe.opened() as env:
            yield (TeamPlayer if recipe.kind is Team else Player)(env, *recipe.layouts_of(env))


@contextmanager
def without_a_trace(recipe: Recipe, *others: Recipe) -> Iterator[tuple[Player, Outside]]:
    """A new env with fixed draws. What it keeps outside itself is put back afterwards, so that
    trials move no curriculum on.
    """
    makers = [each.creator() for each in (recipe, *others)]
    with ExitStack() as stack:
        stack.callback(go_back, list(map(bookmark_of, global_generators().values())))
        stack.callback(Outside(None, makers).bookmark())
        player = stack.enter_context(opened_player(recipe.for_a_check()))
        yield player, stack.enter_context(fixed_draws(player, makers))


@contextmanager
def fixed_draws(player: Player, makers: Sequence[Any]) -> Iterator[Outside]:
    """Afterwards its generators, and what it keeps outside itself, are put back."""
    outside = Outside(player.env, makers)
    with ExitStack() as stack:
        stack.callback(outside.bookmark())
        player.fix_draws(outside)
        stack.callback(player.rewind_draws)
        player.play(Script(0, 1))
        player.fix_draws(outside)  # it may make a generator only when it first needs one
        yield outside


def differ(one: list[Any], other: list[Any]) -> bool:
    """As far as both were played."""
    return any(a != b for a, b in zip(one, other, strict=False))
