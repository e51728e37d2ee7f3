"""Runs a program's native steps as ARM code under qemu. `.ci/processors` turns it on."""

import ctypes
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from rl_runner.native.runtime.compiler import find_compiler

IS_ON = os.environ.get("TEST_AS_ARM") == "1"
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
int main(int, char** arguments) {{
    bool (*steps[])(char**) = {{{steps}}};
    long sizes[] = {{{sizes}}}, count = sizeof(sizes) / sizeof(long);
    char* table[sizeof(sizes) / sizeof(long)] = {{}};
    for (long n = 0; n < count; n++)
        if (sizes[n]) fread(table[n] = (char*)malloc(sizes[n]), 1, sizes[n], stdin);
    putchar(steps[atoi(arguments[1])](table));
    for (long n = 0; n < count; n++) fwrite(table[n], 1, sizes[n], stdout);
}}"""


def emulate(program):
    code, folder = program.code, tempfile.TemporaryDirectory()
    passed = [*code.inputs, *(view.memory for view in code.outputs), *code.state]
    sizes = [len(program.arena), 8 * len(code.numbers), 0, *(memory.nbytes for memory in passed)]
    native = [n for n, step in enumerate(code.steps) if isinstance(step, list)]
    names = ", ".join(f"step{n}" for n in native)
    source = code.source + _MAIN.format(steps=names, sizes=", ".join(map(str, sizes)))
    flags = [flag for flag in find_compiler().command[1:] if not flag.startswith("-m")]
    command = ["aarch64-linux-gnu-g++", *flags, "-static", "-x", "c++", "-", "-o", "program"]
    subprocess.run(command, input=source, text=True, check=True, cwd=folder.name)

    def run(place):
        blocks = [(at, size) for at, size in zip(program._table, sizes, strict=True) if size]
        given = b"".join(ctypes.string_at(*block) for block in blocks)
        command = ["qemu-aarch64", Path(folder.name, "program"), str(place)]
        found, start = subprocess.run(command, input=given, capture_output=True, check=True), 1
        for address, size in blocks:
            ctypes.memmove(address, found.stdout[start : start + size], size)
            start += size
        return bool(found.stdout[0])

    for place, index in enumerate(native):
        program._steps[index] = partial(program._with_generator, partial(run, place))
