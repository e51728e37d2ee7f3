"""What a user can ask of a report, and defaults that are fit for a paper."""

import re

import numpy as np
import pytest

from rl_runner.analysis.statistics import probability_of_improvement
from tests.analysis.synthetic import facts, legend, read_table, write_run, write_seeds

CURVES = [[1, 5], [2, 9], [6, 10]]


@pytest.mark.parametrize(
    ("band", "bounds"),
    [
        ("std", [3 - 7**0.5, 8 - 7**0.5, 3 + 7**0.5, 8 + 7**0.5]),
        (
            "stderr",
            [3 - (7 / 3) ** 0.5, 3 + (7 / 3) ** 0.5, 8 - (7 / 3) ** 0.5, 8 + (7 / 3) ** 0.5],
        ),
        ("range", [1, 5, 6, 10]),
    ],
)
def test_bands(tmp_path, plot, band, bounds):
    write_seeds(tmp_path, CURVES)
    (drawn,) = plot(band=band).axes[0].collections
    assert np.unique(drawn.get_paths()[0].vertices[:, 1]) == pytest.approx(bounds)


def test_each_seed_can_have_a_line_and_smoothing_never_looks_ahead(tmp_path, plot):
    write_seeds(tmp_path, [[0, 2, 10], [4, 4, 8]])
    axes = plot(band="seeds", smooth=2).axes[0]
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 2.5, 6], [0, 1, 6], [4, 4, 6]]
    assert "Smoothed over 2" in facts(axes)
    assert read_table(tmp_path)[0]["mean"] == "9.0"


def test_a_loss_against_time_is_drawn_where_all_seeds_have_it(tmp_path, plot):
    write_run(tmp_path / "a", [0, 0], 0, logged={"loss": [8, 4], "wall_time": [1, 5]})
    write_run(tmp_path / "b", [0, 0], 1, logged={"loss": [2, 2], "wall_time": [2, 9]})
    axes = plot(y="loss", x="wall_time").axes[0]
    assert axes.lines[0].get_xydata()[[0, -1]].tolist() == [[2, 4.5], [5, 3]]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Wall time (s)", "Loss")


def test_an_evaluation_metric_is_also_what_the_tables_show(tmp_path, tabulate):
    write_seeds(tmp_path, [[7, 9]], logged={"eval_success_rate": [0.1, 0.75]})
    tabulate(y="eval_success_rate")
    assert read_table(tmp_path)[0]["mean"] == "0.75"


def test_the_axes_follow_the_data_and_not_the_band(tmp_path, plot):
    write_seeds(tmp_path, [[-1400, -150], [-200, -140], [-1300, -160]])
    low, high = plot().axes[0].get_ylim()
    assert -1550 < low <= -1400
    assert -140 <= high < 0


def test_no_interval_claims_certainty():
    assert tuple(probability_of_improvement([[4, 5, 6]], [[1, 2, 3]])) == (1, None, None)
    _, low, high = probability_of_improvement([[2.5, 5, 6]], [[1, 2, 3]])
    assert low < high


def test_a_column_has_one_precision_the_best_is_bold_and_the_note_fits(tmp_path, tabulate):
    write_seeds(tmp_path, [-573, -573], algo="sac", env="Pendulum-v1")
    write_seeds(tmp_path, [-613.1, -613.1], algo="td3", env="Pendulum-v1")
    (table, *_), folder = tabulate().tables, tmp_path / "report"
    assert [row[-2].split()[0] for row in table.rows] == ["-573.0", "-613.1"]
    assert re.findall(r"\*\*(\S+)", (folder / "summary.md").read_text())[0] == "-573.0"
    assert (folder / "summary.tex").read_text().count(r"\textbf{$-$573.0") == 2
    assert not re.search("One seed|stopped|differ", table.note)
    assert "td { white-space: nowrap; }" in (folder / "index.html").read_text()


def test_unequal_updates_and_time_are_shown(tmp_path, tabulate):
    for algo, updates, seconds in (("a", 1000, 10), ("b", 20_000, 90)):
        logged = {"total_gradient_steps": [updates], "wall_time": [seconds]}
        write_seeds(tmp_path, [1, 2], algo=algo, logged=logged)
    assert "differ in updates and seconds" in tabulate().tables[0].note
    assert [(r["updates"], r["seconds"]) for r in read_table(tmp_path)] == [
        ("1000.0", "10.0"),
        ("20000.0", "90.0"),
    ]


@pytest.mark.parametrize(("second", "is_said"), [("abc", False), ("xyz", True)])
def test_seeds_from_different_code_are_named(tmp_path, tabulate, second, is_said):
    write_run(tmp_path / "a", 1, 0, code={"mine.py": "abc"})
    write_run(tmp_path / "b", 2, 1, code={"mine.py": second})
    note = tabulate(pool_code=True).tables[0].note
    assert ("the seeds of ppo ran different versions of mine.py" in note) == is_said
    assert [row["seeds"] for row in read_table(tmp_path)] == ["2"]


def test_names_come_from_label_and_from_report_labels(tmp_path, plot):
    write_seeds(tmp_path, [1], algo="mine:Soft", keys={"label": "Ours"})
    write_seeds(tmp_path, [2], algo="sac")
    assert legend(plot(labels={"sac": "SAC"}).axes[0]) == ["Ours, 1 seed", "SAC, 1 seed"]
    assert [row["label"] for row in read_table(tmp_path)] == ["Ours", "SAC"]


def test_several_folders_make_one_report(cli, workdir):
    write_seeds(workdir / "a", [1, 2], keys={"algo.tau": 0.1})
    write_seeds(workdir / "b", [3, 5], keys={"algo.tau": 0.5})
    renamed = "report.labels={ppo: PPO}"
    assert cli("report run_dir=[a,b] output_dir=report", renamed).status == 0
    rows = [(row["label"], row["mean"]) for row in read_table(workdir)]
    assert rows == [("PPO (tau=0.1)", "1.5"), ("PPO (tau=0.5)", "4.0")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run_dir=[runs,runs/run000]", "add output_dir"),
        ("report.y=eval_retrun_mean", "eval_return_mean"),
        ("report.x=wall_time", "before rows had a time"),
        ("report.band=wide", "stderr"),
        ("report.smoth=3", "smooth"),
        ("report.labels.pop=X", "nothing is named pop"),
        ("report.labels.ppo=sac", "both be named sac"),
        ("report.extra=none.csv", "none.csv cannot be read"),
    ],
)
def test_mistakes_are_named(cli, workdir, line, message):
    for algo in ("ppo", "sac"):
        write_seeds(workdir / "runs", [1], algo=algo)
    assert message in cli.refusal(f"report run_dir=runs {line}")
