"""The errors that users are meant to read."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

NO_ROOM = "the disk is full, or a quota is used up"


class InputError(ValueError):
    """Input was refused. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run failed for a reason that the message explains in full."""


def lack_of_room(error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{NO_ROOM} ({error})"
    return None


def cause_of(error: BaseException) -> str:
    """In one phrase, for a failure that is recorded and not raised."""
    kind = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
    return lack_of_room(error) or f"{kind}{error}"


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
