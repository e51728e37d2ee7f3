"""The text of policy.h: its comment, the function, and the self-test."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from rl_runner.deploy.c.function import Arguments, Part, Rows
from rl_runner.errors import InputError
from rl_runner.native.emit.c99 import PlainC, table

Names = tuple[Sequence[str], Sequence[str]]

_MOST_EXAMPLES, _EXAMPLE_NUMBERS = 8, 1024
_MOST_LISTED = 64

_COMMENT = """\
A greedy policy in C99, written by rl_runner. Link it with the maths library (-lm).

    {signature};

reads an observation and writes the action, both in the env's own units. In an array of
several axes, the last runs fastest. No two arguments may overlap.
{arguments}

The self-test,

    int policy_self_test(void);

acts on examples, and returns how many numbers differ from the agent's: 0 if all is well.
{checked}

Flash: {flash} bytes of constants, beside the code. A call of the self-test adds {test_flash}.
RAM: {ram} bytes, beside the arguments and a few variables on the stack.

policy_act is NOT reentrant, since that RAM is static: no call may begin, in another thread or
an interrupt, before the last has returned. With POLICY_REENTRANT defined before this file is
included, the RAM is on the stack, and the function is reentrant.

Any number of C or C++ files may include this one, and each that calls policy_act has a copy of
it. For one copy in all, define POLICY_DEFINE in one of them and POLICY_DECLARE in the others."""

_FILE = """\
/*
{comment}
 */
#ifndef POLICY_H
#define POLICY_H

{sizes}

#if !defined(POLICY_DEFINE) && !defined(POLICY_DECLARE)
#ifdef __GNUC__
#define POLICY_LINKAGE static inline __attribute__((unused))
#else
#define POLICY_LINKAGE static inline
#endif
#elif defined(__cplusplus)
#define POLICY_LINKAGE extern "C"
#else
#define POLICY_LINKAGE
#endif

POLICY_LINKAGE {signature};
POLICY_LINKAGE int policy_self_test(void);

#if defined(POLICY_DEFINE) || !defined(POLICY_DECLARE)

#include <math.h>

#ifdef POLICY_REENTRANT
#define POLICY_SCRATCH
#else
#define POLICY_SCRATCH static
#endif

#ifdef __cplusplus
typedef bool policy_bool;
#else
typedef _Bool policy_bool;
#endif
typedef char policy_needs_an_int_of_32_bits[sizeof(int) == 4 ? 1 : -1];

{functions}POLICY_LINKAGE {signature} {{
{body}
}}

POLICY_LINKAGE int policy_self_test(void) {{
{self_test}
}}

