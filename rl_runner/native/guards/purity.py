"""Which compiled functions and objects are known to see nothing outside Python's objects.

Python code can reach a file, the clock or a simulator only through compiled code, which no guard
can look into. So a kernel may use what is listed here, and runs eagerly if it uses anything else.
"""

from functools import cache, partial
from types import BuiltinFunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

_PURE_PACKAGES = frozenset(
    {"torch", "numpy", "builtins", "sys", "types", "typing", "abc", "weakref", "warnings"}
    | {"math", "cmath", "decimal", "statistics", "operator", "itertools", "functools"}
    | {"collections", "bisect", "heapq", "array", "struct", "datetime", "thread", "opcode"}
    | {"string", "re", "sre", "codecs", "unicodedata", "json", "binascii", "zlib", "hashlib"}
)
# Their functions that do look outside, or at a generator that a trace does not follow.
_EXCEPTIONS = frozenset(
    {"open", "input", "now", "utcnow", "today", "start_new_thread", "start_joinable_thread"}
    | {"locked", "fromfile", "tofile", "from_file", "seed", "initial_seed", "manual_seed"}
)
_PURE_FUNCTIONS = frozenset(
    {"os.fspath", "os._path_normpath", "os._path_splitroot_ex", "io.text_encoding"}
    # For torch's and NumPy's own options. A user's variable is an opaque object.
    | {"contextvars.copy_context"}
    | {f"contextvars.ContextVar.{name}" for name in ("get", "set", "reset")}
)
_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_COMPILED_METHODS = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)

CALLING_UNSEEN = frozenset({"map", "filter", "starmap", "partial", "iter", "defaultdict"})
"""Compiled functions that call another, without a sign to a profiler."""


def impure_function(function: Any) -> str | None:
    """Its name, if it is a compiled function that is not known to be pure."""
    if not isinstance(function, BuiltinFunctionType):
        return None
    owner, name = function.__self__, function.__name__
    if function.__module__:
        home = function.__module__
    elif isinstance(owner, ModuleType):
        home = owner.__name__
    elif owner is None:  # a static method, as of `str`
        home = "builtins"
    else:
        kinds = [*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__]
        definer = next((kind for kind in kinds if name in vars(kind)), kinds[0])
        home = _package_of(definer)
    if _is_pure(home) and name not in _EXCEPTIONS:
        return None
    full_name = f"{_public(home)}.{function.__qualname__}".removeprefix("builtins.")
    return None if full_name in _PURE_FUNCTIONS else full_name


def is_opaque(value: Any) -> bool:
    """Whether calling it, indexing it or reading its attributes may run unknown compiled code."""
    if isinstance(value, partial):
        return bool(impure_function(value.func))
    if isinstance(value, type):
        return _is_compiled_and_unknown(value)
    # A Cython function says where it is from, and its type does not.
    is_known = "cython_function" in type(value).__name__ and _is_pure(value.__module__)
    kind: type = type(value)
    return not is_known and _is_compiled_and_unknown(kind)


@cache
def _is_compiled_and_unknown(kind: type) -> bool:
    if kind.__module__ != "builtins" and _is_pure(kind.__module__):
        return False  # whatever binds it to Python
    return any(not _is_pure(_package_of(base)) and _is_compiled(base) for base in kind.__mro__)


def _is_compiled(kind: type) -> bool:
    """Whether it has compiled methods of its own. A class in Python can only borrow them."""
    methods = (item for item in vars(kind).values() if isinstance(item, _COMPILED_METHODS))
    return any(kind is getattr(m, "__objclass__", getattr(m, "__self__", None)) for m in methods)


def _package_of(kind: type) -> str:
    """An extension's class that names no module passes for a builtin, but is made at run time."""
    is_nameless = kind.__module__ == "builtins" and kind.__flags__ & _MADE_AT_RUN_TIME
    return "extension" if is_nameless else kind.__module__


def _is_pure(module: Any) -> bool:
    return isinstance(module, str) and module.lstrip("_").partition(".")[0] in _PURE_PACKAGES


def _public(module: str) -> str:
    return "os" if module in ("posix", "nt") else module.lstrip("_")
