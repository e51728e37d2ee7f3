"""What a function does and which names it uses, from its bytecode: a notebook keeps no source."""

import dis
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from types import CodeType
from typing import Any

# A method's call compiles in another way where the import of its module is in the same cell.
_FILLERS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")


def parameters(code: CodeType | None) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


@cache
def essence(code: CodeType) -> list[Any]:
    """Its instructions, without its lines, its docstring and what depends on its neighbours."""
    ops = [op for op in dis.get_instructions(code) if op.opname not in _FILLERS]
    offsets = [op.offset for op in ops]
    found: list[Any] = [parameters(code)]
    for op in ops:
        value = code.co_consts[op.arg or 0] if op.opcode in dis.hasconst else op.argval
        if isinstance(value, CodeType):
            value = essence(value)
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        elif op.opcode in dis.hasjrel or op.opcode in dis.hasjabs:
            value = bisect_left(offsets, value)
        if op.opname == "STORE_NAME" and value == "__firstlineno__":
            found.pop()
        found.append((op.opname.replace("_METHOD", "_ATTR").replace("_BORROW", ""), value))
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
