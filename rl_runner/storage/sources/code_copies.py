"""A copy of each of the user's files in the run's folder, without the secrets that it holds."""

import ast
import hashlib
import io
import re
import tokenize
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.util import decode_source
from itertools import accumulate, count
from pathlib import Path
from typing import Any

from rl_runner.system.credentials import HIDDEN, is_secret, remember, without_secrets

_GIVING = re.compile(r"""\b(\w+) *= *b?["']([^"'\s{}]+)["']""")


def keep_copies(files: Mapping[str, Path], run: Path) -> dict[str, str]:
    """Into code/, or if that holds another version, into code-2/ and so on. Gives checksums."""
    contents = {}
    for place, file in files.items():
        with suppress(OSError):  # it was deleted after its import
            contents[place] = file.read_bytes()
    copies = {place: source_without_secrets(text, place) for place, text in contents.items()}
    for number in count(1):
        folder = run / ("code" if number == 1 else f"code-{number}")
        if all(
            not (folder / p).exists() or (folder / p).read_bytes() == text
            for p, text in copies.items()
        ):
            break
    for place, text in copies.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        if not (folder / place).exists():
            (folder / place).write_bytes(text)
    return {place: hashlib.sha256(text).hexdigest() for place, text in contents.items()}


def source_without_secrets(source: bytes, place: str = "") -> bytes:
    """A file that holds none comes back byte for byte."""
    try:
        text = decode_source(source)
        named = _named_texts(text)
    except (SyntaxError, ValueError):  # it was edited after its import, so it is not what ran
        return b"# This file had a syntax error, so it could not be searched for secrets.\n"
    hidden, numbers = text, dict[str, int]()
    for name, node in named:
        value = str(node.value)
        if is_secret(name, value):
            number = numbers.setdefault(value, len(numbers) + 1)
            remember(value, place_in_code=f"{number} of {place}")
            if value not in text:  # it has escapes, or parts
                hidden = hidden.replace(ast.get_source_segment(text, node) or value, repr(HIDDEN))
    words = dict.fromkeys(("", word) for word in re.findall(r"[^\s'\"]{6,}", hidden))
    for name, value in (*words, *_GIVING.findall(hidden)):  # in comments too
        if is_secret(name, value):
            remember(value)
    if without_secrets(hidden) != hidden:
        hidden = _with_texts_hidden(hidden)
    return source if hidden == text else hidden.encode()


def _with_texts_hidden(code: str) -> str:
    """Names stay, since a password such as `postgres` may also be one."""
    lines = [0, *accumulate(map(len, io.StringIO(code)))]
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(code).readline))):
        if token.type != tokenize.NAME and without_secrets(token.string) != token.string:
            start, end = (lines[row - 1] + column for row, column in (token.start, token.end))
            code = code[:start] + without_secrets(code[start:end]) + code[end:]
    return code


@lru_cache(maxsize=64)
def _named_texts(code: str) -> list[tuple[str, ast.Constant]]:
    """Each text with the variable, argument or key that it is given to, and with no name."""
    return [
        (_name_of(target), part)
        for node in ast.walk(ast.parse(code))
        for target, value in _givings(node)
        for part in _alternatives(value)
        if isinstance(part, ast.Constant) and isinstance(part.value, str)
    ]


def _givings(node: ast.AST) -> Iterator[tuple[Any, Any]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign(targets=targets, value=value):
            yield from ((target, value) for target in targets)
        case ast.AnnAssign(target=target, value=value):
            yield target, value
        case ast.keyword(value=value):
            yield node, value
        case ast.Dict(keys=keys, values=values):
            yield from zip(keys, values, strict=True)
        case ast.arguments():
            yield from zip(node.args[::-1], node.defaults[::-1], strict=False)
            yield from zip(node.kwonlyargs, node.kw_defaults, strict=True)
        case ast.Call(func=ast.Attribute(attr="get" | "getenv" | "setdefault"), args=[key, value]):
            yield key, value
        case ast.Call(func=ast.Attribute(attr="add_argument"), args=[*_, flag], keywords=named):
            yield from ((flag, each.value) for each in named if each.arg == "default")
        case ast.Constant():
            yield None, node


def _alternatives(value: Any) -> list[Any]:
    """As in `token = given or "..."`, and `tokens = ["...", "..."]`."""
    return getattr(value, "elts", value.values if isinstance(value, ast.BoolOp) else [value])


def _name_of(target: Any) -> str:
    target = getattr(target, "slice", target)
    found = (getattr(target, field, None) for field in ("id", "attr", "arg", "value"))
    return next((name for name in found if isinstance(name, str)), "")
