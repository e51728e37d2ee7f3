"""Where a run's time goes. It is no metric, and no part of a checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from rl_runner.training.collector import Collector


class Stopwatch:
    """Of one sitting. Another thread may ask for the shares, also in the middle of a part."""

    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self.start()

    def start(self) -> None:
        self._started, self._earlier_in_envs = perf_counter(), self.collector.seconds_in_envs
        self._seconds = {"learning": 0.0, "evaluation": 0.0}
        self._open: tuple[str, float] | None = None

    def begin(self, part: str) -> None:
        """With `end`, for the loop, which a `with` would slow."""
        self._open = part, perf_counter()

    def end(self) -> None:
        if (opened := self._open) is not None:
            self._open = None
            self._seconds[opened[0]] += perf_counter() - opened[1]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.begin("evaluation")
        try:
            yield
        finally:
            self.end()

    def shares(self) -> dict[str, float]:
        """A tensor env has none, since it steps in one piece of code with the policy."""
        seconds, opened, now = dict(self._seconds), self._open, perf_counter()
        if opened is not None:
            seconds[opened[0]] += now - opened[1]
        if self.collector.envs.tensor_env is None:
            seconds["env"] = self.collector.seconds_in_envs - self._earlier_in_envs
        whole = max(now - self._started, 1e-9)
        return {part: round(own / whole, 4) for part, own in seconds.items()}
