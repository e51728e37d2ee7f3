"""What every algorithm shares: its policy, its clock and its saved state."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from gymnasium import Space
from torch import Tensor, nn

from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.loss_terms import Metrics
from rl_runner.algorithms.optimizer_log import learning_rates, optimizers_in
from rl_runner.algorithms.optimizers import Adam, Optimizer
from rl_runner.algorithms.resets import reset_weights
from rl_runner.algorithms.saved_state import has_state, is_plain, loaded, state_of
from rl_runner.algorithms.settings import AlgorithmSettings, fallen
from rl_runner.algorithms.torch_optimizers import adapted
from rl_runner.core.batches import Inputs
from rl_runner.core.randomness import Stream, seeded_globals
from rl_runner.core.tensors import CPU, Observations, to_tensors
from rl_runner.errors import InputError
from rl_runner.models.actors import Temperature
from rl_runner.models.encoders import (
    Encoded,
    FirstLeafMLP,
    Sight,
    behind,
    make_encoder,
    make_preprocessor,
)
from rl_runner.models.layers.mlp import MLP
from rl_runner.models.modules import attributes_within
from rl_runner.models.policy import ActingNetwork, Policy
from rl_runner.models.q_networks import MLPQNetwork
from rl_runner.spaces import ActionKind, ActionLayout, ObservationLayout, layout_for, without_keys


def _giving_one_of_ours(build: Callable[..., Any]) -> Callable[..., Optimizer]:
    @wraps(build)
    def build_optimizer(self: "Algorithm", network: nn.Module) -> Optimizer:
        limit = None if isinstance(network, Temperature) else self.settings.max_grad_norm
        rates = self.learning_rate, self.settings.learning_rate
        return adapted(build(self, network), network, *rates, limit)

    return build_optimizer


class UpdateResult(NamedTuple):
    metrics: Metrics
    num_gradient_steps: int
    priorities: Tensor | None = None


SettingsT = TypeVar("SettingsT", bound=AlgorithmSettings)


class Algorithm(Generic[SettingsT]):
    """Networks, optimisers and one update rule. Keyword arguments are the `algo.*` settings."""

    settings_class: type[SettingsT]
    action_kinds: ClassVar[tuple[ActionKind, ...]]
    learns: ClassVar[bool] = True
    needs_data: ClassVar[bool] = False
    """It is made to learn from recorded steps, and a run without them is refused."""
    reads_info: ClassVar[tuple[str, ...]] = ()
    """The keys of `info` that are kept for every step, and reach a batch's `extras`."""
    left_to_the_update: ClassVar[tuple[str, ...]] = ()
    """Shared settings that no code of ours applies for this class."""
    clock_attributes: ClassVar = ("env_steps", "gradient_steps", "furthest_progress")
    """They change at every step, so a kernel that reads one of them runs eagerly."""
    backend: Callable[..., Any] | None = None
    """Runs the `@kernel` methods. None runs them eagerly."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        definer = next(base for base in cls.__mro__ if "build_optimizer" in vars(base))
        if definer is cls or not issubclass(definer, Algorithm):
            cls.build_optimizer = _giving_one_of_ours(cls.build_optimizer)  # type: ignore[method-assign]

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        seed: int = 0,
        device: str = "cpu",
        only_acts: bool = False,
        **settings: Any,
    ) -> None:
        self.settings = self.settings_class.from_mapping(settings)
        self.observation_space, self.action_space = observation_space, action_space
        self.action_layout = ActionLayout(action_space)
        is_masked = getattr(self.settings, "action_mask", False) is True
        self.observation_layout = layout_for(observation_space, self.action_layout, is_masked)
        if self.action_layout.kind not in self.action_kinds:
            raise InputError(f"{type(self).__name__} cannot act in {action_space}.")
        self.device = CPU if device == "cpu" else torch.device(device)
        self.acting_noise = Stream(seed, "exploration", self.device)
        self.update_noise = Stream(seed, "updates", self.device)
        self.env_steps = 0
        self.gradient_steps = 0
        self.furthest_progress = 0.0
        self.learning_rate = self.scalar(self.settings.learning_rate)
        self.preprocessor = make_preprocessor(
            self.observation_layout,
            self.settings.encoder,
            self.settings.normalize_observations,
            self.settings.normalize_pixels,
            self.settings.robust_scaling,
            self.actor_layout(),
        )
        if self.settings.robust_scaling and getattr(self.settings, "her", None):
            self.preprocessor.expect_hindsight(self.observation_layout)
        with seeded_globals(seed, "initialisation"):
            network = self.build()
            if not only_acts:
                self.build_for_training()
        if "reads_info" in vars(self):
            raise InputError("reads_info is set on the class, as in `reads_info = ('cost',)`.")
        if not isinstance(network, nn.Module) or not hasattr(network, "act"):
            raise InputError(
                f"{type(self).__name__}.build must return the network that acts, such as an "
                f"rl_runner.models.ActingNetwork, and not {type(network).__name__}."
            )
        self._policy = Policy(self.preprocessor, network, self.action_layout).to(self.device)
        self._decoder = self._policy.decoder
        self._acting_parts = attributes_within(network, "network", vars(self))

    @property
    def policy(self) -> Policy:
        """With the networks that act now, which a subclass may have replaced."""
        for path, name in self._acting_parts.items():
            part = getattr(self, name, None)
            if isinstance(part, nn.Module) and part is not self._policy.get_submodule(path):
                holder, _, place = path.rpartition(".")
                setattr(self._policy.get_submodule(holder), place, part)
        return self._policy

    def build(self) -> ActingNetwork:
        """Make the networks and optimisers, as attributes, and return the network that acts."""
        raise NotImplementedError

    def build_for_training(self) -> None:
        """After `build`, make what only training needs. A policy is loaded without it."""

    def actor_layout(self) -> ObservationLayout:
        """Of what the network that acts takes in."""
        hidden = getattr(self.settings, "keys_for_critics", ())
        return without_keys(self.observation_layout.plain, hidden)

    def build_encoder(self) -> tuple[nn.Module | None, int]:
        """A new encoder as `algo.encoder` chooses it, if one is needed, and its output's size."""
        settings, layout = self.settings, self.actor_layout()
        encoder, size = make_encoder(layout, settings.encoder, settings.normalize_pixels)
        return None if encoder is None else encoder.to(self.device), size

    def build_sight(self, for_critic: bool) -> tuple[nn.Module | None, int]:
        """As `build_encoder`, with the parts that are `critic_only` left out or put after it."""
        (encoder, size), hidden = self.build_encoder(), self.preprocessor.critic_only_size
        return Sight(encoder, for_critic) if hidden else encoder, size + hidden * for_critic

    def build_mlp(self, outputs: int, *, for_critic: bool = False) -> nn.Module:
        """A new network from prepared observations to [batch, outputs], as the settings say."""
        settings, (encoder, size) = self.settings, self.build_sight(for_critic)
        sizes = [size, *settings.hidden_sizes, outputs]
        has_more = self.observation_layout.is_masked or settings.carry_size
        kind = FirstLeafMLP if has_more and encoder is None else MLP
        network = behind(encoder, kind(sizes, settings.activation, layer_norm=settings.layer_norm))
        if has_more and isinstance(network, Encoded):
            network.leaf_count = self.preprocessor.leaf_count
        if for_critic:
            vars(network)["is_critic"] = True
        return network.to(self.device)

    def build_q_network(self, dueling: bool = False) -> MLPQNetwork:
        """A new network with a value for each discrete action. Its `act` keeps to the mask."""
        settings, (encoder, size) = self.settings, self.build_encoder()
        sizes = size, self.action_layout.counts[0], settings.hidden_sizes
        network = MLPQNetwork(
            *sizes,
            settings.activation,
            encoder=encoder,
            dueling=dueling,
            layer_norm=settings.layer_norm,
        )
        if self.observation_layout.is_masked:
            network.is_masked = True
        return network.to(self.device)

    def build_optimizer(self, network: nn.Module) -> Any:
        """An override may return one of torch.optim. Its caller always gets one of ours."""
        return self.build_adam(network)

    def build_adam(self, network: nn.Module, eps: float = 1e-8, beta1: float = 0.9) -> Adam:
        """With the run's learning rates and their schedule, gradient limit and weight decay."""
        if isinstance(network, Temperature):
            return Adam(network.parameters(), self.learning_rate)
        limit, decay = self.settings.max_grad_norm, self.settings.weight_decay
        adam = Adam(network, self.learning_rate, limit, eps, weight_decay=decay, beta1=beta1)
        self.apply_critic_rate(adam)
        return adam

    def apply_critic_rate(self, optimizer: Optimizer) -> None:
        if (rate := getattr(self.settings, "critic_learning_rate", None)) is not None:
            optimizer.speed_up_critics(rate / self.settings.learning_rate)

    def reinitialize(self, network: nn.Module, keep: float = 0.0) -> None:
        """In place, its weights become `keep` times themselves plus the rest of new first ones."""
        if not 0 <= keep <= 1:
            raise InputError(f"reinitialize: keep must be from 0 to 1, not {keep!r}.")
        modules = [part for part in vars(self).values() if isinstance(part, nn.Module)]
        holders = [self, *(part for module in modules for part in module.modules())]
        with seeded_globals(int(self.update_noise.generator.integers(2**31)), "reset"):
            weights = reset_weights(network, keep, holders)
        for optimizer in optimizers_in(vars(self)).values():
            if isinstance(optimizer, Optimizer):
                optimizer.forget(weights)
            else:
                for weight in weights:
                    optimizer.state.pop(weight, None)

    def meet_envs(self, count: int) -> None:
        """Before training: `explore` will get a row for each of so many envs."""

    def update(self, batch: Any) -> UpdateResult:
        raise NotImplementedError

    def advance(self, env_steps: int, progress: float) -> None:
        """Tell the algorithm the time: env steps so far, and the share of the run that is done."""
        self.env_steps = env_steps
        # An extended run's share done steps back, and some schedules must not start again.
        self.furthest_progress = max(self.furthest_progress, progress)
        if (schedule := self.settings.learning_rate_schedule) != "constant":
            self.learning_rate.fill_(self.settings.falling_rate(fallen(schedule, progress)))

    def scheduled_values(self) -> dict[str, float]:
        """What changes with time, for the log."""
        optimizers = optimizers_in(vars(self))
        return (
            learning_rates(optimizers)
            if optimizers
            else {"learning_rate": float(self.learning_rate)}
        )

    def scalar(self, value: float) -> Tensor:
        """A value that changes during a run has to be a tensor, for a traced update to see it."""
        return torch.tensor(value, dtype=torch.float32, device=self.device)

    def observe(self, observations: Observations) -> Observations:
        """`prepare`, for fresh observations: they also move the running statistics."""
        if not isinstance(observations, Tensor):
            observations = self._as_tensors(observations)
        return observations if self.preprocessor.is_identity else self._observe(observations)

    def mask_in(self, observations: Observations) -> Tensor | None:
        """Of prepared observations: true for the actions that are allowed."""
        is_masked, remembers = self.observation_layout.is_masked, bool(self.settings.carry_size)
        return Inputs.of(observations, is_masked, remembers).mask

    def prepare(self, observations: Observations) -> Observations:
        """The env's observation, or a batch of them, as the batch that the networks take."""
        if not isinstance(observations, Tensor):
            observations = self._as_tensors(observations)
        return observations if self.preprocessor.is_identity else self._prepare(observations)

    def to_env(self, actions: Tensor) -> Tensor:
        """Actions in the env's own unit, shape and dtype."""
        return actions if self._decoder.is_identity else self._to_env(actions)

    def require_observed(self) -> None:
        """Before a first update. In a loop of the user's, nothing else moves the statistics."""
        is_first = self.backend is None and not self.gradient_steps and self.device.type != "meta"
        if is_first and self.preprocessor.has_seen_nothing():
            raise InputError(
                "Observations are to be normalised, and their statistics have never moved. Pass "
                "each fresh observation to `algorithm.observe`, and fill batches with what "
                "`algorithm.prepare` gives."
            )

    def _as_tensors(self, observations: Any) -> Observations:
        if isinstance(observations, tuple) and all(isinstance(x, Tensor) for x in observations):
            return observations
        rows, _ = self.observation_layout.to_batch(observations)
        return to_tensors(rows, self.device)

    @kernel
    def _observe(self, observations: Observations) -> Observations:
        return self.preprocessor(observations, learn=True)

    @kernel
    def _prepare(self, observations: Observations) -> Observations:
        return self.preprocessor(observations)

    @kernel
    def _to_env(self, actions: Tensor) -> Tensor:
        return self._decoder(actions)

    def state_dict(self) -> dict[str, Any]:
        """Every public attribute that is plain data or has state, in lists and dicts too."""
        public = {name: part for name, part in vars(self).items() if not name.startswith("_")}
        plain = {n: part for n, part in public.items() if n != "backend" and is_plain(part)}
        parts = {name: state_of(part) for name, part in public.items() if has_state(part)}
        return {"_plain": deepcopy(plain), **parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if missing := self.state_dict().keys() - state.keys():
            raise KeyError(", ".join(sorted(missing)))
        parts = {name: saved for name, saved in state.items() if not name.startswith("_")}
        for name, saved in (deepcopy(state["_plain"]) | parts).items():
            part = loaded(getattr(self, name, None), saved, self.device)
            if part is not None or saved is None:
                setattr(self, name, part)


def attributes_in(algorithm: Algorithm) -> dict[str, Any]:
    """All that it holds, saved or not, but for what only wires its parts together."""
    held = vars(algorithm) | {"_policy": algorithm.policy}
    return {name: part for name, part in held.items() if name not in ("backend", "_acting_parts")}


def crossings(interval: int, before: int, after: int) -> int:
    """How many multiples of `interval` lie in (before, after]. An interval of 0 has none."""
    return after // interval - before // interval if interval else 0
