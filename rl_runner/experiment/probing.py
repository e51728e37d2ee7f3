"""One look at each env before a run: its spaces, and whether they fit the run's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import Env, Space

from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import seeded_globals
from rl_runner.envs.batching import opened_batch
from rl_runner.envs.contract import (
    check_contract,
    require_spaces,
)
from rl_runner.envs.factory import Recipe
from rl_runner.envs.goals import Judge, require_a_goal_env
from rl_runner.envs.scenario import scenarios_are_alike
from rl_runner.envs.wrappers import frame_stack_of
from rl_runner.errors import InputError
from rl_runner.experiment.batch_probing import check_batch
from rl_runner.experiment.goal_probing import needs_a_spare_judge
from rl_runner.spaces import (
    ActionLayout,
    ObservationLayout,
    layout_for,
    space_from_data,
    space_to_data,
)


@dataclass(frozen=True)
class Probe:
    observations: ObservationLayout
    actions: ActionLayout
    frame_stack: int = 1
    warnings: tuple[str, ...] = ()
    needs_a_spare_judge: bool = False
    """Asking the env about goals changes it."""

    def informed(self, recipe: Recipe) -> Recipe:
        return recipe

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any]) -> "Probe":
        actions = ActionLayout(space_from_data(checkpoint["action_space"]))
        is_masked = checkpoint["config"]["algo"].get("action_mask") is True
        return cls(
            layout_for(space_from_data(checkpoint["observation_space"]), actions, is_masked),
            actions,
        )


def probe_training_env(recipe: Recipe) -> Probe:
    found = _probe(recipe, checks=True, may_raise=True)
    if not recipe.scenario.has_goals:
        return found
    is_changed = needs_a_spare_judge(recipe, found.observations, found.actions)
    return replace(found, needs_a_spare_judge=is_changed)


def probe_both_envs(config: TrainConfig, recipes: Sequence[Recipe], trained: Probe) -> Probe:
    if scenarios_are_alike(config):
        return trained
    found = require_evaluation_fits(recipes[1], trained, takes_a_step=True)
    return replace(trained, warnings=tuple(dict.fromkeys([*trained.warnings, *found])))


def require_evaluation_fits(
    recipe: Recipe, trained: Probe, takes_a_step: bool = False
) -> list[str]:
    """A bad value may fail only in a step: better now than at the first evaluation, hours in.

    Gives warnings.
    """
    found = _probe(recipe, checks=takes_a_step)
    # Observation bounds may follow the scenario, as they do with a pendulum's top speed.
    pairs = {
        "observation": (trained.observations.space, found.observations.space, shapes_of),
        "action": (trained.actions.space, found.actions.space, space_to_data),
    }
    for name, (expected, space, essence) in pairs.items():
        if essence(expected) != essence(space):
            raise InputError(
                f"The evaluation env's {name} space is {space}, but the agent is trained for "
                f"{expected}. Change env.evaluation or env.training so that they agree."
            )
    return list(found.warnings)


def _probe(recipe: Recipe, checks: bool, may_raise: bool = False) -> Probe:
    name = recipe.scenario.id
    if recipe.is_batched:
        with seeded_globals(0, "probe"), opened_batch(recipe) as envs:
            found = [*recipe.slips(), *(check_batch(envs, name) if checks else ())]
            if recipe.scenario.has_goals:
                require_a_goal_env(envs.layout.space, envs.judge, name)
            return Probe(envs.layout, envs.actions, warnings=tuple(found))
    with _opened(recipe) as env:
        actions = ActionLayout(env.action_space)
        layout = layout_for(env.observation_space, actions, recipe.scenario.is_masked)
        found = [*recipe.slips(), *(check_contract(env, name, layout, may_raise) if checks else ())]
        if recipe.scenario.has_goals:
            require_a_goal_env(layout.space, Judge(env), name)
        return Probe(layout, actions, frame_stack_of(env), tuple(found))


def require_room_for_evaluation(recipe: Recipe) -> None:
    """Call it while the training envs are open, as they are at each evaluation but the last."""
    try:
        with _opened(recipe):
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


@contextmanager
def _opened(recipe: Recipe) -> Iterator[Env]:
    with seeded_globals(0, "probe"), recipe.opened() as env:
        require_spaces(env, recipe.scenario.id)
        yield env


def shapes_of(space: Space) -> list[Any]:
    """All that a network depends on: a space without its bounds."""
    return [
        (leaf.path, leaf.dtype, leaf.space.shape, leaf.is_categorical and space_to_data(leaf.space))
        for leaf in ObservationLayout(space).leaves
    ]
