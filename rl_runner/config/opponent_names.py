"""`opponents`: what each is called in metrics."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from rl_runner.errors import InputError


def is_a_run(opponent: str) -> bool:
    return opponent != "random" and not re.fullmatch(r"[\w.]+:\w+", opponent)


def opponent_names(opponents: Iterable[str]) -> dict[str, str]:
    """Each as it was given, by its class, its folder, or its folder and checkpoint."""
    named: dict[str, str] = {}
    for given in opponents:
        parts = [part for part in PurePath(given).parts if part != "checkpoints"] or ["run"]
        name = parts[-1] if is_a_run(given) else given.rpartition(":")[2]
        if name.endswith(".pt"):
            name = "-".join(parts[-2:]).removesuffix(".pt")
        if (name := re.sub(r"[^\w-]", "_", name)) in named:
            raise InputError(f"opponents: {named[name]} and {given} would both be called {name}.")
        named[name] = given
    return named
