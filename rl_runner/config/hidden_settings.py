"""Settings that hold a secret. A run stores a mark in their place, and asks for them again."""

import io
import json
import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rl_runner.config.keys import flatten
from rl_runner.errors import InputError
from rl_runner.system.credentials import (
    HIDDEN,
    holds_a_secret_of_this_process,
    is_secret,
    remember,
)

GIVEN = "RL_RUNNER_GIVEN"
"""The environment variable in which a command hands its secrets to its jobs, past every file."""
_SECTIONS = ("algo", "env", "scenarios", "callbacks")
_NAMES_OF_CODE = ("id", "name", "class")

Place = tuple[str, ...]


def secrets_in(keys: Mapping[str, Any]) -> dict[Place, Any]:
    found = {at: value for at, value in values_by_place(keys).items() if _is_secret(at, value)}
    for place, value in found.items():
        remember(value, ".".join(place))
    return found


def _is_secret(place: Place, value: Any) -> bool:
    names = [name for name in place if not name.isdigit()]
    if value == HIDDEN or (names[-1] in _NAMES_OF_CODE and "kwargs" not in names[-2:]):
        return False
    is_text = isinstance(value, str)
    return (
        is_secret(names[-1], value)
        or (is_text and "credentials" in names)
        or (is_text and holds_a_secret_of_this_process(value))
    )


def with_secrets_hidden(keys: Mapping[str, Any]) -> dict[str, Any]:
    return _with_values(keys, dict.fromkeys(secrets_in(keys), HIDDEN))


def apart_from_secrets(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The others, with dotted keys. A secret that is given again is no change and no scenario."""
    secrets = {".".join(place) for place in secrets_in(keys)}
    shown = flatten(with_secrets_hidden(keys))
    return {key: value for key, value in shown.items() if key not in secrets}


def with_secrets_of(given: Mapping[Place, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """`keys`, with what is `given` in the places that they hide."""
    found = {
        place: given[place] for place in _hidden_in(keys) if given.get(place, HIDDEN) != HIDDEN
    }
    for place, value in found.items():
        remember(value, ".".join(place))
    return _with_values(keys, found)


def require_secrets(keys: Mapping[str, Any]) -> None:
    secrets_in(keys)  # so that they are known before an env can name one in an error
    if names := [".".join(place) for place in _hidden_in(keys)]:
        words = " ".join(f"'{name}=${{oc.env:NAME}}'" for name in names)
        raise InputError(
            f"A run's files keep no secret, so give {', '.join(names)} again. Add {words} to the "
            "command, where NAME is the environment variable that holds it."
        )


def values_by_place(keys: Mapping[str, Any]) -> dict[Place, Any]:
    """The texts and whole numbers in the sections that may hold a secret."""
    found: dict[Place, Any] = {}
    _mapped(keys, (), found.__setitem__)
    return {at: v for at, v in found.items() if at[0] in _SECTIONS and type(v) in (str, int)}


@contextmanager
def in_one_command(given: Sequence[tuple[Place, Any]] = ()) -> Iterator[None]:
    """Only a command hands secrets on by itself. A Python program may open anybody's run."""
    os.environ[GIVEN] = json.dumps(given)
    try:
        yield
    finally:
        os.environ.pop(GIVEN, None)


def hand_on(values: Mapping[Place, Any]) -> None:
    if GIVEN in os.environ and (
        new := [pair for pair in values.items() if pair not in handed_on()]
    ):
        os.environ[GIVEN] = json.dumps([*handed_on(), *new])


def handed_on() -> list[tuple[Place, Any]]:
    return [(tuple(place), value) for place, value in json.loads(os.environ.get(GIVEN, "[]"))]


def pickled_without_secrets(work: object) -> bytes:
    """Each value that was handed on is written as its number among them."""
    numbers = {value: number for number, (_, value) in enumerate(handed_on())}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return numbers.get(value) if type(value) in (str, int) else None

    Pickler(file := io.BytesIO()).dump(work)
    return file.getvalue()


def unpickled_with_secrets(data: bytes) -> Any:
    given = handed_on()

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            if number >= len(given):
                raise InputError(f"The launcher must pass the variable {GIVEN} on to its jobs.")
            return given[number][1]

    return Unpickler(io.BytesIO(data)).load()


def _hidden_in(keys: Mapping[str, Any]) -> list[Place]:
    return [place for place, value in values_by_place(keys).items() if value == HIDDEN]


def _with_values(keys: Mapping[str, Any], values: Mapping[Place, Any]) -> dict[str, Any]:
    return _mapped(keys, (), values.get) if values else dict(keys)


def _mapped(value: Any, place: Place, change: Callable[[Place, Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(item, (*place, str(key)), change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(item, (*place, str(n)), change) for n, item in enumerate(value))
    return change(place, value)
