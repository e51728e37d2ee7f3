"""These tests really compile, into a cache of their own that starts empty."""

import pytest

from rl_runner import registry
from rl_runner.registry import AlgorithmSpec


@pytest.fixture(scope="module", autouse=True)
def shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "native_cache"))
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of entries, empty for this test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "rl_runner" / "native"


@pytest.fixture
def register(monkeypatch):
    """Registers an algorithm class as `mine`, for this test."""
    monkeypatch.setattr(registry, "_SPECS", dict(registry._SPECS))
    return lambda algorithm: registry.register_algorithm(AlgorithmSpec("mine", algorithm))
