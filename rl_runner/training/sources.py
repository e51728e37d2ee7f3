"""Where a trainer's steps come from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rl_runner.data.store import Block, joined
from rl_runner.training.behaviours import Behaviour
from rl_runner.training.collector import Collector


class Source:
    def begin(self) -> None:
        """A new run's start."""

    def collect(self, steps: int, should_pause: Callable[[], object]) -> Block:
        """That many steps of all envs, or fewer if it `should_pause`, but at least one."""
        raise NotImplementedError

    def restart_episodes(self, envs: np.ndarray) -> Block:
        """Start fresh ones in the masked envs. Gives columns for the ending of the old ones."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError


class NoSteps(Source):
    """For a run that takes none in an env. Any envs that it has are started all the same."""

    def __init__(self, collector: Collector | None = None) -> None:
        self.collector = collector

    def begin(self) -> None:
        if self.collector is not None:
            self.collector.start_episodes(np.ones(self.collector.num_envs, bool))

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class EnvSource(Source):
    """Live envs, in which a behaviour acts."""

    def __init__(self, collector: Collector, behaviour: Behaviour) -> None:
        self.collector, self.behaviour = collector, behaviour

    def begin(self) -> None:
        self.collector.start_episodes(np.ones(self.collector.num_envs, bool))

    def collect(self, steps: int, should_pause: Callable[[], object]) -> Block:
        blocks: list[Block] = []
        collector = self.collector
        end = collector.global_step + steps * collector.num_envs
        while True:
            blocks.append(block := self.behaviour.play(collector, steps))
            steps = (end - collector.global_step) // collector.num_envs
            if not steps or should_pause():
                return joined(blocks) if len(blocks) > 1 else block

    def restart_episodes(self, envs: np.ndarray) -> Block:
        ending = self.behaviour.leave(envs, self.collector.observations)
        self.collector.start_episodes(envs)
        return ending

    def state_dict(self) -> dict[str, Any]:
        return {"collector": self.collector.state_dict(), "behaviour": self.behaviour.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.collector.load_state_dict(state["collector"])
        self.behaviour.load_state_dict(state["behaviour"])
