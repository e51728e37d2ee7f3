"""The part that every checkpoint has: enough to rebuild the policy without its env."""

from typing import Any

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.optimizers import Optimizer
from rl_runner.config import TrainConfig
from rl_runner.errors import InputError, RunError
from rl_runner.spaces import space_to_data


def policy_snapshot(algorithm: Algorithm, config: TrainConfig, global_step: int) -> dict[str, Any]:
    return {
        "config": config.to_keys(),
        "global_step": global_step,
        "observation_space": space_to_data(algorithm.observation_layout.space),
        "action_space": space_to_data(algorithm.action_layout.space),
        "policy": algorithm.policy.state_dict(),
    }


def load_policy(algorithm: Algorithm, checkpoint: dict[str, Any]) -> None:
    try:
        algorithm.policy.load_state_dict(checkpoint["policy"])
    except RuntimeError as error:
        raise InputError(
            "The checkpoint's weights do not fit the networks that its config builds. If you "
            f"have changed a network of your own, put it back. {str(error).splitlines()[1].strip()}"
        ) from None


def require_finite_weights(algorithm: Algorithm) -> None:
    """A broken gradient shows in a loss only one update later: too late for a checkpoint."""
    for name, part in vars(algorithm).items():
        if isinstance(part, Optimizer) and not part.weights.isfinite().all():
            raise RunError(f"the weights of the {name} hold NaN or infinity: training diverged")
