"""Batches that come partly, or wholly, from recorded steps."""

from typing import Any

import numpy as np

from rl_runner.core.batches import ReplayBatch
from rl_runner.data.replay import SingleSteps, joined_batches
from rl_runner.data.store import Block


class WithData(SingleSteps):
    """As RLPD (Ball et al., 2023) draws them. Until the env has given a step, all are the data's.

    Its store, sampler and scale are those of `live`. The data's slots count down from -1.
    """

    def __init__(self, live: SingleSteps, recorded: SingleSteps, share: float) -> None:
        super().__init__(live.store, live.sampler, live.gamma)
        self.live, self.recorded, self.share, self.scale = live, recorded, share, live.scale
        self._drawn = np.zeros(0, np.intp)

    def __len__(self) -> int:
        return len(self.live) + len(self.recorded)

    def notice(self, block: Block, slots: slice) -> None:
        self.live.notice(block, slots)

    def truncate(self, envs: np.ndarray) -> None:
        self.live.truncate(envs)

    def pick(self, progress: float = 0.0) -> ReplayBatch:
        batch, self._drawn = self.draw(progress)
        return self.scaled(batch)

    def draw(self, progress: float, count: int = 0) -> tuple[Any, np.ndarray]:
        count = count or self.sampler.count
        if not (own := round(self.share * count) if len(self.live) else count):
            return self.live.draw(progress, count)
        batch, slots = self.recorded.draw(progress, own)
        if own == count:
            return batch, ~slots
        rest, others = self.live.draw(progress, count - own)
        return joined_batches([batch, rest]), np.concatenate([~slots, others])

    def reprioritize(self, priorities: np.ndarray, slots: np.ndarray | None = None) -> None:
        slots = self._drawn if slots is None else slots
        for picker, own in ((self.recorded, ~slots), (self.live, slots)):
            if (is_its := own >= 0).any():
                picker.reprioritize(priorities[is_its], own[is_its])

    def state_dict(self) -> dict[str, Any]:
        return self.live.state_dict() | {"recorded": self.recorded.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.live.load_state_dict(state)
        self.recorded.load_state_dict(state["recorded"])
