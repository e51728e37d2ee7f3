"""Statements are written in a little C++. This gives their text in C99, with 32-bit numbers."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import torch

from rl_runner.native.lower.statements import C_TYPES
from rl_runner.native.trace.nesting import UntraceableError

# A processor without doubles also converts a float to a long long by way of one.
_NARROWED = {"double": "float", "long long": "int", "long": "int", "bool": "policy_bool"}
_IN_MATH_H = {
    "error_function": "erff",
    "exp_minus_one": "expm1f",
    "exponential": "expf",
    "hyperbolic_tangent": "tanhf",
    "log_one_plus": "log1pf",
    "logarithm": "logf",
    "root": "sqrtf",
    "rounded_down": "floorf",
}
# Where that of scalars.hpp does not serve.
_OWN_FUNCTIONS = {
    "checked": (
        "long",
        "(long index, long size) { return index >= 0 && index < size ? index : 0; }",
    ),
    "inverted": ("T", "(T x) { return T(2) == 1 ? x == 0 : -1 - x; }"),
}
_DEFINITION = re.compile(
    r"^(?:template <class T> )?(?:INLINE|constexpr) (T|float|long) (\w+)(\(.*?\) \{.*?\})$",
    re.MULTILINE | re.DOTALL,
)
_ELEMENT = r"\b[pv]\d+\b(?:\[[^][]*\])?"
_INDENT = "    "


def c_type(dtype: torch.dtype) -> str:
    return _NARROWED.get(C_TYPES[dtype], C_TYPES[dtype])


def literal(number: float, kind: str) -> str:
    if kind != "float":
        whole = int(bool(number) if kind == "policy_bool" else number)
        if not -(2**31) <= whole < 2**31:
            raise UntraceableError(f"it uses the whole number {whole}, which 32 bits do not hold")
        return str(whole)
    with np.errstate(over="ignore"):
        text = str(np.float32(number))  # the fewest digits that give this very float
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(text, f"{text}f")


class Dialect:
    def __init__(self) -> None:
        self.functions: dict[str, str] = {}
        """The definitions that the text so far calls, each after those that it calls itself."""

    def translated(self, text: str, kinds: Mapping[str, str], numbers: Mapping[str, float]) -> str:
        """`kinds` has the types of the operands that are pointers, and `numbers` the others."""
        kinds = {**kinds, **dict.fromkeys(re.findall(r"\bfloat (\w+)", text), "float")}
        first, *scopes = re.split(r"using T = ([\w ]+);", text)
        pairs = zip(["float", *scopes[::2]], [first, *scopes[1::2]], strict=True)
        return "".join(
            self._with_type(_NARROWED.get(kind, kind), part, kinds, numbers) for kind, part in pairs
        )

    def _with_type(
        self, kind: str, text: str, kinds: Mapping[str, str], numbers: Mapping[str, float]
    ) -> str:
        def converted(match: re.Match[str]) -> str:
            name = match[1].partition("[")[0]
            if name in numbers:
                return re.sub("^-.*", r"(\g<0>)", literal(numbers[name], kind))
            return match[1] if kinds.get(name) == kind else f"({kind}){match[1]}"

        def passed(match: re.Match[str]) -> str:
            if (number := numbers.get(match[0])) is None:
                return match[0]
            return literal(number, "int" if float(number).is_integer() else "float")

        text = re.sub(r"\b(UN)?ROLLED |<T>| \* 1\b(?!\.)", "", text)
        if kind == "policy_bool":
            text = re.sub(rf"(= T\({_ELEMENT}\)) \* ", r"\1 && ", text)
        text = re.sub(rf"\bT\(({_ELEMENT})\)", converted, text)
        text = re.sub(r"\bp\d+\b", passed, text)
        text = re.sub(r"(?<=[+-] )1\.0f \* ", "", text)  # torch's `alpha`
        text = re.sub(r"\bT\((\d+\.\d+)\)", r"\1f", text)
        text = re.sub(r"\bT\b", kind, text.replace("T(", "(T)("))
        text = re.sub(rf"\b({'|'.join(_NARROWED)})\b", lambda match: _NARROWED[match[0]], text)
        text = re.sub(r"(\([^()]*[<>=][^()]*\)) \| ", r"\1 || ", text)  # `|` was for vectors' sake
        # Only a float can be NaN, and compilers warn of any other that is compared with itself.
        whole = re.findall(r"\b(?:int|short|char|policy_bool) (\w+)", text)
        text = re.sub(
            r"\b(\w+) != \1\b", lambda match: "0" if match[1] in whole else match[0], text
        )
        text = text.replace("__builtin_inf()", "INFINITY")
        return re.sub(r"\b\w+(?=\()", lambda match: self._function(match[0], kind), text)

    def _function(self, name: str, kind: str) -> str:
        if name.startswith("__builtin_"):
            return name.removeprefix("__builtin_") + "f"
        if name in _IN_MATH_H:
            return _IN_MATH_H[name] if kind == "float" else ""  # floor, of a whole number
        if name not in _definitions():
            return name
        result, rest = _definitions()[name]
        own = f"policy_{name}" + f"_{kind.removeprefix('policy_')}" * (result == "T")
        if (own := own.replace(" ", "_")) not in self.functions:
            text = self._with_type(kind, f"static inline {result} {own}{rest}", {}, {})
            self.functions[own] = "\n".join(laid_out(text))
        return own


@cache
def _definitions() -> dict[str, tuple[str, str]]:
    """Of each function of single numbers: its result's type, and its text after the name."""
    found = _DEFINITION.findall(Path(__file__).with_name("scalars.hpp").read_text())
    return {name: (result, rest) for result, name, rest in found} | _OWN_FUNCTIONS


def laid_out(text: str, depth: int = 0) -> Iterator[str]:
    """A line for each head of a loop and for each statement, indented."""
    blocks, heads = [depth], 0
    for piece in re.findall(
        r"(?:for|if) \([^()]*(?:\([^()]*\)[^()]*)*\)(?: \{)?|[{}]|\S[^;{}]*[;{]", text
    ):
        line = " ".join(piece.split())
        if line == "}":
            yield _INDENT * (blocks.pop() - 1) + line
            continue
        level = blocks[-1] + heads
        yield _INDENT * level + line
        heads = heads + 1 if line.endswith(")") else 0
        if line.endswith("{"):
            blocks.append(level + 1)