#endif
#endif
"""


def require_fitting_names(names: Names, arguments: Arguments) -> None:
    for own, side in zip(names, ("observation", "action"), strict=True):
        if isinstance(own, str) or len(own) not in (0, arguments.sizes[side]):
            raise InputError(
                f"names must have a name for each of the {arguments.sizes[side]} numbers of the "
                f"{side}, or none, and has {own!r}."
            )


def header_text(
    code: PlainC,
    arguments: Arguments,
    names: Names,
    examples: tuple[Rows, Rows],
    tied: np.ndarray,
    is_checked: bool,
) -> str:
    """`examples` are inputs and the agent's outputs. In `tied` rows, rounding picks the action."""
    sizes = arguments.sizes
    parameters = [f"{'const ' * (name not in arguments.outputs)}float *{name}" for name in sizes]
    signature = f"void policy_act({', '.join(parameters)})"
    count = int(np.clip(_EXAMPLE_NUMBERS // sum(sizes.values()), 1, _MOST_EXAMPLES))
    tables = _tables_of_the_self_test(arguments, *examples, tied, count)
    comment = _COMMENT.format(
        signature=signature,
        arguments="\n".join(_described(arguments, names)),
        checked="This file was compiled and compared with the agent when it was written."
        if is_checked
        else "This file was NOT compared with the agent, for want of a C compiler: call the test.",
        flash=code.constant_bytes,
        test_flash=4 * sum(rows.size for rows in tables.values()),
        ram=code.scratch_bytes,
    )
    macros = {f"{name.upper()}_SIZE": size for name, size in sizes.items()}
    macros |= {"FLASH_BYTES": code.constant_bytes, "RAM_BYTES": code.scratch_bytes}
    return _FILE.format(
        comment="\n".join(f" * {line}".rstrip() for line in comment.split("\n")),
        sizes="\n".join(f"#define POLICY_{name} {size}" for name, size in macros.items()),
        signature=signature,
        functions="".join(f"{function}\n\n" for function in code.functions),
        body="\n".join(code.lines),
        self_test="\n".join(_self_test(arguments, tables)),
    )


def summary_of(header: str) -> str:
    """The lines of its comment that give the function and its sizes."""
    lines = re.findall(r"^ \* +((?:void policy_act|Flash:|RAM:).*)$", header, re.MULTILINE)
    return "\n".join(f"  {line}" for line in lines)


def _described(arguments: Arguments, names: Names) -> Iterator[str]:
    for side, own in zip(("observation", "action"), names, strict=True):
        yield ""
        yield from _layout(side, getattr(arguments, side), own)
    if arguments.mask_size:
        yield ""
        yield f"mask[{arguments.mask_size}]: 1 for a value that the action may have, or else 0."
        start = 0
        for index, count in _choices(arguments.action):
            yield f"    {_span(start, count):<12}the values of action[{index}], from the lowest"
            start += count
    if arguments.state_size:
        yield ""
        yield f"state[{arguments.state_size}]: the policy's memory, which each call rewrites."
        yield "    Fill it with zeros at the start of each episode."


def _layout(side: str, parts: list[Part], names: Sequence[str]) -> Iterator[str]:
    """A line for each number, or if they are many and have no names, for each part."""
    yield f"{side}[{sum(part.size for part in parts)}]:"
    for part, end in zip(parts, accumulate(part.size for part in parts), strict=True):
        start, (low, high), shape = end - part.size, part.bounds(), part.space.shape
        is_alike = np.all(low == low[0]) and np.all(high == high[0])
        if not len(names) and (is_alike or part.size > _MOST_LISTED):
            sides = f", of shape {' x '.join(map(str, shape))}" * (len(shape) > 1)
            values = _values(low.min(), high.max(), part.is_whole)
            yield f"    {_span(start, part.size):<12}{_harmless(part.name)}{sides}{values}"
            continue
        for offset, index in enumerate(np.ndindex(*shape)):
            name = names[start + offset] if len(names) else f"{part.name}{list(index)}"
            values = _values(low[offset], high[offset], part.is_whole)
            yield f"    {_span(start + offset, 1):<12}{_harmless(str(name))}{values}"


def _choices(parts: list[Part]) -> Iterator[tuple[int, int]]:
    """The place of each discrete number of the action, and how many values it has."""
    for part, end in zip(parts, accumulate(part.size for part in parts), strict=True):
        if part.is_category:
            low, high = part.bounds()
            yield from enumerate(map(int, high - low + 1), end - part.size)


def _span(start: int, size: int) -> str:
    return f"[{start}] " if size == 1 else f"[{start}..{start + size - 1}] "


def _values(low: float, high: float, is_whole: bool) -> str:
    ends = [f"{word} {end:.7g}" for word, end in (("from", low), ("to", high)) if abs(end) < 1e30]
    return ", whole" * is_whole + ", " * bool(ends) + " ".join(ends)


def _harmless(text: str) -> str:
    """In printable ASCII, with nothing that opens or closes a comment, or that joins two lines."""
    dangerous = r"[^ -~]|\\|(?<=/)\*|\*(?=/)|\?(?=\?)"
    return re.sub(dangerous, lambda match: f"<U+{ord(match[0]):04X}>", text)


def _tables_of_the_self_test(
    arguments: Arguments, inputs: Rows, outputs: Rows, tied: np.ndarray, count: int
) -> Rows:
    chosen = np.flatnonzero(~tied | tied.all())[:count]
    low, high = np.hstack([part.bounds() for part in arguments.action])
    is_whole = np.concatenate([[part.is_whole] * part.size for part in arguments.action])
    largest = np.abs(outputs["action"]).max(axis=0)
    width = np.where(np.maximum(-low, high) < 1e30, high / 2 - low / 2, np.maximum(largest, 1))
    # Far more than another compiler's rounding, and far less than any mistake.
    room = np.where(is_whole, 2 * width * tied.all(), 2e-4 * width + 1e-6 * largest)
    tables = {f"given_{name}": rows[chosen] for name, rows in inputs.items()}
    tables |= {f"expected_{name}": rows[chosen] for name, rows in outputs.items()}
    tables["action_tolerance"] = room
    if "state" in outputs:
        tables["state_tolerance"] = 1e-4 * np.maximum(np.abs(outputs["state"]).max(axis=0), 1)
    return tables


def _self_test(arguments: Arguments, tables: Rows) -> Iterator[str]:
    for name, numbers in tables.items():
        yield from table(name, "float", numbers.ravel().tolist())
    sizes = {name: f"POLICY_{name.upper()}_SIZE" for name in arguments.sizes}
    yield "    int wrong = 0;"
    yield f"    for (int example = 0; example < {len(tables['given_observation'])}; example++) {{"
    for name in arguments.outputs:
        yield f"        float {name}[{sizes[name]}];"
    if arguments.state_size:
        yield f"        for (int i = 0; i < {sizes['state']}; i++)"
        yield f"            state[i] = given_state[example * {sizes['state']} + i];"
    passed = [
        n if n in arguments.outputs else f"given_{n} + example * {s}" for n, s in sizes.items()
    ]
    yield f"        policy_act({', '.join(passed)});"
    for name in arguments.outputs:
        yield f"        for (int i = 0; i < {sizes[name]}; i++) {{"
        yield f"            float error = {name}[i] - expected_{name}[example * {sizes[name]} + i];"
        yield f"            wrong += !(fabsf(error) <= {name}_tolerance[i]);"
        yield "        }"
    yield "    }"
    yield "    return wrong;"
