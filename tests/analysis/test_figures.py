"""Beside finished learners: controllers, unfinished runs, scenarios, updates and findings."""

import json

import pytest
from markdown_it import MarkdownIt

from rl_runner import load_results
from rl_runner.analysis.reading import read_runs
from rl_runner.analysis.results import curve_figure
from rl_runner.config.report_settings import ReportSettings
from tests.analysis.synthetic import (
    facts,
    legend,
    read_table,
    write_controller,
    write_run,
    write_seeds,
)
from tests.analysis.test_report import NAMES, Page

UPDATES = "total_gradient_steps"


@pytest.mark.parametrize(
    ("x", "end"), [("global_step", 1000), pytest.param(UPDATES, 60, marks=pytest.mark.slow)]
)
def test_a_controller_is_a_row_and_a_level_line_whatever_its_budget(tmp_path, sketch, x, end):
    keys = {"env.training.noise": 1, "randomize.g": [8, 12]}
    write_seeds(tmp_path, [[1, 2]], keys=keys, logged={UPDATES: [10, 60]})
    write_controller(tmp_path, [-4, -6], logged={UPDATES: [0]})
    write_controller(tmp_path, [-4], keys={"total_timesteps": 5}, logged={UPDATES: [0]})
    (axes,) = sketch(x=x)["curves"].axes
    curve, level = axes.lines
    assert curve.get_xydata()[-1].tolist() == [end, 2]
    assert level.get_xydata().tolist() == [[0, -5], [axes.get_xlim()[1], -5]]
    assert level.get_linestyle() != curve.get_linestyle()
    assert axes.get_ylim()[0] < -5
    (bar,) = axes.collections
    assert bar.get_segments()[0][:, 1] == pytest.approx([-5 - 12.706, -5 + 12.706], abs=1e-3)
    assert legend(axes) == ["ppo, 1 seed", "random, 2 seeds"]
    rows = read_table(tmp_path)
    assert [(row["algo"], row["mean"]) for row in rows] == [("ppo", "2.0"), ("random", "-5.0")]
    assert not {"updates", "stopped_early", "total_timesteps"} & rows[0].keys()
    assert [row["status"] for row in read_table(tmp_path, "left_out")] == ["repeated"]


def test_controllers_with_one_score_do_not_hide_each_other(tmp_path, sketch):
    for name in ("rules:A", "rules:B"):
        write_controller(tmp_path, [500, 500], name)
    (axes,) = sketch()["curves"].axes
    assert len({line.get_xdata()[0] for line in axes.lines}) == 2


@pytest.mark.slow
def test_a_controller_is_drawn_among_any_number_of_better_variants(tmp_path, sketch):
    for number in range(13):
        write_seeds(tmp_path, [[0, number]], keys={"algo.tau": number}, logged={"loss": [2, 1]})
    write_controller(tmp_path, [-1])
    assert legend(sketch()["curves"].axes[0])[-2:] == ["ppo (tau=12)", "random"]
    assert "random" not in legend(sketch(y="loss")["curves"].axes[0])


def test_arrays_do_without_a_controller_that_lacks_an_env(tmp_path):
    for env in ("A-v0", "B-v0"):
        write_seeds(tmp_path, [1], env=env)
        write_controller(tmp_path, [0], env=env)
    write_controller(tmp_path, [2], "rules:Mine", env="A-v0")
    assert set(load_results(tmp_path).scores()) == {"ppo", "random"}


def test_a_variant_with_no_finished_run_is_drawn_and_in_no_table(tmp_path, sketch):
    write_seeds(tmp_path, [[1, 2]], keys={"algo.tau": 1})
    write_seeds(tmp_path, [[5, 90]], keys={"algo.tau": 2}, status="interrupted")
    (axes,) = sketch(labels={"ppo (tau=2)": "Bold"})["curves"].axes
    assert [(line.get_ydata()[-1], line.get_marker()) for line in axes.lines] == [
        (2, "None"),
        (90, "x"),
    ]
    assert legend(axes) == [
        "ppo (tau=1), 1 seed",
        "Bold, no finished seed",
        "unfinished run, in no mean",
    ]
    assert [row["mean"] for row in read_table(tmp_path)] == ["2.0"]
    assert not (tmp_path / "report" / "improvement.csv").exists()


