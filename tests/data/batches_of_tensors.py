"""Replay gives arrays. These tests read them as an algorithm gets them."""

from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import to_tensors
from rl_runner.data import replay


class ReplayBuffer(replay.ReplayBuffer):
    def take(self, *arguments):
        return ReplayBatch(*(a if a is None else to_tensors(a) for a in super().take(*arguments)))
