"""What a function or a module does and uses, from its bytecode: a notebook keeps no source."""

import dis
import inspect
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from types import CodeType
from typing import Any

# A method's call compiles in another way where the import of its module is in the same cell.
_FILLERS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_WRITTEN_OUT = ("LOAD_CONST", "LOAD_SMALL_INT", "BUILD_LIST", "BUILD_MAP", "SET_UPDATE")
_READERS_OF_VARIABLES = {"environ", "getenv"}


def parameters(code: CodeType | None) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [op for op in dis.get_instructions(code) if op.opname not in _FILLERS]


@cache
def essence(code: CodeType) -> list[Any]:
    """Its instructions, without its lines, its docstring and what depends on its neighbours."""
    ops = _instructions(code)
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


class Uses:
    """Of some code and all the code inside it."""

    def __init__(self, code: CodeType) -> None:
        self.chains: list[list[Any]] = []
        """Each is its kind, a name, and the attributes and (keys,) that are taken from it."""
        self.imports: set[str] = set()
        """With leading dots where they are relative. Some name a module's member."""
        self.functions: set[str] = set()
        self.texts: set[str] = set()
        self.texts_at_import: set[str] = set()
        self.variables: set[str] = set()
        """The environment variables that it reads."""
        self.constants: set[str] = set()
        """Names that a module or a class gives a value that is written out."""
        self.state: set[str] = set()
        """Names that start empty, or that functions assign."""
        self._read(code)

    def _read(self, code: CodeType) -> None:
        self.functions.add(code.co_name)
        texts = self._texts_among(code.co_consts)
        self.texts |= texts
        if not code.co_flags & inspect.CO_OPTIMIZED:  # it is no function
            self.texts_at_import |= texts
        elif _READERS_OF_VARIABLES & {*code.co_names}:  # the name may reach it by a detour
            self.variables.update(filter(str.isupper, texts))
        ops, chain, package = _instructions(code), list[Any](), ""
        for at, op in enumerate(ops[:-1]):
            name, after = op.argval, ops[at + 1]
            is_text = op.opname == "LOAD_CONST" and isinstance(name, str)
            if is_text and _READERS_OF_VARIABLES & {*chain[-2:]}:
                self.variables.add(name)
            if op.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
                self.chains.append(chain := ["closure" if "DEREF" in op.opname else "global", name])
            elif op.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                chain.append(name)
            elif is_text and (after.opname == "BINARY_SUBSCR" or after.argrepr == "[]"):
                chain.append((name,))
            else:
                chain = []
            if op.opname == "IMPORT_NAME":
                self.imports.add(package := "." * ops[at - 2].argval + name)
            elif op.opname == "IMPORT_FROM":
                self.imports.add(package + "." * (not package.endswith(".")) + name)
            elif op.opname in ("STORE_GLOBAL", "STORE_ATTR"):
                self.state.add(name)
            elif after.opname == "STORE_NAME" and op.opname in _WRITTEN_OUT:
                is_empty = name is None or (op.opname.startswith("BUILD") and not name)
                (self.state if is_empty else self.constants).add(after.argval)

    def _texts_among(self, constants: Iterable[Any]) -> set[str]:
        texts = set()
        for constant in constants:
            if isinstance(constant, CodeType):
                self._read(constant)
            elif isinstance(constant, tuple | frozenset):
                texts |= self._texts_among(constant)
            elif isinstance(constant, str):
                texts.add(constant)
        return texts


uses_of = cache(Uses)
