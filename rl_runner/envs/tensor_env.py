"""The base of envs that are written as functions of tensors."""

from typing import TYPE_CHECKING, Any

from gymnasium import Space

if TYPE_CHECKING:  # worker processes import this module, and do without torch
    from torch import Tensor


class TensorEnv:
    """Many envs at once: the first axis of every tensor is the envs.

    A state is a tensor or a dict of them. `noise` is [envs, noise_size], uniform in [0, 1), and
    fresh at each call. Resets, the time limit, seeding and saving are done for you.
    """

    observation_space: Space
    action_space: Space
    max_episode_steps: int | None = None
    noise_size: int = 0

    def start(self, noise: "Tensor") -> Any:
        """The states in which episodes begin."""
        raise NotImplementedError

    def transition(
        self, state: Any, actions: "Tensor", noise: "Tensor"
    ) -> tuple[Any, "Tensor", "Tensor"]:
        """The next states, the rewards, and whether each episode has terminated."""
        raise NotImplementedError

    def observe(self, state: Any) -> Any:
        """The observations, in the structure of `observation_space`."""
        raise NotImplementedError
