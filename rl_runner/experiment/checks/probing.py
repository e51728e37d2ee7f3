"""One look at each env before a run: its spaces, and whether they fit the run's."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import Space
from gymnasium.vector import SyncVectorEnv

from rl_runner.config.train_config import NO_ENV, TrainConfig
from rl_runner.core.randomness import seeded_globals
from rl_runner.envs.checks.contract import UNREPEATABLE, Objection
from rl_runner.envs.checks.learning_wrappers import (
    Learner,
    find_learner,
    may_learn,
    normalizers_in,
    objection_to,
)
from rl_runner.envs.checks.playing import fixed_draws, opened_player
from rl_runner.envs.checks.randomized import try_ranges
from rl_runner.envs.checks.rivals import clash_with_evaluation, look_for_a_clash
from rl_runner.envs.groups.goals import Judge, require_a_goal_env
from rl_runner.envs.layers import layers_in
from rl_runner.envs.making.factory import Recipe, scenario_recipes
from rl_runner.envs.making.scenario import naming_the_scenario, scenarios_are_alike
from rl_runner.envs.making.teams import seats_in
from rl_runner.envs.making.wrappers import frame_stack_of
from rl_runner.errors import InputError
from rl_runner.experiment.checks.goal_probing import try_goals
from rl_runner.spaces import (
    ActionLayout,
    ObservationLayout,
    layout_for,
    space_from_data,
    space_to_data,
)
from rl_runner.storage.folder import RunFolder


@dataclass(frozen=True)
class Probe:
    observations: ObservationLayout
    actions: ActionLayout
    frame_stack: int = 1
    warnings: tuple[str, ...] = ()
    needs_a_spare_judge: bool = False
    """Asking the env about goals changes it."""
    borrowed: tuple[str, ...] | None = None
    exposed: Recipe | None = None
    are_copies_apart: bool = False
    """These three are as in a Recipe."""
    learners: tuple[Learner, ...] = ()
    holds_plain_copies: bool = False
    """It is a SyncVectorEnv."""
    class_name: str = ""
    notes: tuple[str, ...] = ()
    """What a run says as it starts."""
    seats: int = 1
    """The agents that each env has rows for."""
    is_of_data: bool = False
    """There was no env, so its actions may span only what the data has."""

    def in_rows(self, config: TrainConfig) -> TrainConfig:
        """For what sizes batches, to which each agent is an env."""
        return replace(config, num_envs=config.num_envs * self.seats) if self.seats > 1 else config

    def informed(self, recipe: Recipe) -> Recipe:
        if recipe.scenario.phase == "training":
            return replace(recipe, borrowed=self.borrowed)
        return replace(recipe, exposed=self.exposed, are_copies_apart=self.are_copies_apart)

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any]) -> "Probe":
        actions = ActionLayout(space_from_data(checkpoint["action_space"]))
        is_masked = checkpoint["config"]["algo"].get("action_mask") is True
        space = space_from_data(checkpoint["observation_space"])
        is_of_data = checkpoint["config"]["env"]["id"] == NO_ENV
        return cls(layout_for(space, actions, is_masked), actions, is_of_data=is_of_data)


def probe_training_env(recipe: Recipe) -> Probe:
    found = _probe(recipe, checks=True, may_raise=True)
    if recipe.scenario.ranges:
        ranges, doubts = try_ranges(recipe)
        drawn = "; ".join(f"{name}, {span}" for name, span in ranges.items())
        note = f"Drawn for each training episode: {drawn}."
        found = replace(found, warnings=(*found.warnings, *doubts), notes=(note,))
    if not recipe.scenario.has_goals:
        return found
    needs_a_spare, objections = try_goals(recipe, found.observations, found.actions)
    warned = (*found.warnings, *objections)
    return replace(found, needs_a_spare_judge=needs_a_spare, warnings=warned)


def probe_both_envs(config: TrainConfig, recipes: Sequence[Recipe], trained: Probe) -> Probe:
    """Whether evaluation fits training, and whether the run's copies leave each other alone.

    A run that has begun is only warned of what it has lived with.
    """
    evaluated = trained
    if not scenarios_are_alike(config):
        # A bad value may fail only in a step: better now than at the first evaluation, hours in.
        evaluated = _probe(recipes[1], checks=True)
        _require_like_spaces(trained, evaluated, recipes[1])
    clash, is_exposed, are_apart = look_for_a_clash(config, recipes, trained.holds_plain_copies)
    learners = objection_to(trained.learners, evaluated.learners)
    warned = (*trained.warnings, *evaluated.warnings, *_try_scenarios(config, recipes, trained))
    objections: list[str] = [text for text in warned if isinstance(text, Objection)]
    objections += [text for text in (learners, clash) if text]
    if objections and not _has_begun_like_this(config):
        raise InputError(objections[0])
    found = dict.fromkeys([*warned, *objections])
    exposed = recipes[0] if is_exposed and trained.class_name == evaluated.class_name else None
    return replace(trained, warnings=tuple(found), exposed=exposed, are_copies_apart=are_apart)


def _try_scenarios(config: TrainConfig, recipes: Sequence[Recipe], trained: Probe) -> Iterator[str]:
    """As the evaluation env is tried. Gives warnings, and objections among them."""
    for name, recipe in scenario_recipes(config, recipes[1]).items():
        with naming_the_scenario(name):
            found = _probe(recipe, checks=True)
            _require_like_spaces(trained, found, recipe)
            clash = clash_with_evaluation(config, recipes[0], recipe)
        objections = [text for text in found.warnings if isinstance(text, Objection)]
        yield from (text for text in found.warnings if text not in objections)
        for text in filter(
            None, [*objections, objection_to(trained.learners, found.learners), clash]
        ):
            yield Objection(f"scenarios.{name}: {text}")


def require_evaluation_fits(recipe: Recipe, trained: Probe, checks: bool = False) -> None:
    """For a policy that has been trained. With `checks`, the env takes a step too."""
    found = _probe(recipe, checks)
    _require_like_spaces(trained, found, recipe)
    if objection := objection_to((), found.learners):
        warnings.warn(objection, stacklevel=1)


def _has_begun_like_this(config: TrainConfig) -> bool:
    folder = None if config.run_dir is None else RunFolder(config.run_dir)
    if folder is None or not folder.checkpoint("last").exists():
        return False
    before = folder.read_config()
    is_as_apart = config.env_workers >= before.env_workers
    return is_as_apart and bool(config.eval_interval) <= bool(before.eval_interval)


def _require_like_spaces(trained: Probe, found: Probe, recipe: Recipe) -> None:
    # Observation bounds may follow the scenario, as they do with a pendulum's top speed.
    pairs = {
        "observation": (trained.observations.space, found.observations.space, shapes_of),
        "action": (trained.actions.space, found.actions.space, space_to_data),
    }
    if trained.is_of_data and _lies_within(trained.actions, found.actions):
        del pairs["action"]
    for name, (expected, space, essence) in pairs.items():
        if essence(expected) != essence(space):
            keys = "its keys" if recipe.scenario.name else "env.evaluation or env.training"
            keys = "the env or the data" if trained.is_of_data else keys
            raise InputError(
                f"The evaluation env's {name} space is {space}, but the agent is trained for "
                f"{expected}. Change {keys} so that they agree."
            )


def _lies_within(inner: ActionLayout, outer: ActionLayout) -> bool:
    is_alike = (bool(inner.counts), inner.env_shape) == (bool(outer.counts), outer.env_shape)
    return is_alike and bool((outer.low <= inner.low).all() and (inner.high <= outer.high).all())


def _probe(recipe: Recipe, checks: bool, may_raise: bool = False) -> Probe:
    name, borrowed, is_suspect = recipe.scenario.id, None, False
    with seeded_globals(0, "probe"), opened_player(recipe.for_a_check()) as player:
        env, base = player.env, layers_in(player.env)[-1]
        found = [*recipe.slips(), *(player.check(name, may_raise) if checks else ())]
        if recipe.scenario.has_goals:
            require_a_goal_env(player.layout.space, Judge(env), name)
        if checks and not recipe.is_known_to_behave:
            with fixed_draws(player, [recipe.creator()]):
                is_suspect = may_learn(player)
                borrowed, doubts = player.try_seeds(recipe)
                found += doubts
        learners, frame_stack = normalizers_in(env), frame_stack_of(env)
    if is_suspect and not learners and (learner := find_learner(recipe)):
        learners = [learner]
    if learners:  # which explain it
        found = [text for text in found if text != UNREPEATABLE.format(name)]
    return Probe(
        player.layout,
        player.actions,
        frame_stack,
        tuple(found),
        borrowed=borrowed,
        learners=tuple(learners),
        holds_plain_copies=isinstance(base, SyncVectorEnv),
        class_name=type(base).__name__,
        seats=seats_in(env),
    )


def require_room_for_evaluation(recipe: Recipe) -> None:
    """Call it while the training envs are open, as they are at each evaluation but the last."""
    try:
        with seeded_globals(0, "probe"), recipe.for_a_check().opened():
            pass
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The evaluation env cannot be made while a training env is open: {error!r}\n"
            "If the simulator allows only one instance, set eval_interval=0."
        ) from None


def require_spaces_unchanged(env: Probe, checkpoint: Mapping[str, Any]) -> None:
    spaces = {"observation_space": env.observations.space, "action_space": env.actions.space}
    for name, space in spaces.items():
        if space_to_data(space) != checkpoint[name]:
            raise InputError(
                f"The env's {name} is now {space}, and the run was trained with "
                f"{space_from_data(checkpoint[name])}. Put the env back as it was."
            )


def shapes_of(space: Space) -> list[Any]:
    """All that a network depends on: a space without its bounds."""
    return [
        (leaf.path, leaf.dtype, leaf.space.shape, leaf.is_categorical and space_to_data(leaf.space))
        for leaf in ObservationLayout(space).leaves
    ]
