"""A fast reinforcement-learning experiment runner. docs/python-api.md lists what is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rl_runner.analysis.results import load_results
    from rl_runner.api.named import (
        A2C,
        BC,
        CQL,
        DDPG,
        DQN,
        IQL,
        PPO,
        PPORND,
        PQN,
        SAC,
        TD3,
        TD3BC,
        TQC,
        XQC,
        CrossQ,
        DroQ,
        NoisyDQN,
        PPOLagrangian,
        Rainbow,
        load,
        train,
        train_a2c,
        train_ddpg,
        train_dqn,
        train_noisy_dqn,
        train_ppo,
        train_rainbow,
        train_sac,
        train_td3,
    )
    from rl_runner.cli.hydra.compose import load_config
    from rl_runner.config.train_config import TrainConfig
    from rl_runner.envs.tensor_env import TensorEnv
    from rl_runner.errors import InputError, RunError
    from rl_runner.evaluation.controllers import Controller
    from rl_runner.training.callbacks import Callback, TrainResult

__version__ = "0.3.0"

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
    "Callback",
    "Controller",
    "CrossQ",
    "DroQ",
    "InputError",
    "NoisyDQN",
    "PPOLagrangian",
    "Rainbow",
    "RunError",
    "TensorEnv",
    "TrainConfig",
    "TrainResult",
    "load",
    "load_config",
    "load_results",
    "train",
    "train_a2c",
    "train_ddpg",
    "train_dqn",
    "train_noisy_dqn",
    "train_ppo",
    "train_rainbow",
    "train_sac",
    "train_td3",
]

_OUTSIDE_API = {
    "Callback": "training.callbacks",
    "Controller": "evaluation.controllers",
    "InputError": "errors",
    "RunError": "errors",
    "TensorEnv": "envs.tensor_env",
    "TrainConfig": "config.train_config",
    "TrainResult": "training.callbacks",
    "load_results": "analysis.results",
    "load_config": "cli.hydra.compose",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `--help` does not wait for torch.
    if name in ("algorithms", "models", "registry"):
        return import_module(f"{__name__}.{name}")
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_OUTSIDE_API.get(name, 'api.named')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
