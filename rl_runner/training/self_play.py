"""The opponent in training: the learner as it is now, or as it once was."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rl_runner.algorithms.base import Algorithm, crossings
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import Stream
from rl_runner.envs.groups.stepping import EnvGroup
from rl_runner.evaluation.actors import PolicyActor
from rl_runner.native.runtime.backends import NativeBackend

_SNAPSHOTS_IN_A_RUN, _SNAPSHOTS_KEPT = 20, 10
_STEPS_WITH_ONE_OPPONENT = 32
_SHARE_OF_THE_LATEST = 0.5
_SHARE_OF_RANDOM_MOVES = 0.1  # so that the learner meets lines that it would never play itself


class SelfPlay(PolicyActor):
    """All envs face one opponent at a time, so that its moves are one batch."""

    def __init__(
        self, algorithm: Algorithm, config: TrainConfig, backend: NativeBackend | None
    ) -> None:
        acting = replace(config, eval_deterministic=False, eval_epsilon=_SHARE_OF_RANDOM_MOVES)
        super().__init__(algorithm, acting, backend)
        self.policy = deepcopy(algorithm.policy).requires_grad_(False).eval()
        self.begin_step = EnvGroup.begin_step
        self.stream = Stream(config.seed, "self-play", self.device)
        self.pool: list[dict[str, Any]] = []
        self.steps = 0
        self.start(config.num_envs)

    def tick(self) -> None:
        count, spacing = self.config.num_envs, max(self.config.length // _SNAPSHOTS_IN_A_RUN, 1)
        if self.steps % _STEPS_WITH_ONE_OPPONENT == 0:
            latest, draw = self.algorithm.policy.state_dict(), self.stream.generator
            before = (self.steps - _STEPS_WITH_ONE_OPPONENT) * count
            if crossings(spacing, before, self.steps * count):
                self.pool = [*self.pool, deepcopy(latest)][-_SNAPSHOTS_KEPT:]
            earlier = self.pool[draw.integers(len(self.pool))]
            self.policy.load_state_dict(latest if draw.random() < _SHARE_OF_THE_LATEST else earlier)
        self.steps += 1

    def move(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        remembered = None if self.state is None else self.state[~envs]
        with torch.no_grad():
            actions = self.act(rows, slice(None))
        if self.state is not None:
            self.state[~envs] = remembered
        return actions

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "pool": self.pool,
            "policy": deepcopy(self.policy.state_dict()),
            "stream": self.stream.state_dict(),
            "memory": None if self.state is None else torch.tensor(self.state),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.pool = state["steps"], deepcopy(state["pool"])
        self.policy.load_state_dict(state["policy"])
        self.stream.load_state_dict(state["stream"])
        if self.state is not None:
            self.state[:] = state["memory"].numpy()
