"""A group of envs that is spread over worker processes, each of which holds a smaller group."""

import pickle
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import cloudpickle
import numpy as np

from rl_runner.envs.groups.stepping import EnvGroup, Step
from rl_runner.envs.restoring.replaying import Restored
from rl_runner.errors import RunError
from rl_runner.system.processes import kill_with_descendants, python_command

_SECONDS_TO_CLOSE = 5


class WorkerEnvs(EnvGroup):
    def __init__(
        self, make: Callable[[range], EnvGroup], count: int, seeds: Sequence[int], seats: int = 1
    ) -> None:
        """`count` envs, and a worker for each of `seeds`, which are for their global generators."""
        edges = [count * index // len(seeds) for index in range(len(seeds) + 1)]
        self.numbers = [range(first, end) for first, end in pairwise(edges)]
        self.shares = [slice(own.start * seats, own.stop * seats) for own in self.numbers]
        self.make, self.count, self.seeds, self.seats = make, count * seats, seeds, seats
        self.may_skip = seats > 1
        command = python_command("rl_runner.envs.groups.worker", "serve")
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # Each leads a session, so that it can be ended with all that its envs have started.
        self.workers: list[Any] = [
            subprocess.Popen(command, start_new_session=True, **pipes) for _ in seeds
        ]
        self.process_ids = [worker.pid for worker in self.workers]

    def open(self) -> None:
        orders = (cloudpickle.dumps((self.make, own)) for own in self.numbers)
        self.ranges = self._exchange(list(zip(self.seeds, orders, strict=True)))[0]

    def reset(self, seeds: Sequence[int | None]) -> np.ndarray:
        return np.concatenate(self._exchange([("reset", (seeds[s],)) for s in self.shares]))

    def step(self, actions: np.ndarray) -> Step:
        return _joined(self._exchange([("step", (actions[share],)) for share in self.shares]))

    def move(self, envs: np.ndarray, actions: np.ndarray) -> tuple[Step | None, np.ndarray]:
        """As that of games."""
        requests = [("move", (envs[share], actions[share])) for share in self.shares]
        steps, waiting = zip(*self._exchange(requests), strict=True)
        made = [step for step in steps if step is not None]
        return _joined(made) if made else None, np.concatenate(waiting)

    def judge(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        return self._exchange([("judge", (name, achieved, desired))])[0]

    def set_attribute(self, name: str, value: Any) -> None:
        self._exchange([("set_attribute", (name, value))] * len(self.workers))

    def state_dict(self) -> dict[str, Any]:
        states = self._exchange([("state_dict", ())] * len(self.workers))
        return {key: [item for state in states for item in state[key]] for key in states[0]}

    def load_state_dict(self, state: dict[str, Any], rows: np.ndarray) -> list[Restored]:
        requests = []
        for n, (numbers, share) in enumerate(zip(self.numbers, self.shares, strict=True)):
            envs = state["envs"][numbers.start : numbers.stop]
            own = {"envs": envs, "globals": state["globals"][n : n + 1]}
            requests.append(("load_state_dict", (own, rows[share])))
        return [restored for some in self._exchange(requests) for restored in some]

    def close(self) -> None:
        for worker in self.workers:
            for pipe in (worker.stdin, worker.stdout):
                with suppress(OSError):
                    pipe.close()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for worker in self.workers:
            try:
                worker.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                kill_with_descendants(worker)

    def _exchange(self, requests: Sequence[Any]) -> list[Any]:
        """With as many of the workers as there are requests."""
        for worker, request in zip(self.workers, requests, strict=False):
            with suppress(BrokenPipeError):  # a dead worker is reported below
                pickle.dump(request, worker.stdin)
                worker.stdin.flush()
        results = []
        for number, worker in enumerate(self.workers[: len(requests)]):
            try:
                failure, value = pickle.load(worker.stdout)
            except (EOFError, pickle.UnpicklingError):
                raise RunError(f"env worker {number} died, with status {worker.wait()}") from None
            if isinstance(failure, str):
                raise RunError(f"an env in worker {number} raised:\n{failure}")
            if failure is not None:
                raise failure
            results.append(value)
        return results


def _joined(steps: Sequence[Step]) -> Step:
    each: Any = Step._make(zip(*steps, strict=True))
    arrays = each.next_observations, each.rewards, each.terminated, each.truncated
    after, rewards, terminated, truncated = map(np.concatenate, arrays)
    extras = None if steps[0].extras is None else np.concatenate(each.extras)
    if not any(each.any_ended):
        return Step(after, rewards, terminated, truncated, after, extras=extras)
    rows, ended, skipped = np.concatenate(each.observations), list(chain(*each.episodes)), None
    if any(own is not None for own in each.skipped):
        skipped = ~np.concatenate([step.columns()["valid"] for step in steps])
    return Step(after, rewards, terminated, truncated, rows, True, ended, skipped, extras)
