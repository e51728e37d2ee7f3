"""A first look at the training env, for the settings that follow from it. It leaves no trace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rl_runner.config.train_config import AUTO, TrainConfig
from rl_runner.core.randomness import seeded_globals
from rl_runner.datasets.sources.finding import description_of
from rl_runner.envs.checks.playing import (
    GroupPlayer,
    Player,
    Script,
    opened_player,
    without_a_trace,
)
from rl_runner.envs.groups.choosing import take_step
from rl_runner.envs.groups.goals import Judge, require_a_goal_env
from rl_runner.envs.layers import all_have, layers_in, time_limit_of
from rl_runner.envs.making.factory import Recipe, recipe_for
from rl_runner.envs.making.given import NONE_GIVEN, GivenEnvs
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.envs.making.teams import seats_in
from rl_runner.envs.restoring.outside import Outside
from rl_runner.experiment.checks.goal_probing import try_goals
from rl_runner.experiment.checks.recorded import dataset_for
from rl_runner.experiment.sources import Survey
from rl_runner.registry import get_algorithm_spec
from rl_runner.spaces import MASK_KEY, ActionLayout, ObservationLayout, layout_for

MOST_STEPS = 200


class Glance(NamedTuple):
    observations: ObservationLayout
    actions: ActionLayout
    is_batched: bool = False
    episode_length: int | None = None
    offers_a_mask: bool = False
    has_goals: bool = False
    """Hindsight can serve it."""
    seats: int = 1
    is_a_game: bool = False

    def plain_observations(self, is_masked: bool) -> ObservationLayout:
        return layout_for(self.observations.space, self.actions, is_masked).plain


class _Ending(NamedTuple):
    length: int
    is_truncated: bool


class Glances:
    """Those of one command, in which many jobs may have one env."""

    def __init__(self, given: GivenEnvs = NONE_GIVEN) -> None:
        self.given = given
        self._seen: dict[str, Glance] = {}

    def at(self, config: TrainConfig, may_play: bool, asks_for_goals: bool) -> Glance | None:
        if config.has_no_env:
            return _glance_at_data(config, self.given)
        scenario = replace(scenario_for(config, "training"), is_masked=False, has_goals=False)
        if (key := repr((scenario, may_play, asks_for_goals))) not in self._seen:
            config.require_secrets()
            Survey(config, self.given)  # so that what an env reads only once is noticed
            self._seen[key] = _glance(recipe_for(scenario, self.given), may_play, asks_for_goals)
        return self._seen[key]


class GlancesIfPossible(Glances):
    """For a config whose env may yet be registered, replaced or passed as an object."""

    def at(self, config: TrainConfig, may_play: bool, asks_for_goals: bool) -> Glance | None:
        with suppress(Exception):  # if it stays as it is, the run will say why
            return super().at(config, may_play, asks_for_goals)
        return None


def _glance_at_data(config: TrainConfig, given: GivenEnvs) -> Glance | None:
    if not config.data.get("path"):  # which planning refuses
        return None
    spec = get_algorithm_spec("bc" if config.algo == AUTO else config.algo)
    data = dataset_for(config, given, spec.action_kinds)
    lengths = np.diff(np.flatnonzero(~data.valid), prepend=-1) - 1
    limit = int(lengths.max()) if np.count_nonzero(data.truncated) > 1 else None
    has_masks = bool(description_of(config.data["path"]).get(MASK_KEY))
    return Glance(data.observation_layout, data.action_layout, False, limit, has_masks)


def _glance(recipe: Recipe, may_play: bool, asks_for_goals: bool) -> Glance:
    """What goes wrong once the env is made is left to the probe, which explains it."""
    offers_a_mask = has_goals = False
    with seeded_globals(0, "probe"), _opened(recipe) as player:
        layout, length = player.layout, _declared_limit(player.env, recipe)
        agents = seats_in(player.env), recipe.is_a_game
        may_play &= not recipe.is_a_game  # whose steps are the moves of both
        with suppress(Exception):
            offers_a_mask = bool(player.actions.counts) and player.offers_masks()
        if length is None and may_play and recipe.wrappers.atari is None:
            with suppress(Exception, SystemExit):  # training will meet it, and say more
                length = _length_in_play(player, offers_a_mask)
        if asks_for_goals:
            with suppress(Exception):
                require_a_goal_env(layout.space, Judge(player.env), recipe.scenario.id)
                has_goals = True
    has_goals = has_goals and _goals_hold(recipe, layout, player.actions, offers_a_mask)
    facts = recipe.is_batched, length, offers_a_mask, has_goals
    return Glance(layout, player.actions, *facts, *agents)


@contextmanager
def _opened(recipe: Recipe) -> Iterator[Player]:
    if recipe.is_known_to_behave:
        with opened_player(recipe.for_a_check()) as player:
            yield player
    else:
        with without_a_trace(recipe) as (player, _):
            yield player


def _declared_limit(env: Any, recipe: Recipe) -> int | None:
    layers = layers_in(env, inside_too=True)
    limits = [getattr(layers[-1], "max_episode_steps", None), *map(time_limit_of, layers)]
    if recipe.is_batched:
        limits += [recipe.value_of("max_episode_steps")]
        if all_have(layers[-1], "spec"):  # which are in other processes
            limits += [spec and spec.max_episode_steps for spec in layers[-1].call("spec")]
    return min((int(n) for n in limits if isinstance(n, Integral) and int(n) > 0), default=None)


def _length_in_play(player: Player, is_masked: bool) -> int | None:
    """The one length at which episodes are cut, or at which two or more all end."""
    if is_masked:  # a forbidden action might end an episode, or raise
        player.obey_masks()
    play = _play_together if isinstance(player, GroupPlayer) else _play_in_turn
    endings, longest_unfinished = play(player)
    cut = {each.length for each in endings if each.is_truncated}
    lengths = cut or {each.length for each in endings if len(endings) > 1}
    return max(lengths) if len(lengths) == 1 and longest_unfinished < max(lengths) else None


def _play_in_turn(player: Player) -> tuple[list[_Ending], int]:
    """The episodes that ended, and the steps of the one that did not."""
    endings, left = list[_Ending](), MOST_STEPS
    for seed in count():
        _, *steps = player.moves(Script(seed, left))
        (_, is_terminated), is_over = steps[-1]
        if not is_over:
            return endings, len(steps)
        endings.append(_Ending(len(steps), not is_terminated))
        if not (left := left - len(steps)):
            break
    return endings, 0


def _play_together(player: Any) -> tuple[list[_Ending], int]:
    envs, generator, endings = player.envs, np.random.default_rng(0), []
    rows = envs.reset(range(envs.count))
    for _ in range(MOST_STEPS):
        actions = envs.actions.trial(envs.count, envs.layout.masks_in(rows), generator)
        step = take_step(envs, actions)
        rows, is_valid = step.observations, step.columns()["valid"]
        ended = np.flatnonzero((step.terminated | step.truncated) & is_valid)
        for index, episode in zip(ended, step.episodes, strict=True):
            endings.append(_Ending(int(episode["episode_length"]), not step.terminated[index]))
    return endings, int(envs.lengths.max())


def _goals_hold(
    recipe: Recipe, layout: ObservationLayout, actions: ActionLayout, is_masked: bool
) -> bool:
    recipe = replace(recipe, scenario=replace(recipe.scenario, is_masked=is_masked, has_goals=True))
    with suppress(Exception), ExitStack() as stack:
        stack.callback(Outside(None, [recipe.creator()]).bookmark())
        _, objections = try_goals(recipe, layout_for(layout.space, actions, is_masked), actions)
        return not objections
    return False
