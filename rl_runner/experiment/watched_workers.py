"""Workers that tell, whenever they are saved, which files their envs have read. No torch."""

from typing import Any

from rl_runner.envs.groups.stepping import PlainEnvs
from rl_runner.envs.groups.worker_pool import WorkerEnvs
from rl_runner.storage.sources.reads import all_traffic, take_in, watch_files


class WatchedShare(PlainEnvs):
    """The envs of one worker, in its process."""

    def open(self) -> None:
        watch_files()
        super().open()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"traffic": [all_traffic()]}


class WatchedWorkers(WorkerEnvs):
    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        for traffic in state.pop("traffic"):
            take_in(*traffic)
        return state
