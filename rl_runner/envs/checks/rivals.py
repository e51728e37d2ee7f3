"""Which envs of a run are open side by side, and whether they leave each other alone."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from rl_runner.config.train_config import TrainConfig
from rl_runner.envs.checks.copies import NoRoomError, explain, find_sharing
from rl_runner.envs.checks.playing import GroupPlayer, Player, opened_player
from rl_runner.envs.episodes import InfoReader
from rl_runner.envs.groups.choosing import group_of_copies
from rl_runner.envs.groups.worker_pool import WorkerEnvs
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.scenario import scenarios_are_alike


class Rivalry(NamedTuple):
    clash: str | None = None
    is_exposed: bool = False
    """Training would suffer from a clash that shows only later."""
    are_copies_apart: bool = False
    """As in a Recipe, of evaluation."""


def look_for_a_clash(
    config: TrainConfig, recipes: Sequence[Recipe], holds_plain_copies: bool
) -> Rivalry:
    """It opens two envs at once only if the run does."""
    training, evaluation = recipes
    are_several = config.num_envs > 1 and (holds_plain_copies or not training.is_batched)
    is_each_apart = config.env_workers >= config.num_envs
    is_one_trial, are_apart = are_several and scenarios_are_alike(config), False
    with suppress(NoRoomError):  # which the run itself meets, or avoids with its workers
        if are_several and (found := find_sharing(training, training)) is not None:
            if is_each_apart and (
                found.names or find_sharing(training, training, None, _in_a_worker) is None
            ):
                return Rivalry()
            return Rivalry(explain(found, training, among_copies=True))
        are_apart = is_one_trial
    if not is_one_trial and (clash := clash_with_evaluation(config, training, evaluation)):
        return Rivalry(clash)
    is_exposed = _is_beside_evaluation(config) or (are_several and not is_each_apart)
    return Rivalry(None, is_exposed, are_apart)


def clash_with_evaluation(config: TrainConfig, training: Recipe, evaluation: Recipe) -> str | None:
    with suppress(NoRoomError):
        if _is_beside_evaluation(config) and (found := find_sharing(training, evaluation)):
            return explain(found, training, among_copies=False)
    return None


def _is_beside_evaluation(config: TrainConfig) -> bool:
    return bool(config.eval_interval) and not config.env_workers


@contextmanager
def _in_a_worker(recipe: Recipe) -> Iterator[Player]:
    with opened_player(recipe) as model:
        layout, actions, seats = model.layout, model.actions, model.count
    make = partial(group_of_copies(recipe), recipe, layout, InfoReader())
    with closing(WorkerEnvs(make, 1, [0], seats)) as envs:
        envs.open()
        yield GroupPlayer(envs, layout, actions)
