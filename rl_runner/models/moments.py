"""Running statistics that take the units out of observations.

They have no prior and no epsilon, since either would have a unit of its own.
"""

import torch
from torch import Tensor, nn

CLIP = 10.0
LARGEST_RETURN = 5.0
"""Under robust scaling, no discounted return that has been seen exceeds it."""
_FARTHEST = 4.0
_MOVES_OF_A_CLOCK = 12  # fewer draws, as of a goal for each episode, may lie in order by chance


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
        kept = self.count / (self.count + len(rows))  # exactly 0 at first, which 1 - n / n is not
        between = (rows_mean - self.mean).square() * kept
        self.variance.mul_(kept).add_((rows_variance + between) * (1 - kept))
        self.mean.lerp_(rows_mean, 1 - kept)
        self.count.add_(len(rows))

    def spread(self) -> Tensor:
        """What each input is divided by. One whose spread is 0 is muted."""
        return self.variance.sqrt()

    def standardize(self, rows: Tensor, learn: bool = False) -> Tensor:
        if learn:
            self.update(rows)
        # Before a comparison with 0, native code would leave the sums to torch, for their last bit.
        factor = self.spread().reciprocal().nan_to_num(0, 0, 0)
        return ((rows - self.mean) * factor).float().clamp(-CLIP, CLIP)


class RobustMoments(RunningMoments):
    """An input that is mostly 0 has so small a deviation that its rare values would drown the rest.

    So no value seen lies farther out than `_FARTHEST`, and for an input that seldom moves, such as
    a flag or a contact force, no farther than 1. An input that only rises or only falls is a
    clock: it is always at a value that training has never met, so it is muted.
    """

    lowest: Tensor
    highest: Tensor
    latest: Tensor
    rises: Tensor
    falls: Tensor
    moved: Tensor
    """The share of steps at which the first env's input changed."""
    goes_on: Tensor
    """The next rows are of the envs that gave the `latest`."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        for name in ("lowest", "highest", "rises", "falls", "moved"):
            self.register_buffer(name, torch.zeros_like(self.mean))
        self.register_buffer("latest", self.mean.new_zeros(3, size))
        self.register_buffer("goes_on", torch.zeros((), dtype=torch.bool))

    def meet_new_envs(self) -> None:
        """Their clocks start again, which is no turn."""
        self.goes_on.fill_(False)

    def update(self, rows: Tensor) -> None:
        rows, has_begun = rows.double(), self.count > 0
        lowest, highest = rows.amin(0), rows.amax(0)
        self.lowest.copy_(torch.where(has_begun, self.lowest.minimum(lowest), lowest))
        self.highest.copy_(torch.where(has_begun, self.highest.maximum(highest), highest))
        # Not the mean of the envs, which may drift although each of them goes up and down.
        latest = torch.stack([rows[0], lowest, highest])
        moves = latest - self.latest
        self.rises.add_(self.goes_on & (moves.amax(0) > 0))
        self.falls.add_(self.goes_on & (moves.amin(0) < 0))
        share = len(rows) / (self.count + len(rows))
        self.moved.lerp_((~self.goes_on | (moves[0] != 0)).double(), share)
        self.latest.copy_(latest)
        self.goes_on.fill_(True)
        super().update(rows)

    def spread(self) -> Tensor:
        reach = (self.highest - self.mean).maximum(self.mean - self.lowest)
        fewer, more = self.rises.minimum(self.falls), self.rises.maximum(self.falls)
        is_a_clock = (fewer == 0) & (more > _MOVES_OF_A_CLOCK)
        farthest = 1 + (_FARTHEST - 1) * self.moved.square().square()
        return torch.where(is_a_clock, 0, super().spread().maximum(reach / farthest))
