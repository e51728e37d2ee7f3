"""A copy of each of the user's files in the run's folder."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path


def keep_copies(files: Mapping[str, Path], run: Path) -> dict[str, str]:
    """Into code/, or if that holds another version, into code-2/ and so on. Gives checksums."""
    contents = {}
    for place, file in files.items():
        with suppress(OSError):  # it was deleted after its import
            contents[place] = file.read_bytes()
    for number in count(1):
        folder = run / ("code" if number == 1 else f"code-{number}")
        if all(
            not (folder / p).exists() or (folder / p).read_bytes() == text
            for p, text in contents.items()
        ):
            break
    for place, text in contents.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        if not (folder / place).exists():
            (folder / place).write_bytes(text)
    return {place: hashlib.sha256(text).hexdigest() for place, text in contents.items()}
