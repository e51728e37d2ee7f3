"""Builds a header into a program with this machine's C compiler, and runs it on examples."""

import os
import shlex
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from rl_runner.deploy.c.function import Arguments, Rows
from rl_runner.errors import RunError

_PROGRAM = """\
#include <stdio.h>
#include "policy.h"

int main(void) {{
    static float {arrays};
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    while ({reading}) {{
        policy_act({names});
        {writing}
    }}
    printf("%d", policy_self_test());
    return fclose(out);
}}
"""


def find_c_compiler() -> str | None:
    """The one that CC names, or else the first on the PATH, if its programs run here."""
    return _find_c_compiler(os.environ.get("CC"), os.environ.get("PATH"))


@cache
def _find_c_compiler(named: str | None, path: str | None) -> str | None:
    for compiler in [named] if named else ["cc", "gcc", "clang"]:
        failures = suppress(OSError, ValueError, subprocess.CalledProcessError)
        with tempfile.TemporaryDirectory() as folder, failures:
            _build_and_run(compiler, "#include <stdio.h>\nint main(void) { return 0; }\n", folder)
            return compiler
    return None


def run_header(
    compiler: str, header: str, arguments: Arguments, inputs: Rows
) -> tuple[list[np.ndarray], bool]:
    """The rows of each output for those of the inputs, and whether the self-test passed."""
    sizes = arguments.sizes
    source = _PROGRAM.format(
        arrays=", ".join(f"{name}[{size}]" for name, size in sizes.items()),
        names=", ".join(sizes),
        reading=" && ".join(f"fread({name}, sizeof {name}, 1, in)" for name in arguments.inputs),
        writing=" ".join(f"fwrite({name}, sizeof {name}, 1, out);" for name in arguments.outputs),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.h").write_text(header, encoding="ascii")
        np.hstack([inputs[name] for name in arguments.inputs]).tofile(Path(folder, "in"))
        try:
            wrong = _build_and_run(compiler, source, folder)
        except subprocess.CalledProcessError as error:
            raise RunError(
                f"the header could not be built and run with {compiler}, so it was not kept. "
                f"The status was {error.returncode}.\n{error.stderr[:600].strip()}"
            ) from error
        rows = np.fromfile(Path(folder, "out"), np.float32).reshape(len(inputs["observation"]), -1)
    return np.hsplit(rows, [sizes["action"]])[: len(arguments.outputs)], wrong == "0"


def _build_and_run(compiler: str, source: str, folder: str) -> str:
    Path(folder, "main.c").write_text(source)
    program = str(Path(folder, "main.exe"))
    words = shlex.split(compiler.replace("\\", "\\\\"))  # as in Windows' paths
    building = [*words, "-std=c99", "-O1", str(Path(folder, "main.c")), "-o", program, "-lm"]
    subprocess.run(building, capture_output=True, text=True, check=True)
    return subprocess.run([program], cwd=folder, capture_output=True, text=True, check=True).stdout
