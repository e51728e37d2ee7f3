"""Which group steps a recipe's envs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from rl_runner.config.train_config import TrainConfig
from rl_runner.core.tensors import to_tensors
from rl_runner.envs.episodes import InfoReader
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.games import GameEnvs
from rl_runner.envs.groups.stepping import EnvGroup, PlainEnvs, Step
from rl_runner.envs.groups.teams import TeamEnvs
from rl_runner.envs.groups.tensor import TensorEnvs
from rl_runner.envs.groups.vector import VectorEnvs
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.teams import Team
from rl_runner.envs.making.turns import Turns
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.spaces import as_arrays

NO_INFO = InfoReader()


def info_reader(config: TrainConfig) -> InfoReader:
    return InfoReader(config.log_info, config.success_key)


def group_of_copies(recipe: Recipe) -> type[PlainEnvs]:
    """For an env that is not batched."""
    kinds: dict[type, type[PlainEnvs]] = {Team: TeamEnvs, Turns: GameEnvs}
    return kinds.get(recipe.kind, PlainEnvs)


def batched_envs(recipe: Recipe, read_info: InfoReader) -> BatchedEnvs:
    return (TensorEnvs if recipe.kind is TensorEnv else VectorEnvs)(recipe, read_info)


@contextmanager
def opened_batch(recipe: Recipe, read_info: InfoReader = NO_INFO) -> Iterator[BatchedEnvs]:
    with closing(batched_envs(recipe, read_info)) as envs:
        envs.open()
        yield envs


def take_step(envs: EnvGroup, actions: np.ndarray) -> Step:
    return envs.step(as_arrays(envs.begin_step(to_tensors(actions))))
