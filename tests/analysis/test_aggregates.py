"""The IQM curve and the performance profiles, against scipy.stats and bootstraps written out."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from rl_runner.analysis.statistics import iqm_curve, performance_profile
from tests.analysis.synthetic import (
    facts,
    legend,
    read_table,
    write_controller,
    write_run,
    write_seeds,
)
from tests.analysis.test_statistics import assert_are_the_percentiles, every_resample

CURVES = {
    "A-v0": [[-90, -40], [-80, -10], [-60, -25]],
    "B-v0": [[100, 900], [450, 700], [200, 1100]],
}
RANGES = {"A-v0": (-100, 0), "B-v0": (0, 1000)}


def columns(root, table, variant, *fields):
    rows = [row for row in read_table(root, table) if row["variant"] == variant]
    return np.array([[float(row[field] or "nan") for row in rows] for field in fields])


@pytest.fixture
def reference(tmp_path):
    rows = [f"{env},{low},{high}" for env, (low, high) in RANGES.items()]
    (tmp_path / "scores.csv").write_text("\n".join(["env,low,high", *rows]))
    return str(tmp_path / "scores.csv")


@pytest.fixture
def runs(tmp_path):
    for env, curves in CURVES.items():
        write_seeds(tmp_path, curves, env=env)


def test_both_agree_with_every_resample_written_out(tmp_path, runs, reference, sketch):
    write_run(tmp_path / "going", [0, 0], 9, env="A-v0", status="running")
    figures = sketch(reference=reference)
    tasks = [(np.array(CURVES[env]) - low) / (high - low) for env, (low, high) in RANGES.items()]
    pooled = np.concatenate(tasks)
    resamples = np.array([sum(drawn, ()) for drawn in every_resample(*tasks)])

    fields = ("global_step", "iqm", "iqm_ci_low", "iqm_ci_high")
    steps, values, *bounds = columns(tmp_path, "iqm_curve", "ppo", *fields)
    assert steps.tolist() == [500, 1000]
    assert values == pytest.approx(stats.trim_mean(pooled, 0.25), rel=1e-12)
    assert values[-1] == pytest.approx(columns(tmp_path, "aggregate", "ppo", "iqm").item())
    for own, population in zip(
        np.transpose(bounds), stats.trim_mean(resamples, 0.25, 1).T, strict=True
    ):
        assert_are_the_percentiles(own, population, 0.012)
    (axes,) = figures["iqm_curve"].axes
    assert axes.lines[0].get_ydata().tolist() == values.tolist()
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == set(np.ravel(bounds))

    fields = ("score", "share_above", "share_above_ci_low", "share_above_ci_high")
    scores, shares, *bounds = columns(tmp_path, "profiles", "ppo", *fields)
    assert scores == pytest.approx(np.unique(pooled[:, -1]))
    assert shares == pytest.approx([(pooled[:, -1] > score).mean() for score in scores])
    for score, own in zip(scores, np.transpose(bounds), strict=True):
        assert_are_the_percentiles(own, (resamples[..., -1] > score).mean(axis=1), 0.012)
    (line,) = figures["profiles"].axes[0].lines
    assert (line.get_drawstyle(), line.get_ydata().tolist()) == ("steps-post", [1, *shares, 0])
    assert line.get_xdata()[1:-1].tolist() == scores.tolist()
    assert legend(axes) == ["ppo, 3 seeds"]
    assert "Unfinished runs are left out" in facts(axes)


def test_an_env_with_half_the_runs_counts_each_of_them_twice():
    few, many = np.split(np.random.default_rng(0).normal(size=(12, 3)), [4])
    doubled = np.concatenate([few, few, many])
    curve = iqm_curve(np.arange(3), [few, many])
    assert curve.values == pytest.approx(stats.trim_mean(doubled, 0.25))
    scores, shares, *_ = performance_profile([few[:, 0], many[:, 0]])
    assert shares.tolist() == [Fraction(sum(doubled[:, 0] > score), 16) for score in scores]


def test_one_seed_gives_no_band():
    tasks = [np.array([[1.0]]), np.array([[2.0], [3.0]])]
    assert iqm_curve(np.zeros(1), tasks)[2:] == (None, None)
    assert performance_profile([task[:, 0] for task in tasks])[2:] == (None, None)


def test_unequal_budgets_go_by_shares_and_a_controller_changes_no_number(tmp_path, sketch):
    write_seeds(tmp_path, [[0, 10], [2, 8]], env="A-v0", steps=1000)
    write_seeds(tmp_path, [[100, 300], [150, 200]], env="B-v0", steps=8000)
    tables = ("aggregate", "iqm_curve", "profiles")
    sketch()
    before = [read_table(tmp_path, name) for name in tables]
    # At the half, the scores are 0, 0.2 and 0, 0.25 of their ranges; at the end 1, 0.8 and 1, 0.5.
    found = columns(tmp_path, "iqm_curve", "ppo", "share_of_global_step", "iqm")
    assert found == pytest.approx(np.array([[0.5, 1], [0.1, 0.9]]))

    write_controller(tmp_path, [-10], env="A-v0")
    write_controller(tmp_path, [-100], env="B-v0")
    write_controller(tmp_path, [99], "rules:Mine", env="C-v0")
    figures = sketch()
    for name, rows in zip(tables, before, strict=True):
        assert [row for row in read_table(tmp_path, name) if row["variant"] == "ppo"] == rows
    assert [row["variant"] for row in read_table(tmp_path, "aggregate")] == ["ppo", "random"]
    (axes,) = figures["iqm_curve"].axes
    assert axes.lines[1].get_xydata().tolist() == [[0, -1], [axes.get_xlim()[1], -1]]
    assert "lack an env are left out" in facts(axes)
    colours = [[line.get_color() for line in figure.axes[0].lines] for figure in figures.values()]
    assert colours[0] == colours[1] == colours[2]


def test_runs_that_all_end_alike_are_at_1_and_a_worse_controller_is_not(tmp_path, tabulate):
    for env in ("A-v0", "B-v0"):
        write_seeds(tmp_path, [500, 500], env=env)
        write_controller(tmp_path, [20], env=env)
    tabulate()
    found = {row["variant"]: float(row["iqm"]) for row in read_table(tmp_path, "aggregate")}
    assert found == {"ppo": 1, "random": 0}


@pytest.mark.slow
def test_one_env_has_them_only_with_a_reference_and_no_file_outlives_it(tmp_path, cli, reference):
    write_seeds(tmp_path / "runs", CURVES["A-v0"], env="A-v0")
    folder = tmp_path / "runs" / "report"
    assert cli("report", f"run_dir={folder.parent}", f"report.reference={reference}").status == 0
    names = {path.name for path in folder.iterdir()}
    assert (folder / "index.html").read_text().count("<img") == 3
    assert "They are from scores.csv" in (folder / "summary.md").read_text()
    assert cli("report", f"run_dir={folder.parent}").status == 0
    assert names - {path.name for path in folder.iterdir()} == {
        "aggregate.csv",
        *(f"{name}.{kind}" for name in ("iqm_curve", "profiles") for kind in ("png", "pdf", "csv")),
    }
