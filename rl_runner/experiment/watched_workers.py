"""Workers that tell, whenever they are saved, which files their envs have read. No torch."""

from collections.abc import Callable
from typing import Any

from rl_runner.envs.groups.stepping import EnvGroup
from rl_runner.envs.groups.worker_pool import WorkerEnvs
from rl_runner.storage.sources.reads import all_traffic, take_in, watch_files


class WatchedShare:
    """The envs of one worker, in its process."""

    def __init__(self, make: Callable[[range], EnvGroup], numbers: range) -> None:
        watch_files()
        self.envs = make(numbers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.envs, name)

    def state_dict(self) -> dict[str, Any]:
        return self.envs.state_dict() | {"traffic": [all_traffic()]}


class WatchedWorkers(WorkerEnvs):
    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        for traffic in state.pop("traffic"):
            take_in(*traffic)
        return state
