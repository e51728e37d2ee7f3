"""`opponents`: from their names to whom a game's evaluation plays."""

from dataclasses import replace
from functools import partial
from typing import Any

from rl_runner.config.opponent_names import is_a_run, opponent_names
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import seeded_globals
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.turns import Turns, turns_in
from rl_runner.errors import InputError
from rl_runner.evaluation.actors import PolicyActor
from rl_runner.evaluation.matches import Opponent
from rl_runner.experiment.checks.probing import shapes_of
from rl_runner.experiment.planning import plan_from_checkpoint
from rl_runner.experiment.restoring import with_its_policy
from rl_runner.registry import ControllerSpec, get_algorithm_spec
from rl_runner.spaces import MASK_KEY, STATE_KEY, space_to_data
from rl_runner.storage.checkpoints import find_checkpoint, read_checkpoint
from rl_runner.storage.paths import user_path
from rl_runner.training.snapshots import config_of


def opponents_for(config: TrainConfig, recipe: Recipe) -> dict[str, Opponent]:
    """By their names in metrics, in order. None for an env that is no game."""
    if not recipe.is_a_game:
        if config.opponents != TrainConfig.opponents:
            raise InputError(
                f"opponents is for games of two who take turns, and {recipe.scenario.id} is none."
            )
        return {}
    with seeded_globals(0, "probe"), recipe.for_a_check().opened() as env:
        env.reset(seed=0)
        game = turns_in(env)
    return {
        name: (_of_a_run if is_a_run(given) else _of_a_rule)(given, config, game)
        for name, given in opponent_names(config.opponents).items()
    }


def _of_a_rule(name: str, config: TrainConfig, game: Turns) -> Opponent:
    if not isinstance(spec := get_algorithm_spec(name), ControllerSpec):
        raise InputError(f"opponents: {name} is no Controller. For a learner, name its run folder.")
    is_masked = game.offers_masks and spec.settings.mask_parameter() is not None
    settings = spec.settings.from_mapping({MASK_KEY: True} if is_masked else {})
    view = game.view_with(False, {}, is_masked)
    rule: Any = spec.build((view.space, game.action_space), settings, config.seed, "cpu")
    make = partial(rule.actor, replace(config, eval_epsilon=0))
    return Opponent(name, make, view, rule.observation_layout)


def _of_a_run(name: str, config: TrainConfig, game: Turns) -> Opponent:
    if not (path := user_path(name)).exists():
        raise InputError(
            f"opponents: there is no run folder or checkpoint {name}. The others are written "
            "random and module:Class."
        )
    checkpoint = read_checkpoint(find_checkpoint(path) if path.is_dir() else path)
    plan = plan_from_checkpoint(checkpoint, config_of(checkpoint, device="cpu"))
    if not plan.spec.algorithm.learns:
        raise InputError(f"opponents: {name} has no network. Write {plan.spec.name} in its place.")
    layout, has_state = plan.env.observations, plan.config.algo_kwargs.get("central_critic")
    state = {STATE_KEY: layout.space[STATE_KEY]} if has_state else {}
    view = game.view_with(plan.config.agent_ids, state, layout.is_masked)
    acts_alike = space_to_data(game.action_space) == checkpoint["action_space"]
    if shapes_of(view.space) != shapes_of(layout.space) or not acts_alike:
        raise InputError(f"opponents: {name} was trained for other spaces than this game's.")
    algorithm = with_its_policy(plan, checkpoint)
    acting = replace(plan.config, eval_deterministic=False, eval_epsilon=0)
    return Opponent(name, partial(PolicyActor, algorithm, acting, None), view, layout)
