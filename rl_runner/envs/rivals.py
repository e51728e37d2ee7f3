"""Which envs of a run are open side by side, and whether they leave each other alone."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from rl_runner.config.train_config import TrainConfig
from rl_runner.envs.copies import NoRoomError, Sharing, explain, find_sharing
from rl_runner.envs.episodes import InfoReader
from rl_runner.envs.factory import Recipe
from rl_runner.envs.playing import GroupPlayer, Player, opened_player
from rl_runner.envs.scenario import scenarios_are_alike
from rl_runner.envs.stepping import PlainEnvs
from rl_runner.envs.worker_pool import WorkerEnvs


def rivals_in(
    config: TrainConfig, recipes: Sequence[Recipe], holds_plain_copies: bool
) -> tuple[tuple[Recipe, Recipe] | None, str | None]:
    """The pair to go on watching, or else how they clash. No more are opened than the run opens."""
    training, evaluation = recipes
    are_several = config.num_envs > 1 and (holds_plain_copies or not training.is_batched)
    is_each_apart = config.env_workers >= config.num_envs
    is_beside_evaluation = bool(config.eval_interval) and not config.env_workers
    if are_several and (found := _sharing(training, training)) is not None:
        if is_each_apart and (found.names or _sharing(training, training, True) is None):
            return None, None
        return None, explain(found, training, among_copies=True)
    is_unchecked = is_beside_evaluation and not (are_several and scenarios_are_alike(config))
    if is_unchecked and (found := _sharing(training, evaluation)) is not None:
        return None, explain(found, training, among_copies=False)
    if training.is_one_object or is_each_apart:
        return None, None
    if is_beside_evaluation:
        return (training, evaluation), None
    return (training, training) if are_several else None, None


def _sharing(recipe: Recipe, other: Recipe, in_a_worker: bool = False) -> Sharing | None:
    with suppress(NoRoomError):  # which the run itself meets, or avoids with its workers
        return find_sharing(recipe, other, None, _in_a_worker if in_a_worker else opened_player)
    return None


@contextmanager
def _in_a_worker(recipe: Recipe) -> Iterator[Player]:
    with opened_player(recipe) as model:
        layout, actions = model.layout, model.actions
    with closing(WorkerEnvs(partial(PlainEnvs, recipe, layout, InfoReader()), 1, [0])) as envs:
        envs.open()
        yield GroupPlayer(envs, 1, layout, actions)
