"""Builds an exported header as its users would, and calls it from Python."""

import ctypes
import re
import shutil
import subprocess

import numpy as np

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Wshadow", "-Werror"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
COMPILERS = {
    "gcc": ["-std=c99", "-O2"],
    "clang": ["-std=c99", "-O2"],
    "g++": ["-std=c++11", "-x", "c++"],
    "clang++": ["-std=c++17", "-x", "c++"],
    "arm-none-eabi-gcc": ["-std=c99", "-Os", "-fdata-sections", *CORTEX_M4],
}


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def built(header, compiler, *flags):
    """The file that the compiler makes of a source that defines the policy."""
    source, result = header.with_name("policy.c"), header.with_name(f"{compiler}.out")
    source.write_text('#define POLICY_DEFINE\n#include "policy.h"\n')
    output_of(compiler, *COMPILERS[compiler], *STRICT, source, *flags, "-o", result)
    return result


def stated(header, name):
    return int(re.search(rf"#define POLICY_{name} (\d+)", header.read_text())[1])


def assert_builds_everywhere(header):
    assert re.findall(r"#include .*", header.read_text()) == ["#include <math.h>"]
    objects = {name: built(header, name, "-c") for name in COMPILERS if shutil.which(name)}
    if for_arm := objects.get("arm-none-eabi-gcc"):
        called = output_of("arm-none-eabi-nm", "-u", for_arm).split()[1::2]
        # Only functions of floats, and the loops that the compiler itself turns into calls.
        assert all(re.fullmatch(r"[a-z0-9]+f|mem(cpy|set|move)", name) for name in called), called


class Compiled:
    """The header's functions, with the state of one episode."""

    def __init__(self, header):
        self.library = ctypes.CDLL(str(built(header, "gcc", "-shared", "-fPIC", "-lm")))
        self.action_size, has_state = stated(header, "ACTION_SIZE"), "STATE" in header.read_text()
        self.state = np.zeros(stated(header, "STATE_SIZE"), np.float32) if has_state else None

    def act(self, observation, mask=None):
        action = np.full(self.action_size, np.nan, np.float32)
        given = [a if a is None else np.array(a, np.float32) for a in (observation, mask)]
        arrays = [a for a in (given[0], action, given[1], self.state) if a is not None]
        self.library.policy_act(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        return action
