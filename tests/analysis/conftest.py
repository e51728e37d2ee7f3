import pytest

from rl_runner.analysis import report
from rl_runner.analysis.curves import Curves


@pytest.fixture
def tabulate(tmp_path, monkeypatch):
    """Writes the report on tmp_path without the plots, which are most of its work."""
    monkeypatch.setattr(report, "draw_curves", lambda study: Curves(b"", b"", "", 1))
    return lambda root=tmp_path: report.write_report(root)
