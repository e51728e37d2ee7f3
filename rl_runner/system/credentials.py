"""Passwords, tokens and keys: how one is told from other text, and kept out of what is written."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

HIDDEN = "<secret>"
_SHORTEST_IN_TEXT = 6  # a shorter one would be found inside ordinary words

_ALWAYS = re.compile(
    r"(.*_)?(passw(or)?d|passphrase|credential|authorization|client_secret"
    r"|(api|access|private|secret|licen[cs]e|auth|subscription)_?key"
    r"|(api|access|auth|bearer|refresh)_?token)s?(_\d+)?"
)
# These are also words of games and language models, so the value has to look the part.
_OFTEN = re.compile(
    r"(?!(.*_)?([be]os|pad|unk|sep|mask|start|end|stop|special|forward|backward|first|second)_)"
    r"(.*_)?(token|secret|auth|pass|pwd?|webhook(_url)?|dsn)s?(_\d+)?"
)
_LIKE_A_PASSWORD = re.compile(r"(?![<\[/])(?=.*[\d-]|.{12})\S{6,}")
_IN_A_VARIABLES_NAME = {"key", "apikey", "token", "secret", "password", "passwd", "pass", "auth"}
_RANDOM = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16,}")
_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
_KNOWN_FORMS = re.compile(
    r"(?<![\w-])([sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza|eyJ"
    r"|(sk-|hf_)(?=[\w-]*[A-Za-z\d]{16}))(?=[\w.-]*[\dA-Z])[\w.-]{16,}"
    r"|://[^\s/:@{}]*:[^\s/@{}]+@"
    r"|(?i:([?&;](\w*token|api_?key|key|secret|sig)|([?&;]|\w )(passw(or)?d|pwd))=[^\s&{}]{6,})"
    r"|\bBearer (?![a-z]+\b)[\w.~+/=-]{8,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
)

_met: dict[str, str] = {}
"""The secrets that this process has met, latest last, each with where it was given."""


def is_secret(name: str, value: object) -> bool:
    """Whether `value` is one, or holds one. `name` is that of its setting or variable."""
    if type(value) not in (str, int) or value in ("", HIDDEN):
        return False
    name = _in_snake_case(name)
    if _ALWAYS.fullmatch(name):
        return type(value) is str or len(str(value)) > 3
    if not isinstance(value, str):
        return False
    return bool(
        (_OFTEN.fullmatch(name) and _LIKE_A_PASSWORD.fullmatch(value))
        or (name.rpartition("_")[2] == "key" and (_RANDOM.search(value) or _UUID.match(value)))
        or _KNOWN_FORMS.search(value)
        or (len(value) >= _SHORTEST_IN_TEXT and _met.get(value))
    )


def holds_a_secret_of_this_process(text: str) -> bool:
    """One that it has met, or that one of its environment variables holds."""
    return len(text) >= _SHORTEST_IN_TEXT and any(
        len(secret) >= _SHORTEST_IN_TEXT and secret in text
        for secret in (*_met, *_in_the_environment(text))
    )


def _in_the_environment(text: str) -> Iterator[str]:
    for name, value in os.environ.items():
        if value in text and not value.startswith("/"):
            is_named_so = _IN_A_VARIABLES_NAME & {*_in_snake_case(name).split("_")}
            looks_so = value == text or _LIKE_A_PASSWORD.fullmatch(value)
            if (is_named_so and looks_so) or is_secret(name, value) or _RANDOM.search(value):
                yield value


def _held_by_variables() -> dict[str, str]:
    """The user's code may read these itself, so that no setting shows them."""
    return {
        value: f"${name}"
        for name, value in os.environ.items()
        if _is_a_secret_variable(name, value)
    }


@cache  # it is asked for each line that a job prints
def _is_a_secret_variable(name: str, value: str) -> bool:
    is_called_a_key = name.upper().endswith("_KEY") and re.search(r"\d", value)
    return bool(_LIKE_A_PASSWORD.fullmatch(value) and (is_called_a_key or is_secret(name, value)))


@lru_cache(maxsize=4096)
def _in_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z\d]+", "_", name).strip("_").lower()


def remember(secret: object, setting: str = "", place_in_code: str = "") -> None:
    """From now on it is hidden wherever it turns up."""
    earlier = _met.pop(str(secret), "")
    _met[str(secret)] = setting or earlier or place_in_code


def without_secrets(text: str) -> str:
    for secret in sorted({*_met, *_held_by_variables()}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_IN_TEXT:
            text = text.replace(secret, HIDDEN)
        else:
            text = re.sub(rf"""(?<=[='"]){re.escape(secret)}(?![\w.-])""", HIDDEN, text)
    return text


def command_without_secrets(words: Sequence[str]) -> list[str]:
    """Also those that it gives as `NAME=VALUE` or `--NAME VALUE`, and no config holds."""
    for before, word in zip(["", *words], words, strict=False):
        name, _, value = word.rpartition("=")
        name = name or before * before.startswith("--")
        if "${" not in value and value not in ("null", "true", "false") and is_secret(name, value):
            remember(value)
    return [without_secrets(word) for word in words]


def with_settings_named(state: Any) -> Any:
    """Saved state that has the name of a setting or a variable wherever it had its secret."""
    return _replacing(state, [(secret, mark) for mark, secret in _marks()])


def with_settings_filled(state: Any) -> Any:
    """Undoes `with_settings_named`, with the secrets that those settings hold now."""
    return _replacing(state, list(dict(_marks()).items()))


def _marks() -> list[tuple[str, str]]:
    return [
        (f"<secret {setting}>", secret)
        for secret, setting in (*_met.items(), *_held_by_variables().items())
        if setting and len(secret) >= _SHORTEST_IN_TEXT
    ]


def _replacing(state: Any, pairs: list[tuple[str, str]]) -> Any:
    def replaced(text: str) -> str:
        for old, new in pairs:
            text = text.replace(old, new)
        return text

    return _with_texts(state, replaced) if pairs else state


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is dict:
        return {key: _with_texts(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_texts(item, change) for item in value)
    return change(value) if type(value) is str else value
