"""The names that a function's code could look up, and whose code it is."""

import dis
import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from types import CodeType, FrameType

from rl_runner.core.torch_internals import MODULE_BOOKKEEPING
from rl_runner.native.trace.tracing import is_library

# Of Python's own modules, those whose objects hold values for their users.
_HOLDERS = ("collections", "_collections_abc", "configparser", "os", "threading", "queue")
_BY_TEXT = frozenset({"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter"})
_OF_GLOBALS = frozenset({"globals", "eval"})
_LITERAL_CALL = re.compile(
    r"by_text (?:PUSH_NULL )?LOAD_(?:FAST|FAST_BORROW|GLOBAL|DEREF) (?:LOAD_ATTR )*"
    r"=(\w+) (?:=\w* )?(?:PRE)?CALL"
)


@dataclass(frozen=True, eq=False)
class Reader:
    """A function's code."""

    names: frozenset[str] = frozenset()
    is_users: bool = False
    takes_any_attribute: bool = False
    takes_any_global: bool = False

    @cache  # noqa: B019 (readers live for good)
    def given(self, texts: frozenset[str]) -> "Reader":
        """With these among its arguments, as in getattr(module, name)."""
        if self.names.isdisjoint(_BY_TEXT) or texts <= self.names:
            return self
        return replace(self, names=self.names | texts)

    @cache  # noqa: B019
    def without_bookkeeping(self) -> "Reader":
        return self if self.is_users else Reader(self.names - MODULE_BOOKKEEPING)


def reader_of(frame: FrameType) -> Reader | None:
    """None for code that reads nothing of a user's: ours that traces, and most of Python's."""
    module = frame.f_globals.get("__name__", "")
    return None if _reads_nothing(module) else _reader_for(frame.f_code, module)


@cache
def _reads_nothing(module: str) -> bool:
    package = module.partition(".")[0]
    is_pythons = package in sys.stdlib_module_names and package not in _HOLDERS
    return is_pythons or module.startswith("rl_runner.native")


@cache
def _reader_for(code: CodeType, module: str) -> Reader:
    names = frozenset(code.co_names)
    texts = {item for item in code.co_consts if isinstance(item, str) and item.isidentifier()}
    if is_library(module):
        return Reader(names if names.isdisjoint(_BY_TEXT) else names | texts)
    steps = " ".join(map(_word_for, dis.get_instructions(code)))
    is_computed = "by_text" in _LITERAL_CALL.sub("", steps)
    takes_any = is_computed or not names.isdisjoint(
        {"vars", "__dict__", "attrgetter", *_OF_GLOBALS}
    )
    literals = texts if takes_any or "setattr" in names else _LITERAL_CALL.findall(steps)
    return Reader(
        names | {*literals, code.co_name}, True, takes_any, not names.isdisjoint(_OF_GLOBALS)
    )


def _word_for(step: dis.Instruction) -> str:
    is_name = isinstance(step.argval, str) and step.argval.isidentifier()
    if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return f"={step.argval}" if is_name else "="
    return "by_text" if is_name and step.argval in ("getattr", "hasattr") else step.opname
