"""Helper processes of this package."""

import sys


def python_command(module: str, function: str) -> list[str]:
    """A command that calls the function in a new Python, which finds the same modules as this.

    Not multiprocessing: its fork is unsafe once torch has run, and its spawn runs the user's
    script again.
    """
    paths = [str(path) for path in sys.path]
    start = f"import sys; sys.path[:] = {paths!r}; from {module} import {function}; {function}()"
    return [sys.executable, "-c", start]
