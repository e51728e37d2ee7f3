"""How much memory a run needs."""

import math
from typing import Any

from rl_runner.algorithms.off_policy import OffPolicySettings
from rl_runner.algorithms.on_policy import OnPolicySettings
from rl_runner.algorithms.settings import AlgorithmSettings, NetworkSize
from rl_runner.config.train_config import TrainConfig
from rl_runner.data.dataset import Dataset
from rl_runner.errors import InputError
from rl_runner.experiment.checks.probing import Probe
from rl_runner.models.encoders import encoded_size
from rl_runner.system.machine import memory_limit

_COPIES_OF_A_WEIGHT = 5  # itself, its target, its gradient and Adam's two moments
_COPIES_OF_AN_ACTIVATION = 3
_BYTES_OF_A_WORKER = 50_000_000  # Python, NumPy and Gymnasium, before any env
_BYTES_OF_A_RETURN = _BYTES_OF_AN_EPISODES_ENDS = 16
_BYTES_OF_A_PRIORITY = 9  # with its share of the sums above it


def estimate_memory(config: TrainConfig, settings: AlgorithmSettings, env: Probe) -> dict[str, int]:
    """Bytes for the large parts of a run, each under the keys that size it."""
    observations, actions = env.observations, env.actions
    row = math.prod(observations.shape) * observations.dtype.itemsize
    rest = actions.size * actions.dtype.itemsize + 16
    needs = {"worker processes (env_workers)": config.env_workers * _BYTES_OF_A_WORKER}
    if isinstance(settings, OnPolicySettings):
        steps = settings.num_steps * config.num_envs
        as_floats = 4 * sum(leaf.vector_size for leaf in observations.leaves)
        prepared = as_floats if settings.normalize_pixels else row
        needs["the rollout (algo.num_steps, num_envs)"] = (
            2 * steps * (prepared + rest + 4 * settings.carry_size)
        )
    elif isinstance(settings, OffPolicySettings):
        steps = min(settings.buffer_capacity, config.total_timesteps)
        stored = row // env.frame_stack if observations.images else 2 * row
        stored += _BYTES_OF_A_PRIORITY if settings.prioritization() else 0
        stored += _BYTES_OF_A_RETURN if settings.n_step > 1 else 0
        stored += _BYTES_OF_AN_EPISODES_ENDS if settings.her else 0
        needs["the replay buffer (algo.buffer_capacity)"] = steps * (stored + rest)
    units = _network_size(settings, env).units
    activations = settings.rows_in_a_gradient_step(config.num_envs) * (row + units)
    needs["a batch (its size, algo.hidden_sizes)"] = 4 * _COPIES_OF_AN_ACTIVATION * activations
    return needs | memory_of_networks(settings, env)


def memory_of_data(dataset: Dataset, settings: Any) -> dict[str, int]:
    beside = _BYTES_OF_A_PRIORITY * bool(settings.prioritization())
    beside += _BYTES_OF_A_RETURN * (settings.n_step > 1)
    return {"the recorded steps (data.path)": dataset.size + beside * len(dataset.valid)}


def memory_of_networks(settings: AlgorithmSettings, env: Probe) -> dict[str, int]:
    weights = _network_size(settings, env).weights
    return {"the networks (algo.hidden_sizes)": 4 * _COPIES_OF_A_WEIGHT * weights}


def _network_size(settings: AlgorithmSettings, env: Probe) -> NetworkSize:
    inputs = encoded_size(env.observations.plain, settings.encoder)
    return settings.network_size(inputs, env.actions.outputs)


def require_memory(needs: dict[str, int]) -> None:
    total, limit = sum(needs.values()), memory_limit()
    if total > limit:
        largest = max(needs, key=needs.__getitem__)
        raise InputError(
            f"This run needs about {_gigabytes(total)} of memory, and it may use "
            f"{_gigabytes(limit)} here. {_gigabytes(needs[largest])} is for {largest}: lower that."
        )


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
