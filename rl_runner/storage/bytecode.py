"""What a function does and which names it uses, from its bytecode: a notebook keeps no source."""

import dis
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from types import CodeType
from typing import Any


def parameters(code: CodeType | None) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


@cache
def essence(code: CodeType) -> list[Any]:
    """Its instructions, without their lines and its docstring."""
    found: list[Any] = [parameters(code)]
    for op in dis.get_instructions(code):
        value = op.argval
        if isinstance(value, CodeType):
            value = essence(value)
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        if op.opname not in ("NOP", "EXTENDED_ARG"):
            found.append((op.opname, value))
    return found


@cache
def names_used(code: CodeType) -> list[list[Any]]:
    """Each is its kind, a name, and the attributes and (keys,) that are taken from it in turn."""
    found: list[list[Any]] = []
    for inner in with_inner(code):
        chain: list[Any] = []
        package = ""
        ops = [op for op in dis.get_instructions(inner) if op.opname != "EXTENDED_ARG"]
        for op, after in pairwise(ops):
            is_key = after.opname == "BINARY_SUBSCR" or after.argrepr == "[]"
            if op.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
                found.append(chain := ["closure" if "DEREF" in op.opname else "global", op.argval])
            elif op.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                chain.append(op.argval)
            elif op.opname == "LOAD_CONST" and is_key and isinstance(op.argval, str):
                chain.append((op.argval,))
            elif op.opname == "IMPORT_NAME":
                found.append(["import", package := op.argval])
            elif op.opname == "IMPORT_FROM":
                found.append(["import", f"{package}.{op.argval}"])
            else:
                chain = []
    return found
