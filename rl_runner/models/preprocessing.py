"""From an observation's leaves to what networks take: its images, then one normalised vector."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rl_runner.core.batches import Inputs
from rl_runner.core.tensors import Observations, from_leaves, leaves_of
from rl_runner.models.moments import RobustMoments, RunningMoments
from rl_runner.spaces import Leaf, ObservationLayout
from rl_runner.spaces.actions import discrete_ranges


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
    """`shaped` leaves keep their shape, and the others become one vector after them.

    Those that are not also `standardized` pass through, so that rollouts keep images as bytes.
    Leaves that are `left_out` are for critics only, and `for_critics` makes a last vector of them.
    """

    is_masked = False
    """A mask is the last leaf, before and after."""
    goal_positions: tuple[int, int] | None = None
    """Of the achieved and the desired goal, where hindsight puts the one in the other's place."""

    def __init__(
        self,
        layout: ObservationLayout,
        normalize: bool,
        shaped: Sequence[Leaf] | None = None,
        standardized: Sequence[Leaf] = (),
        is_robust: bool = False,
        left_out: Sequence[Leaf] = (),
    ) -> None:
        super().__init__()
        shaped, leaves = layout.images if shaped is None else shaped, layout.leaves
        self.shaped_positions = [index for index, leaf in enumerate(leaves) if leaf in shaped]
        others = [*shaped, *left_out]
        self.vector_positions = [index for index, leaf in enumerate(leaves) if leaf not in others]
        flat = [leaves[index] for index in self.vector_positions]
        self.vectorizers = nn.ModuleList(
            OneHot(leaf) if leaf.is_categorical else Flatten(leaf) for leaf in flat
        )
        size = sum(leaf.vector_size for leaf in flat)
        moments = RobustMoments if is_robust else RunningMoments
        self.moments = moments(size) if normalize and flat else None
        self.leaf_moments = nn.ModuleDict(
            {str(leaves.index(leaf)): moments(leaf.vector_size) for leaf in standardized}
        )
        is_plain_vector = len(layout.shape) == 1 and layout.dtype == np.float32
        has_moments = self.moments is not None or bool(standardized)
        self.is_identity = not (has_moments or left_out) and (is_plain_vector or not flat)
        self.for_critics: Preprocessor | None = None
        self.critic_only_size = sum(leaf.vector_size for leaf in left_out)
        self.leaf_count = len(shaped) + bool(flat) + bool(left_out)
        """Of what it gives, without a mask."""

    def forward(self, observations: Observations, learn: bool = False) -> Observations:
        """With `learn`, the observations also move the running statistics."""
        if self.is_identity:
            return observations
        inputs = Inputs.of(observations, self.is_masked)
        leaves = leaves_of(inputs.seen)
        if learn and self.goal_positions:  # or a goal that is fixed would mute the relabelled ones
            achieved, desired = self.goal_positions
            relabelled = [*leaves[:desired], leaves[achieved], *leaves[desired + 1 :]]
            self._prepared(list(map(torch.cat, zip(leaves, relabelled, strict=True))), learn)
            learn = False
        return Inputs(from_leaves(self._prepared(leaves, learn)), inputs.mask).joined()

    def expect_hindsight(self, layout: ObservationLayout) -> None:
        places = {leaf.path: index for index, leaf in enumerate(layout.plain.leaves)}
        if ("achieved_goal",) in places and ("desired_goal",) in places:  # or planning refuses
            self.goal_positions = places["achieved_goal",], places["desired_goal",]

    def meet_new_envs(self) -> None:
        for part in self.modules():
            if isinstance(part, RobustMoments):
                part.meet_new_envs()

    def has_statistics(self) -> bool:
        return any(isinstance(part, RunningMoments) for part in self.modules())

    def has_seen_nothing(self) -> bool:
        return any(isinstance(part, RunningMoments) and part.count < 1 for part in self.modules())

    def _prepared(self, leaves: Sequence[Tensor], learn: bool) -> list[Tensor]:
        last = [] if self.for_critics is None else self.for_critics._prepared(leaves, learn)
        leaves = list(leaves)
        for index, moments in cast(Any, self.leaf_moments).items():
            leaf = leaves[int(index)]
            rows = leaf.reshape(-1, len(moments.mean))
            leaves[int(index)] = moments.standardize(rows, learn).reshape(leaf.shape)
        shaped = [leaves[index] for index in self.shaped_positions]
        parts = [
            vectorize(leaves[index])
            for index, vectorize in zip(self.vector_positions, self.vectorizers, strict=True)
        ]
        if not parts:
            return shaped + last
        vector = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        if self.moments is not None:
            vector = self.moments.standardize(vector, learn)
        return [*shaped, vector, *last]
