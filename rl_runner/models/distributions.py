"""Choosing actions, by a network's outputs, by noise that is passed in, and within a mask."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.core.randomness import Stream
from rl_runner.models.actors import HALF_LOG_TWO_PI
from rl_runner.models.policy import split_parts
from rl_runner.spaces import ActionLayout

_FORBIDDEN_LOGIT = -1e8  # finite, so that a probability of 0 times its logarithm is 0


class Distribution(nn.Module):
    """`size` is the number of outputs that it takes from the network."""

    size: int

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        raise NotImplementedError

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        """A sample, or without noise the most likely action."""
        raise NotImplementedError

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the distributions' entropies, each [batch]."""
        raise NotImplementedError

    def restrict(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """The outputs under which what the mask forbids has no probability."""
        return outputs


class Categorical(Distribution):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        return stream.gumbel(batch_size, self.size)

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        return (outputs if noise is None else outputs + noise).argmax(dim=-1)

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = outputs.log_softmax(dim=-1)
        entropy = -(log_probs.exp() * log_probs).sum(dim=-1)
        return log_probs.gather(1, actions.unsqueeze(1)).squeeze(1), entropy

    def restrict(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return torch.where(mask, outputs, _FORBIDDEN_LOGIT)


class MultiCategorical(Categorical):
    """Independent categorical parts."""

    def __init__(self, counts: Sequence[int]) -> None:
        super().__init__(sum(counts))
        self.counts = list(counts)

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        parts = (outputs if noise is None else outputs + noise).split(self.counts, dim=-1)
        return torch.stack([part.argmax(dim=-1) for part in parts], dim=-1)

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(outputs.split(self.counts, dim=-1), actions.unbind(-1), strict=True)
        log_probs, entropies = zip(*(Categorical.score(self, *part) for part in parts), strict=True)
        return torch.stack(log_probs).sum(dim=0), torch.stack(entropies).sum(dim=0)


class Gaussian(Distribution):
    """The network gives the mean. The standard deviation is learned apart from the observation."""

    def __init__(self, size: int, log_std_init: float) -> None:
        super().__init__()
        self.size, self.log_std_init = size, log_std_init
        self.log_std = nn.Parameter(torch.full((size,), log_std_init))

    def reset_parameters(self) -> None:
        nn.init.constant_(self.log_std, self.log_std_init)

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        return stream.normal(batch_size, self.size)

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        return outputs if noise is None else outputs.addcmul(self.log_std.exp(), noise)

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        deviations = (actions - outputs) / self.log_std.exp()
        log_normalizer = (self.log_std + HALF_LOG_TWO_PI).sum()
        log_probs = -0.5 * deviations.square().sum(dim=-1) - log_normalizer
        return log_probs, (log_normalizer + 0.5 * self.size).expand_as(log_probs)


class Mixed(Distribution):
    """Independent parts of any kind, side by side. Indices are held as floats."""

    def __init__(self, layouts: list[ActionLayout], log_std_init: float) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleList(distribution_for(each, log_std_init) for each in layouts)
        self.layouts, self.sizes = layouts, [layout.outputs for layout in layouts]
        self.size = sum(self.sizes)

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor:
        return torch.cat([part.draw_noise(stream, batch_size) for part in self.parts], dim=1)

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        noises: Any = [None] * len(self.sizes) if noise is None else noise.split(self.sizes, dim=1)
        each = zip(self.parts, self.layouts, outputs.split(self.sizes, dim=1), noises, strict=True)
        chosen = [part.choose(*own).reshape(-1, layout.size).float() for part, layout, *own in each]
        return torch.cat(chosen, dim=1)

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        each = zip(
            self.parts,
            outputs.split(self.sizes, dim=1),
            split_parts(actions, self.layouts),
            strict=True,
        )
        log_probs, entropies = zip(*(part.score(*own) for part, *own in each), strict=True)
        return torch.stack(log_probs).sum(dim=0), torch.stack(entropies).sum(dim=0)

    def restrict(self, outputs: Tensor, mask: Tensor) -> Tensor:
        masks = mask.split([sum(layout.counts) for layout in self.layouts], dim=1)
        each = zip(self.parts, outputs.split(self.sizes, dim=1), masks, strict=True)
        return torch.cat([part.restrict(*own) for part, *own in each], dim=1)


def distribution_for(actions: ActionLayout, log_std_init: float) -> Distribution:
    if actions.kind == "mixed":
        return Mixed(actions.parts, log_std_init)
    if actions.kind == "discrete":
        return Categorical(actions.counts[0])
    if actions.kind == "multi_discrete":
        return MultiCategorical(actions.counts)
    return Gaussian(actions.size, log_std_init)


def best_allowed(values: Tensor, mask: Tensor | None) -> Tensor:
    if mask is not None:  # an allowed action must win even if its value has diverged
        values = torch.where(mask, values.clamp(min=torch.finfo(values.dtype).min), -torch.inf)
    return values.argmax(dim=-1)


def any_allowed(shares: Tensor, mask: Tensor) -> Tensor:
    """For `shares` that are uniform in [0, 1), each allowed action is as likely."""
    counted = mask.cumsum(dim=1)
    chosen = (shares * counted[:, -1]).long()
    return (counted <= chosen[:, None]).sum(dim=1)


def epsilon_greedy(
    best: Tensor, draws: Tensor, epsilon: Tensor, count: int, mask: Tensor | None
) -> Tensor:
    """A share of the `best` gives way to any of `count` actions. `draws`: uniform [batch, 2]."""
    chance, choice = draws.unbind(1)
    random_actions = (choice * count).long() if mask is None else any_allowed(choice, mask)
    return torch.where(chance < epsilon, random_actions, best)
