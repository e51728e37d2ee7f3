"""How much memory a run needs, and how much this process may have."""

import math
import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from rl_runner.algorithms.base import AlgorithmSettings
from rl_runner.algorithms.on_policy import OnPolicySettings
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.models.encoders import encoded_size
from rl_runner.spaces import ActionLayout, ObservationLayout

_COPIES_OF_A_WEIGHT = 5  # itself, its target, its gradient and Adam's two moments
_COPIES_OF_AN_ACTIVATION = 3
_BYTES_OF_A_PRIORITY = 9  # with its share of the sums above it


def estimate_memory(
    config: TrainConfig,
    settings: AlgorithmSettings,
    observations: ObservationLayout,
    actions: ActionLayout,
    frame_stack: int,
) -> dict[str, int]:
    """Bytes for the large parts of a run, each under the keys that size it."""
    values = settings.to_mapping()
    row = math.prod(observations.shape) * observations.dtype.itemsize
    rest = actions.size * actions.dtype.itemsize + 16
    if isinstance(settings, OnPolicySettings):
        steps = settings.num_steps * config.num_envs
        batch_size = min(values.get("minibatch_size", steps), steps)
        buffer = {"the rollout (algo.num_steps, num_envs)": 2 * steps * (row + rest)}
    else:
        steps, batch_size = (
            min(values["buffer_capacity"], config.total_timesteps),
            values["batch_size"],
        )
        stored = row // frame_stack if observations.images else 2 * row
        stored += _BYTES_OF_A_PRIORITY * values.get("prioritized", 0)
        buffer = {"the replay buffer (algo.buffer_capacity)": steps * (stored + rest)}
    sizes = [
        encoded_size(observations),
        *settings.hidden_sizes,
        (sum(actions.counts) or actions.size) * values.get("n_atoms", 1),
    ]
    networks = 1 + values.get("n_critics", isinstance(settings, OnPolicySettings))
    networks += values.get("dueling", 0)
    weights = networks * sum(inputs * outputs for inputs, outputs in pairwise(sizes))
    weights *= 2 if "sigma_init" in values else 1
    activations = batch_size * (row + networks * sum(sizes))
    return {
        **buffer,
        "the networks (algo.hidden_sizes)": 4 * _COPIES_OF_A_WEIGHT * weights,
        "a batch (its size, algo.hidden_sizes)": 4 * _COPIES_OF_AN_ACTIVATION * activations,
    }


def require_memory(needs: dict[str, int]) -> None:
    total, limit = sum(needs.values()), memory_limit()
    if total > limit:
        largest = max(needs, key=needs.__getitem__)
        raise InputError(
            f"This run needs about {_gigabytes(total)} of memory, and it may use "
            f"{_gigabytes(limit)} here. {_gigabytes(needs[largest])} is for {largest}: lower that."
        )


def memory_limit() -> float:
    """The machine's memory, or less where a container, a scheduler or ulimit says so."""
    limits = [math.inf]
    with suppress(ImportError, AttributeError, ValueError):  # Windows has neither
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for file in _control_group_limits():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit > 0)


def _control_group_limits() -> list[Path]:
    files = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
            folder = Path(group.lstrip("/"))
            places = [folder, *folder.parents] if name else []
            files += [Path("/sys/fs/cgroup", controllers, place, name or "") for place in places]
    return files


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
