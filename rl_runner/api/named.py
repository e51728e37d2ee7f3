"""A managed class for each algorithm, and the functions that train and load one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl_runner.api.agent import Agent
from rl_runner.config.train_config import TrainConfig
from rl_runner.envs.making.given import GivenData, GivenEnv
from rl_runner.training.callbacks import Callback, TrainResult


class PPO(Agent):
    _algo = "ppo"


class A2C(Agent):
    _algo = "a2c"


class DQN(Agent):
    _algo = "dqn"


class NoisyDQN(Agent):
    _algo = "noisy_dqn"


class Rainbow(Agent):
    _algo = "rainbow"


class SAC(Agent):
    _algo = "sac"


class TD3(Agent):
    _algo = "td3"


class DDPG(Agent):
    _algo = "ddpg"


class TQC(Agent):
    _algo = "tqc"


class CrossQ(Agent):
    _algo = "crossq"


class DroQ(Agent):
    _algo = "droq"


class XQC(Agent):
    _algo = "xqc"


class PQN(Agent):
    _algo = "pqn"


class PPORND(Agent):
    _algo = "ppo_rnd"


class PPOLagrangian(Agent):
    _algo = "ppo_lagrangian"


class BC(Agent):
    _algo = "bc"


class IQL(Agent):
    _algo = "iql"


class TD3BC(Agent):
    _algo = "td3_bc"


class CQL(Agent):
    _algo = "cql"


def load(
    path: str | Path,
    device: str = "cpu",
    *,
    env: GivenEnv = None,
    eval_env: GivenEnv = None,
    data: GivenData = None,
) -> Agent:
    """The agent in a run folder or a checkpoint, whatever its algorithm."""
    return Agent.load(path, device, env=env, eval_env=eval_env, data=data)


def train(
    config: TrainConfig,
    callbacks: Sequence[Callback] = (),
    *,
    env: GivenEnv = None,
    eval_env: GivenEnv = None,
    data: GivenData = None,
) -> TrainResult:
    """Train whichever algorithm the config names."""
    return Agent(config, env=env, eval_env=eval_env, data=data).learn(callbacks)


def train_ppo(config: TrainConfig, callbacks: Sequence[Callback] = (), **envs: Any) -> TrainResult:
    return PPO(config, **envs).learn(callbacks)


def train_a2c(config: TrainConfig, callbacks: Sequence[Callback] = (), **envs: Any) -> TrainResult:
    return A2C(config, **envs).learn(callbacks)


def train_dqn(config: TrainConfig, callbacks: Sequence[Callback] = (), **envs: Any) -> TrainResult:
    return DQN(config, **envs).learn(callbacks)


def train_noisy_dqn(
    config: TrainConfig, callbacks: Sequence[Callback] = (), **envs: Any
) -> TrainResult:
    return NoisyDQN(config, **envs).learn(callbacks)


def train_rainbow(
    config: TrainConfig, callbacks: Sequence[Callback] = (), **envs: Any
) -> TrainResult:
    return Rainbow(config, **envs).learn(callbacks)


def train_sac(config: TrainConfig, callbacks: Sequence[Callback] = (), **envs: Any) -> TrainResult:
    return SAC(config, **envs).learn(callbacks)


def train_td3(config: TrainConfig, callbacks: Sequence[Callback] = (), **envs: Any) -> TrainResult:
    return TD3(config, **envs).learn(callbacks)


def train_ddpg(config: TrainConfig, callbacks: Sequence[Callback] = (), **envs: Any) -> TrainResult:
    return DDPG(config, **envs).learn(callbacks)
