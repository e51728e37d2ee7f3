"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input was refused. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run failed for a reason that the message explains in full."""


def did_you_mean(
    name: object, known: Iterable[str], prefix: str = "", only_if_near: bool = False
) -> str:
    """A sentence that names the nearest known name, or all of them if none is near."""
    known = sorted(known)
    text = str(name)
    initials = [item for item in known if text.startswith(_initials(item)) and len(text) <= 3]
    nearest = get_close_matches(text, known, n=1) or initials
    if nearest:
        return f"Did you mean {prefix}{nearest[0]}?"
    return "" if only_if_near else f"Choose from: {', '.join(known)}."


def _initials(name: str) -> str:
    """`lr` for learning_rate. A name of one word is not abbreviated."""
    return "".join(word[:1] for word in name.split("_")) if "_" in name else name
