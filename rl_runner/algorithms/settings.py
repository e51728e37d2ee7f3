"""The settings that every algorithm has, and what planning may ask of them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple

from rl_runner.algorithms.defaults import Task, Values
from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.config.settings import Settings, setting
from rl_runner.errors import InputError
from rl_runner.models.encoders import (
    SHIPPED_ENCODERS,
    convolved_leaves,
)
from rl_runner.models.layers.mlp import Activation
from rl_runner.spaces import ActionLayout, ObservationLayout

Reasons = dict[str, str]
"""By a setting's name."""
Schedule = Literal["constant", "linear"]
MASK_MEANING = "choose only among the actions that the env's mask allows"


class NetworkSize(NamedTuple):
    weights: int
    units: int

    @classmethod
    def of(cls, *sizes: int) -> "NetworkSize":
        return cls(sum(left * right for left, right in pairwise(sizes)), sum(sizes))

    def times(self, count: int) -> "NetworkSize":
        return NetworkSize(count * self.weights, count * self.units)


@dataclass(frozen=True, kw_only=True)
class AlgorithmSettings(Settings):
    prefix = "algo."
    meaning_of_weights: ClassVar[tuple[str, ...]] = (
        "activation",
        "normalize_observations",
        "normalize_pixels",
        "robust_scaling",
    )
    """Under other values of these, a network's weights would mean something else."""

    learning_rate: float = setting(3e-4, "the optimiser's step size", at_least=0)
    learning_rate_schedule: Schedule = setting("constant", "constant, or linear to 0 over the run")
    gamma: float = setting(0.99, "discount for each env step", at_least=0, at_most=1)
    hidden_sizes: tuple[int, ...] = setting((64, 64), "units in each hidden layer", at_least=1)
    activation: Activation = setting("relu", "relu, tanh, elu or silu")
    max_grad_norm: float | None = setting(None, "limit on the gradient's norm; null: none", above=0)
    normalize_observations: bool = setting(
        False, "standardise observations, other than images, by running statistics"
    )
    normalize_pixels: bool = setting(False, "standardise each pixel by running statistics")
    normalize_rewards: bool = setting(
        False, "divide rewards by the running deviation of the discounted return"
    )
    robust_scaling: bool = setting(
        False, "normalising keeps rare values small, and mutes inputs that only drift"
    )
    encoder: str = setting("auto", "auto: a CNN for images only; mlp; cnn; or module:Class")
    layer_norm: bool = setting(False, "layer norm in the hidden layers; SAC, TD3: the critics'")
    weight_decay: float = setting(0.0, "decoupled weight decay, as in AdamW", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder not in SHIPPED_ENCODERS and ":" not in self.encoder:
            raise InputError(
                f"algo.encoder must be auto, mlp, cnn or module:Class, not {self.encoder!r}."
            )

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        """What a run without a preset takes for the settings that are not among the `chosen`."""
        grids = convolved_leaves(task.observations, chosen.get("encoder", cls.encoder))
        return {
            "gamma": task.gamma(),
            "normalize_observations": True,
            "normalize_pixels": any(leaf.has_units for leaf in grids),
            "normalize_rewards": True,
            "robust_scaling": True,
        }

    def search_space(self) -> SearchSpace:
        """What `mode=tune` searches unless it is told, by the settings' names."""
        return {
            "learning_rate": Range(1e-4, 5e-3, is_log=True),
            "learning_rate_schedule": ["constant", "linear"],
            "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
            **({} if self.robust_scaling else {"normalize_observations": [False, True]}),
        }

    def falling_rate(self, progress: float) -> float:
        """The learning rate under the linear schedule, when that share of the run is done."""
        return self.learning_rate * (1 - progress)

    def defaults_from_a_parent(self) -> dict[str, Any]:
        """Those that differ for a run that starts from trained weights."""
        return {}

    # What planning needs to know of an algorithm before it is built.

    def network_size(self, inputs: int, outputs: int) -> NetworkSize:
        """Roughly, of all the dense networks that learn."""
        return NetworkSize.of(inputs, *self.hidden_sizes, outputs)

    def rows_in_a_gradient_step(self, num_envs: int) -> int:
        raise NotImplementedError

    def count_gradient_steps(self, total_timesteps: int, num_envs: int) -> float:
        """About how many a run takes."""
        raise NotImplementedError

    @property
    def carry_size(self) -> int:
        """How many numbers its networks remember of an episode."""
        return 0

    def require_fit(self, num_envs: int) -> None:
        """Refuse what cannot work with that many envs."""

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        """Those that would do nothing beside the others, or in these spaces."""
        idle, images = {}, convolved_leaves(observations, self.encoder)
        others = [leaf for leaf in observations.leaves if leaf not in images]
        if not others:
            idle["normalize_observations"] = (
                "the encoder takes the whole observation as an image. Use algo.normalize_pixels"
            )
        elif self.encoder not in SHIPPED_ENCODERS and all(leaf.is_categorical for leaf in others):
            idle["normalize_observations"] = "your encoder gets categories as they are"
        is_normalized = self.normalize_observations and "normalize_observations" not in idle
        if not (is_normalized or self.normalize_pixels or self.normalize_rewards):
            idle["robust_scaling"] = "nothing is normalised"
        if not self.hidden_sizes:
            idle |= dict.fromkeys(("activation", "layer_norm"), "there is no hidden layer")
        return idle
