"""`{copy}` in an argument of an env or a wrapper, for a file that each copy has to itself."""

import re
import secrets
from datetime import datetime
from pathlib import PurePath
from typing import Any

_NAME = re.compile(r"(training|evaluation|check)-\d+-\d{8}-\d{6}-[0-9a-f]{6}")


def copy_name(role: str, number: int) -> str:
    """New each time, so that no later evaluation, resume or job writes over the file."""
    return f"{role}-{number}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def has_copy_name(value: Any) -> bool:
    return isinstance(value, str | PurePath) and _NAME.search(str(value)) is not None


def with_name(value: Any, name: str) -> Any:
    if type(value) is str:
        return value.replace("{copy}", name)
    if type(value) is dict:
        return {key: with_name(item, name) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(with_name(item, name) for item in value)
    return value
