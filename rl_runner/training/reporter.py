"""How a run speaks to a person. This one, the Python API's, speaks only to warn."""

import warnings
from pathlib import Path


class Reporter:
    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def resumable(self, run_dir: Path) -> None:
        """The run was interrupted."""

    def failed(self, text: str) -> None:
        """The run is about to pass on an exception that is not its own, such as an env's."""

    def compiling(self, done: int, total: int) -> None:
        pass

    def progress(self, step: int, total: int, recent_return: float | None) -> None:
        """Called when training starts, then a few times a second."""
