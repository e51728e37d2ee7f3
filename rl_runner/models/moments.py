"""Running statistics that take the units out of observations.

They have no prior and no epsilon, since either would have a unit of its own.
"""

import torch
from torch import Tensor, nn

CLIP = 10.0
LARGEST_RETURN = 5.0
"""Under robust scaling, no discounted return that has been seen exceeds it."""
_FARTHEST = 4.0
_TURNS_OF_A_CLOCK = 1  # it starts again when a new env takes over, as under init_from


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen, by Chan's parallel update."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        rows = rows.double()
        rows_mean = rows.mean(0)
        rows_variance = (rows - rows_mean).square().mean(0)
        share = len(rows) / self.count.add_(len(rows))
        between = (rows_mean - self.mean).square() * (1 - share)
        self.variance.mul_(1 - share).add_((rows_variance + between) * share)
        self.mean.lerp_(rows_mean, share)

    def spread(self) -> Tensor:
        """What each input is divided by. One whose spread is 0 is muted."""
        return self.variance.sqrt()

    def standardize(self, rows: Tensor, learn: bool = False) -> Tensor:
        if learn:
            self.update(rows)
        spread = self.spread()
        factor = torch.where(spread > 0, 1 / spread, 0)
        return ((rows - self.mean) * factor).float().clamp(-CLIP, CLIP)


class RobustMoments(RunningMoments):
    """An input that is mostly 0 has so small a deviation that its rare values would drown the rest.

    So no value seen lies farther out than `_FARTHEST`. An input that only rises or only falls is a
    clock: it is always at a value that training has never met, so it is muted.
    """

    lowest: Tensor
    highest: Tensor
    latest: Tensor
    rises: Tensor
    falls: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        for name in ("lowest", "highest", "latest", "rises", "falls"):
            self.register_buffer(name, torch.zeros_like(self.mean))

    def update(self, rows: Tensor) -> None:
        rows, has_begun = rows.double(), self.count > 0
        lowest, highest, latest = rows.amin(0), rows.amax(0), rows.mean(0)
        self.lowest.copy_(torch.where(has_begun, self.lowest.minimum(lowest), lowest))
        self.highest.copy_(torch.where(has_begun, self.highest.maximum(highest), highest))
        self.rises.add_(has_begun & (latest > self.latest))
        self.falls.add_(has_begun & (latest < self.latest))
        self.latest.copy_(latest)
        super().update(rows)

    def spread(self) -> Tensor:
        reach = (self.highest - self.mean).maximum(self.mean - self.lowest)
        fewer, more = self.rises.minimum(self.falls), self.rises.maximum(self.falls)
        is_a_clock = (fewer <= _TURNS_OF_A_CLOCK) & (more > _TURNS_OF_A_CLOCK + 1)
        return torch.where(is_a_clock, 0, super().spread().maximum(reach / _FARTHEST))
