"""How a run speaks to a person. This one, the Python API's, speaks only to warn."""

import warnings


class Reporter:
    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def compiling(self, done: int, total: int) -> None:
        pass

    def progress(self, step: int, total: int, recent_return: float | None) -> None:
        """Called when training starts, then a few times a second."""
