"""A joblib backend whose workers are forks of the driver, so that torch is imported once."""

import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

import cloudpickle
from joblib import parallel

from rl_runner.system.machine import available_cores
from rl_runner.system.processes import signal_at_parents_death


class Forks(parallel.ParallelBackendBase):
    supports_retrieve_callback = True

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        count = 1 if n_jobs is None else n_jobs
        return max(available_cores() + 1 + count, 1) if count < 0 else count

    def configure(self, n_jobs: int = 1, **others: Any) -> int:
        count = self.effective_n_jobs(n_jobs)
        context = multiprocessing.get_context("fork")
        self.pool = ProcessPoolExecutor(count, context, signal_at_parents_death, (signal.SIGKILL,))
        return count

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[bytes]:
        future = self.pool.submit(_call, cloudpickle.dumps(func))
        future.add_done_callback(callback)
        return future

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result_callback(self, future: Future[bytes]) -> Any:
        return cloudpickle.loads(future.result())

    def terminate(self) -> None:
        for worker in multiprocessing.active_children():  # they ignore the pool's own SIGTERM
            worker.kill()
        self.pool.shutdown(cancel_futures=True)


def _call(pickled: bytes) -> bytes:
    return cloudpickle.dumps(cloudpickle.loads(pickled)())