def test_one_run_draws_each_scenario_on_one_scale(tmp_path, tabulate):
    keys = {"scenarios.moon.g": 1.6, "scenarios.heavy.g": 15}
    logged = {"eval_return_mean/moon": [30, 40], "eval_return_mean/heavy": [-9, -7]}
    panels = curve_figure(write_run(tmp_path / "a", [1, 2], keys=keys, logged=logged)).axes
    assert {axes.get_title(): axes.lines[0].get_ydata().tolist() for axes in panels} == {
        "Toy-v0": [1, 2],
        "Toy-v0: heavy (g=15)": [-9, -7],
        "Toy-v0: moon (g=1.6)": [30, 40],
    }
    ((low, high),) = {axes.get_ylim() for axes in panels}
    assert low < -9 < 40 < high
    tabulate(y="eval_return_mean/moon")
    assert read_table(tmp_path)[0]["mean"] == "40.0"


@pytest.mark.parametrize(
    ("counts", "curve", "is_estimated"),
    [
        ({250: 0, 500: 0, 750: 500, 1000: 1000}, {0: 1.5, 500: 3, 1000: 4}, False),
        ({500: 0, 1000: 1000}, {0: 1.5, 500: 3, 1000: 4}, True),
        ({250: 10, 500: 20}, {10: 1, 20: 2}, False),
    ],
)
def test_an_evaluation_gets_its_updates_from_the_log_rows(tmp_path, counts, curve, is_estimated):
    with (write_run(tmp_path / "a", [1, 2, 3, 4]) / "metrics.jsonl").open("a") as file:
        file.writelines(
            json.dumps({"global_step": s, UPDATES: n}) + "\n" for s, n in counts.items()
        )
    (run,) = read_runs(tmp_path, ReportSettings(x=UPDATES))
    assert (run.curve, run.has_estimated_updates) == (curve, is_estimated)


@pytest.mark.slow
def test_a_real_runs_updates_are_the_axis(cli, sketch, tmp_path):
    line = "algo=a2c env.id=CartPole-v1 num_envs=1 algo.num_steps=5 total_timesteps=40"
    cli.train(f"{line} eval_interval=10 log_interval=20", f"run_dir={tmp_path}/real")
    (axes,) = sketch(x=UPDATES)["curves"].axes
    assert (axes.get_xlabel(), axes.lines[0].get_xdata().tolist()) == ("Updates", [2, 4, 6, 8])
    assert "interpolated" in facts(axes)


def test_people_read_a_finding_once_for_all_the_seeds_that_have_it(tmp_path, tabulate):
    for seed, findings in enumerate([[], ["Low (1): try `a`."], ["Low (2): try `b`.", "Cut: no."]]):
        write_run(tmp_path / f"s{seed}", 1, seed, findings=findings)
    assert [row[2:] for row in tabulate().tables[1].rows] == [
        ["2 of 3", "s1: Low (1): try `a`."],
        ["1 of 3", "s2: Cut: no."],
    ]
    assert len(read_table(tmp_path, "findings")) == 3


def test_findings_are_shown_and_stay_text(tmp_path, tabulate):
    findings, folder = [*NAMES, "=1+1"], tmp_path / "report"
    write_run(tmp_path / "ill", 1, 0, findings=findings)
    write_run(tmp_path / "well", 2, 1, findings=[])
    tabulate()
    rows = [(row["run"], row["finding"]) for row in read_table(tmp_path, "findings")]
    assert rows == [("ill", text) for text in [*NAMES, "'=1+1"]]
    rendered = (
        MarkdownIt().enable(["table", "strikethrough"]).render((folder / "summary.md").read_text())
    )
    for page in (Page((folder / "index.html").read_text()), Page(rendered)):
        assert {f"ill: {text}" for text in findings} <= set(page.cells)
        assert not page.tags & {"script", "a", "em", "code", "s"}
    latex = (folder / "summary.tex").read_text()
    assert r"1 of 2 & ill: \textbackslash{}input\{x\} 5\% " in latex
    assert r"\begin{tabular}{lllp{" in latex
