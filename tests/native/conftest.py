"""These tests really compile, into a cache that starts empty."""

from dataclasses import replace

import pytest

from rl_runner.native.runtime import compiler


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of entries, empty for this test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "rl_runner" / "native"


@pytest.fixture
def unoptimised(monkeypatch):
    """Compiles several times sooner, for tests of what is traced rather than of the C++."""
    find = compiler._find_compiler

    def find_without_optimising(*arguments):
        found = find(*arguments)
        return found and replace(found, command=(*found.command, "-O0"))

    monkeypatch.setattr(compiler, "_find_compiler", find_without_optimising)
