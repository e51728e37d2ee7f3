"""Actors for continuous actions in [-1, 1]."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations
from rl_runner.models.critics import CriticEnsemble
from rl_runner.models.modules import evaluating, holds_foreign_code
from rl_runner.models.policy import ActingNetwork
from rl_runner.models.targets import frozen_copy, move_toward

_LOG_STD_RANGE = (-20.0, 2.0)
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Actor(ActingNetwork):
    """A network from observations to unbounded outputs, and optionally its target copy."""

    def __init__(self, network: nn.Module, has_target: bool = False) -> None:
        super().__init__()
        self.network = network
        self.target = frozen_copy(network) if has_target else None
        self._has_modes = holds_foreign_code(network)

    def act(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        """The deterministic actions, [batch, action_size]."""
        return self._outputs(self.network, observations).tanh()

    def update_target(self, tau: float) -> None:
        if self.target is not None:
            move_toward(self.target, self.network, tau)

    def _outputs(self, network: nn.Module, observations: Observations) -> Tensor:
        """Dropout and batch statistics are for learning: not for acting, nor for targets."""
        if not (self._has_modes and network.training) or torch.is_grad_enabled():
            return network(observations)
        with evaluating(network):
            return network(observations)


class TD3Actor(Actor):
    """The deterministic actor of Fujimoto et al. (2018)."""

    def __init__(
        self,
        network: nn.Module,
        has_target: bool = True,
        target_policy_noise: float = 0.2,
        target_policy_noise_clip: float = 0.5,
    ) -> None:
        super().__init__(network, has_target)
        self.target_policy_noise = target_policy_noise
        self.target_policy_noise_clip = target_policy_noise_clip

    def loss(self, observations: Observations, critic: CriticEnsemble) -> Tensor:
        """Minus the first critic's value of the actor's actions."""
        return -critic.first(observations, self.act(observations)).mean()

    def act_target(self, observations: Observations, noise: Tensor) -> Tensor:
        """Target policy smoothing. `noise` is standard normal, in the actions' shape."""
        network = self.network if self.target is None else self.target
        clip = self.target_policy_noise_clip
        smoothing = (noise * self.target_policy_noise).clamp(-clip, clip)
        return (self._outputs(network, observations).tanh() + smoothing).clamp(-1.0, 1.0)


class ActionSample(NamedTuple):
    actions: Tensor
    """[batch, action_size], in [-1, 1]."""
    log_probs: Tensor
    """[batch]"""


class SquashedGaussianActor(Actor):
    """SAC's actor. Its network gives the means, then the log standard deviations."""

    def __init__(self, network: nn.Module, action_size: int) -> None:
        super().__init__(network)
        self.action_size = action_size

    def sample(self, observations: Observations, noise: Tensor) -> ActionSample:
        mean, log_std = self._gaussian(observations)
        actions = mean.addcmul(log_std.exp(), noise).tanh()
        gaussian_log_probs = -0.5 * noise.square() - HALF_LOG_TWO_PI - log_std
        log_slopes = (1 - actions * actions + 1e-6).log()
        return ActionSample(actions, (gaussian_log_probs - log_slopes).sum(dim=-1))

    def act(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        mean, log_std = self._gaussian(observations)
        return (mean if noise is None else mean.addcmul(log_std.exp(), noise)).tanh()

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        return stream.normal(batch_size, self.action_size)

    def _gaussian(self, observations: Observations) -> tuple[Tensor, Tensor]:
        mean, log_std = self._outputs(self.network, observations).chunk(2, dim=-1)
        return mean, log_std.clamp(*_LOG_STD_RANGE)


class Temperature(nn.Module):
    """The logarithm of SAC's alpha, as a network for `build_optimizer`."""

    def __init__(self, log_alpha: nn.Parameter) -> None:
        super().__init__()
        self.log_alpha = log_alpha
