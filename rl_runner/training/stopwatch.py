"""Where a run's time goes. None of it is a metric, or in a checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class Stopwatch:
    """Of one sitting. The loop adds to `learning` itself, since a `with` would slow it."""

    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self.started, self.learning, self.evaluation = perf_counter(), 0.0, 0.0

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        started = perf_counter()
        try:
            yield
        finally:
            self.evaluation += perf_counter() - started

    def shares(self, seconds_in_envs: float | None) -> dict[str, float]:
        """The envs' time is None where they step in one piece of code with the policy."""
        whole = max(perf_counter() - self.started, 1e-9)
        parts = {"env": seconds_in_envs, "learning": self.learning, "evaluation": self.evaluation}
        return {name: round(part / whole, 4) for name, part in parts.items() if part is not None}
