"""The training envs together: in this process, or spread over worker processes."""

import pickle
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import cloudpickle
import numpy as np

from rl_runner.envs.factory import Recipe
from rl_runner.envs.tracking import TrackedEnv
from rl_runner.errors import RunError
from rl_runner.system.generators import generator_state, global_generators, set_generator_state
from rl_runner.system.processes import kill_with_descendants, python_command

_SECONDS_TO_CLOSE = 5


class LocalEnvs:
    process_ids: Sequence[int] = ()

    def __init__(self, recipe: Recipe, count: int, info_names: Sequence[str]) -> None:
        self.recipe, self.count, self.info_names = recipe, count, info_names
        self._opened = ExitStack()

    def open(self) -> None:
        made = [self._opened.enter_context(self.recipe.make()) for _ in range(self.count)]
        self.envs = [TrackedEnv(env, self.info_names) for env in made]
        self._first_globals = _global_states()

    def close(self) -> None:
        self._opened.close()

    def step(self, actions: np.ndarray) -> list[Any]:
        return [env.step(actions[index]) for index, env in enumerate(self.envs)]

    def call(self, method: str, arguments: Sequence[tuple[Any, ...] | None]) -> list[Any]:
        """Call a method of each TrackedEnv with its own arguments. None skips that env."""
        pairs = zip(self.envs, arguments, strict=True)
        return [None if given is None else getattr(env, method)(*given) for env, given in pairs]

    def drawn_globals(self) -> list[dict[str, Any]]:
        """For each process: the global generators that have been drawn from, which envs may do."""
        return [{n: s for n, s in _global_states().items() if s != self._first_globals.get(n)}]

    def set_globals(self, states: Sequence[dict[str, Any]]) -> list[Any]:
        for name, generator in global_generators().items():
            if name in states[0]:
                set_generator_state(generator, states[0][name])
        return []


def _global_states() -> dict[str, Any]:
    return {name: generator_state(generator) for name, generator in global_generators().items()}


class WorkerEnvs:
    """LocalEnvs' methods, with each worker holding a run of the envs. One worker for each seed."""

    def __init__(
        self, recipe: Recipe, count: int, info_names: Sequence[str], seeds: Sequence[int]
    ) -> None:
        edges = [count * index // len(seeds) for index in range(len(seeds) + 1)]
        self.shares = [slice(edges[index], edges[index + 1]) for index in range(len(seeds))]
        self.recipe, self.info_names, self.seeds = recipe, info_names, seeds
        command = python_command("rl_runner.envs.worker", "serve")
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # Each leads a session, so that it can be ended with all that its envs have started.
        self.workers: list[Any] = [
            subprocess.Popen(command, start_new_session=True, **pipes) for _ in seeds
        ]
        self.process_ids = [worker.pid for worker in self.workers]

    def open(self) -> None:
        for worker, share, seed in zip(self.workers, self.shares, self.seeds, strict=True):
            order = cloudpickle.dumps((self.recipe, share.stop - share.start, self.info_names))
            self._send(worker, (seed, order))
        self._gather()

    def step(self, actions: np.ndarray) -> list[Any]:
        for worker, share in zip(self.workers, self.shares, strict=True):
            self._send(worker, ("step", (actions[share],)))
        return self._gather()

    def call(self, method: str, arguments: Sequence[tuple[Any, ...] | None]) -> list[Any]:
        for worker, share in zip(self.workers, self.shares, strict=True):
            self._send(worker, ("call", (method, arguments[share])))
        return self._gather()

    def drawn_globals(self) -> list[dict[str, Any]]:
        for worker in self.workers:
            self._send(worker, ("drawn_globals", ()))
        return self._gather()

    def set_globals(self, states: Sequence[dict[str, Any]]) -> list[Any]:
        for worker, state in zip(self.workers, states, strict=False):
            self._send(worker, ("set_globals", ([state],)))
        return self._gather(self.workers[: len(states)])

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

    def _send(self, worker: Any, message: Any) -> None:
        with suppress(BrokenPipeError):  # _gather reports a dead worker
            pickle.dump(message, worker.stdin)
            worker.stdin.flush()

    def _gather(self, asked: Sequence[Any] | None = None) -> list[Any]:
        results = []
        for number, worker in enumerate(self.workers if asked is None else asked):
            try:
                failure, values = pickle.load(worker.stdout)
            except (EOFError, pickle.UnpicklingError):
                raise RunError(f"env worker {number} died, with status {worker.wait()}") from None
            if failure is not None:
                raise RunError(f"an env in worker {number} raised:\n{failure}")
            results += values
        return results
