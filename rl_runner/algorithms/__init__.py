"""The low-level algorithms, their batches and their losses. The names in `__all__` are public."""

from rl_runner.algorithms.a2c import A2C, a2c_loss
from rl_runner.algorithms.base import UpdateResult
from rl_runner.algorithms.bc import BC
from rl_runner.algorithms.continuous import ContinuousAlgorithm
from rl_runner.algorithms.cql import CQL
from rl_runner.algorithms.crossq import CrossQ
from rl_runner.algorithms.ddpg import DDPG
from rl_runner.algorithms.defaults import Task
from rl_runner.algorithms.dqn import DQN, dqn_loss
from rl_runner.algorithms.droq import DroQ
from rl_runner.algorithms.epsilon import EpsilonSettings
from rl_runner.algorithms.iql import IQL
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.minibatches import MinibatchAlgorithm
from rl_runner.algorithms.noisy_dqn import NoisyDQN
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm, OneStepAlgorithm, td_loss
from rl_runner.algorithms.on_policy import Decision, OnPolicyAlgorithm
from rl_runner.algorithms.ppo import PPO, ppo_loss
from rl_runner.algorithms.ppo_lagrangian import PPOLagrangian
from rl_runner.algorithms.ppo_rnd import PPORND
from rl_runner.algorithms.pqn import PQN
from rl_runner.algorithms.rainbow import Rainbow, rainbow_loss
from rl_runner.algorithms.sac import SAC, sac_loss
from rl_runner.algorithms.stochastic import StochasticPolicy
from rl_runner.algorithms.td3 import TD3, td3_loss
from rl_runner.algorithms.td3_bc import TD3BC
from rl_runner.algorithms.tqc import TQC
from rl_runner.algorithms.xqc import XQC
from rl_runner.config.search_space import Range
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch, RolloutBatch, Transitions
from rl_runner.core.rollouts import Rollout

__all__ = [
    "A2C",
    "BC",
    "CQL",
    "DDPG",
    "DQN",
    "IQL",
    "PPO",
    "PPORND",
    "PQN",
    "SAC",
    "TD3",
    "TD3BC",
    "TQC",
    "XQC",
    "ContinuousAlgorithm",
    "CrossQ",
    "Decision",
    "DroQ",
    "EpsilonSettings",
    "MinibatchAlgorithm",
    "NoisyDQN",
    "OffPolicyAlgorithm",
    "OnPolicyAlgorithm",
    "OneStepAlgorithm",
    "PPOLagrangian",
    "Rainbow",
    "Range",
    "ReplayBatch",
    "Rollout",
    "RolloutBatch",
    "StochasticPolicy",
    "Task",
    "Transitions",
    "UpdateResult",
    "a2c_loss",
    "dqn_loss",
    "kernel",
    "ppo_loss",
    "rainbow_loss",
    "sac_loss",
    "setting",
    "td3_loss",
    "td_loss",
]
