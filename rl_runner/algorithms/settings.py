"""The settings that every algorithm has, and what planning may ask of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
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
from rl_runner.spaces import STATE_KEY, ActionLayout, ObservationLayout

Reasons = dict[str, str]
"""By a setting's name."""
Schedule = Literal["constant", "linear", "cosine"]
SCHEDULE_MEANING = "constant; or linear or cosine, which fall to 0 over the run"
MASK_MEANING = "choose only among the actions that the env's mask allows"


def fallen(schedule: Schedule, progress: float) -> float:
    """The share of its way down that a value has gone, when that share of the run is done."""
    if schedule == "cosine":
        return (1 - math.cos(math.pi * progress)) / 2
    return progress if schedule == "linear" else 0.0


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
    refused: ClassVar[Mapping[str, str]] = {}
    """Inherited settings that must keep their defaults, each with what it does not apply to."""
    for_env_steps: ClassVar[tuple[str, ...]] = ()
    """Those of it or of any subclass that do nothing in a run on data alone."""

    learning_rate: float = setting(3e-4, "the optimiser's step size", at_least=0)
    learning_rate_schedule: Schedule = setting("constant", SCHEDULE_MEANING)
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
        for item in fields(self):
            if item.name in self.refused and getattr(self, item.name) != item.default:
                raise InputError(f"algo.{item.name} does not apply to {self.refused[item.name]}.")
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

    def falling_rate(self, share: float) -> float:
        """The learning rate, when its schedule has gone that share of its way."""
        return self.learning_rate * (1 - share)

    def limits(self) -> dict[str, float]:
        """By a key of `info`: the most that an episode's sum of it may be, in the mean."""
        return {}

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


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(AlgorithmSettings):
    meaning_of_weights = (*AlgorithmSettings.meaning_of_weights, "critic_only", "central_critic")

    critic_learning_rate: float | None = setting(
        None, "the critics' step size; null: learning_rate", at_least=0
    )
    critic_only: tuple[str, ...] = setting((), "keys of a Dict observation that only critics see")
    central_critic: bool = setting(False, "with several agents, critics also see the env's state()")
    noise_color: float = setting(
        0.0, "exploration noise: 0 is white, 1 pink and 2 red", at_least=0, at_most=2
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.critic_learning_rate is not None and not self.learning_rate:
            raise InputError("algo.critic_learning_rate needs an algo.learning_rate above 0.")

    @property
    def keys_for_critics(self) -> tuple[str, ...]:
        return *self.critic_only, *[STATE_KEY] * self.central_critic
