import pytest
from matplotlib.figure import Figure

from rl_runner.analysis import report
from rl_runner.analysis.figures import across_envs, learning_curves
from rl_runner.analysis.figures.panels import Picture
from rl_runner.config.report_settings import ReportSettings


@pytest.fixture
def tabulate(tmp_path, monkeypatch):
    """Writes the report on tmp_path without the plots, which are most of its work."""
    monkeypatch.setattr(report, "draw_curves", lambda *_: Picture("curves", b"", b"", "", 1))
    monkeypatch.setattr(report, "draw_aggregates", lambda *_: [])
    return lambda root=tmp_path, **keys: report.write_report(root, settings=ReportSettings(**keys))


@pytest.fixture
def plot(tmp_path, monkeypatch):
    """Writes the report on tmp_path, and gives the figure of its curves."""
    figures, save = [], Figure.savefig

    def watched(figure, *arguments, **options):
        figures.append(figure)
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", watched)
    monkeypatch.setattr(report, "draw_aggregates", lambda *_: [])
    return lambda **keys: (
        report.write_report(tmp_path, settings=ReportSettings(**keys)) and figures[-1]
    )


@pytest.fixture
def sketch(tmp_path, monkeypatch):
    """Writes the report on tmp_path with empty pictures, and gives its figures by name."""
    figures = {}

    def unsaved(figure, name, caption):
        figures[name] = figure
        return Picture(name, b"", b"", caption, 1)

    def write(**keys):
        figures.clear()
        report.write_report(tmp_path, settings=ReportSettings(**keys))
        return dict(figures)

    for module in (across_envs, learning_curves):
        monkeypatch.setattr(module, "saved", unsaved)
    return write
