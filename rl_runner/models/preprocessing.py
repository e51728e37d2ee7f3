"""From an observation's leaves to what networks take: its images, then one normalised vector."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rl_runner.core.tensors import Observations, from_leaves, leaves_of
from rl_runner.spaces import Leaf, ObservationLayout
from rl_runner.spaces.actions import discrete_ranges

_CLIP = 10.0


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen, by Chan's parallel update."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        # A faint prior of N(0, 1) keeps the first rows from being divided by nothing.
        self.register_buffer("count", torch.tensor(1e-4, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        rows = rows.double()
        rows_mean = rows.mean(0)
        rows_variance = (rows - rows_mean).square().mean(0)
        share = len(rows) / self.count.add_(len(rows))
        between = (rows_mean - self.mean).square() * (1 - share)
        self.variance.lerp_(rows_variance + between, share)
        self.mean.lerp_(rows_mean, share)

    def scale(self, values: Tensor) -> Tensor:
        return (values / (self.variance + 1e-8).sqrt()).clamp(-_CLIP, _CLIP).float()

    def standardize(self, values: Tensor) -> Tensor:
        return self.scale(values - self.mean)


class OneHot(nn.Module):
    """Each part of a Discrete or MultiDiscrete as a one-hot vector, side by side."""

    parts: Tensor
    values: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        starts, counts = discrete_ranges(leaf.space)
        values = [start + np.arange(count) for start, count in zip(starts, counts, strict=True)]
        parts = np.repeat(np.arange(len(counts)), counts)
        self.size = len(counts)
        self.register_buffer("parts", torch.tensor(parts), persistent=False)
        self.register_buffer("values", torch.tensor(np.concatenate(values)), persistent=False)

    def forward(self, leaf: Tensor) -> Tensor:
        return (leaf.reshape(-1, self.size).index_select(1, self.parts) == self.values).float()


class Flatten(nn.Module):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.size, self.scale = leaf.vector_size, leaf.scale

    def forward(self, leaf: Tensor) -> Tensor:
        vector = leaf.reshape(-1, self.size).float()
        return vector if self.scale == 1 else vector * self.scale


class Preprocessor(nn.Module):
    """Images pass through as they are, so that rollouts keep them as bytes."""

    is_masked = False
    """A mask is the last leaf, before and after."""

    def __init__(
        self, layout: ObservationLayout, normalize: bool, images: Sequence[Leaf] | None = None
    ) -> None:
        super().__init__()
        images, leaves = layout.images if images is None else images, layout.leaves
        self.image_positions = [index for index, leaf in enumerate(leaves) if leaf in images]
        self.vector_positions = [index for index, leaf in enumerate(leaves) if leaf not in images]
        flat = [leaves[index] for index in self.vector_positions]
        self.vectorizers = nn.ModuleList(
            OneHot(leaf) if leaf.is_categorical else Flatten(leaf) for leaf in flat
        )
        size = sum(leaf.vector_size for leaf in flat)
        self.moments = RunningMoments(size) if normalize and flat else None
        is_plain_vector = len(layout.shape) == 1 and layout.dtype == np.float32
        self.is_identity = self.moments is None and (is_plain_vector or not flat)

    def forward(self, observations: Observations, learn: bool = False) -> Observations:
        """With `learn`, the observations also move the running statistics."""
        if self.is_identity:
            return observations
        leaves = leaves_of(observations)
        if not self.is_masked:
            return from_leaves(self._prepared(leaves, learn))
        return *self._prepared(leaves[:-1], learn), leaves[-1]

    def _prepared(self, leaves: Sequence[Tensor], learn: bool) -> list[Tensor]:
        parts = [
            vectorize(leaves[index])
            for index, vectorize in zip(self.vector_positions, self.vectorizers, strict=True)
        ]
        vector = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        if self.moments is not None:
            if learn:
                self.moments.update(vector)
            vector = self.moments.standardize(vector)
        return [*(leaves[index] for index in self.image_positions), vector]


class ShapeKeepingPreprocessor(Preprocessor):
    """For a user's encoder: every leaf stays as it is, unless it is normalised."""

    def __init__(self, layout: ObservationLayout, normalize: bool) -> None:
        super().__init__(layout, False, layout.leaves)
        self.leaf_moments = nn.ModuleDict(
            {
                str(index): RunningMoments(leaf.vector_size)
                for index, leaf in enumerate(layout.leaves)
                if normalize and not (leaf.image_axes or leaf.is_categorical)
            }
        )
        self.is_identity = not self.leaf_moments

    def _prepared(self, leaves: Sequence[Tensor], learn: bool) -> list[Tensor]:
        leaves = list(leaves)
        for index, moments in cast(Any, self.leaf_moments).items():
            leaf = leaves[int(index)]
            rows = leaf.reshape(-1, len(moments.mean))
            if learn:
                moments.update(rows)
            leaves[int(index)] = moments.standardize(rows).reshape(leaf.shape)
        return leaves
