"""Much data loads within twice its size, and too much is refused before it is read."""

import sys

import numpy as np
import pytest

from rl_runner.config.data_settings import DataSettings
from rl_runner.datasets import table
from rl_runner.datasets.reading import read_dataset
from rl_runner.errors import InputError
from tests.benchmarks import loading
from tests.datasets.logs import HEADER, read_text

pytestmark = pytest.mark.usefixtures("workdir")


def test_too_much_is_refused_before_a_later_bad_cell_is_met(monkeypatch):
    monkeypatch.setattr(table, "memory_limit", lambda: 10**6)
    with pytest.raises(InputError, match=r"about (49|50),\d\d\d rows, which need .* of memory"):
        read_text(f"{HEADER}\n" + "a,1,5,1,0\n" * 50_000 + "a,Bad,5,1,0")


def test_arrays_beyond_memory_are_refused():
    keys = ("observations", "actions", "terminated", "truncated")
    with pytest.raises(InputError, match="1,000,000,000,000 rows"):
        read_dataset(DataSettings(), dict.fromkeys(keys, np.broadcast_to(0.0, 10**12)))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
@pytest.mark.parametrize("kind", loading.KINDS)
def test_ten_million_rows_load_within_twice_their_size(kind):
    measured = loading.measure(kind, 10_000_000)
    assert measured["steps"] == 10_000_000 - 25_000
    assert measured["peak"] < 2 * measured["size"]
