"""Which group steps a recipe's batched env."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from rl_runner.config.train_config import TrainConfig
from rl_runner.core.tensors import to_tensors
from rl_runner.envs.episodes import InfoReader
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.stepping import EnvGroup, Step
from rl_runner.envs.groups.tensor import TensorEnvs
from rl_runner.envs.groups.vector import VectorEnvs
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.spaces import as_arrays

NO_INFO = InfoReader()


def info_reader(config: TrainConfig) -> InfoReader:
    return InfoReader(config.log_info, config.success_key)


def batched_envs(recipe: Recipe, read_info: InfoReader) -> BatchedEnvs:
    return (TensorEnvs if recipe.kind is TensorEnv else VectorEnvs)(recipe, read_info)


@contextmanager
def opened_batch(recipe: Recipe, read_info: InfoReader = NO_INFO) -> Iterator[BatchedEnvs]:
    with closing(batched_envs(recipe, read_info)) as envs:
        envs.open()
        yield envs


def take_step(envs: EnvGroup, actions: np.ndarray) -> Step:
    return envs.step(as_arrays(envs.begin_step(to_tensors(actions))))
