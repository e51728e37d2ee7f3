"""These tests really compile, into a cache that starts empty."""

import pytest


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of entries, empty for this test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "rl_runner" / "native"
