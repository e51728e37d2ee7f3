"""`mode=eval` on a sweep."""

import re

import pytest
from matplotlib.figure import Figure

from tests.analysis.synthetic import legend, read_table
from tests.sweeps.live_sweep import in_this_process, runs_in

pytestmark = pytest.mark.usefixtures("sweep_envs")

DIAL = "algo=a2c env.id=sweep_envs:Dial env.angle=0.25 algo.hidden_sizes=[4]"


@pytest.fixture
def sweep(cli, workdir):
    with in_this_process():
        assert cli.small(f"-m {DIAL} seed=1,2 run_dir=s").status == 0
    return workdir / "s"


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.glob("*-seed*/**/*") if path.is_file()}


def test_each_scenario_is_named_drawn_and_computed_once(cli, sweep, workdir, monkeypatch):
    figures, before = [], contents_of(sweep)
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    first = cli("-m eval run_dir=s env.angle=0.3,1.3")
    assert (
        sorted(result["scenario"]["env.angle"] for result in first.results)
        == ["0.3"] * 2 + ["1.3"] * 2
    )
    assert re.search(r"seed2 env.angle=1.3: evaluation return -1.0", first.stderr)
    with in_this_process():
        second = cli("-m eval run_dir=s env.angle=1.3,0.3,-0.2")
    assert (first.stderr.count("from before"), second.stderr.count("from before")) == (0, 4)
    rows = read_table(sweep, "evaluations")
    found = {(row["seed"], row["env.angle"]): float(row["eval_return_mean"]) for row in rows}
    expected = {"1.3": -1, "0.3": 0, "-0.2": -0.5}
    assert found == pytest.approx({(s, a): score for s in "12" for a, score in expected.items()})
    (axes,) = figures[-1].axes
    assert axes.lines[0].get_xydata().ravel() == pytest.approx([-0.2, -0.5, 0.3, 0, 1.3, -1])
    assert (axes.lines[1].get_xdata()[0], legend(axes)[1]) == (0.25, "trained here")
    assert contents_of(sweep) == before

    for line, message in (
        ("env.angel=1,2", "angel"),
        ("video=true", "one run"),
        ("algo.gamma=0.5", "gamma"),
    ):
        with in_this_process():
            assert message in cli.refusal(f"-m eval run_dir=s {line}")


@pytest.mark.slow
def test_a_result_does_not_outlive_the_users_code_and_a_failure_spares_the_rest(
    cli, sweep, workdir
):
    trained = sorted(run.values("eval_return_mean")[-1] for run in runs_in(sweep).values())
    assert (
        sorted(each["metrics"]["eval_return_mean"] for each in cli("eval run_dir=s").results)
        == trained
    )
    with (workdir / "sweep_envs.py").open("a") as file:
        file.write("from constants import BONUS\n")
    for bonus in (1, 100):
        (workdir / "constants.py").write_text(f"BONUS = {bonus}")
        assert "from before" not in cli("eval run_dir=s env.angle=0.5").stderr
    assert [row["env.angle"] for row in read_table(sweep, "evaluations")] == ["0.5"] * 2
    outcome = cli("-m eval run_dir=s env.fault=none,raise eval_episodes=3")
    assert (outcome.status, outcome.stderr.count("the floor gave way")) == (1, 2)
    assert [row["env.fault"] for row in read_table(sweep, "evaluations")] == ["none"] * 2


@pytest.mark.slow
def test_a_drawn_value_is_marked_as_its_range_and_a_controller_has_no_mark(cli, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    with in_this_process():
        line = f"-m {DIAL.replace('a2c', 'a2c,random')} randomize.angle=[0.5,0.75] run_dir=s"
        assert cli.small(line).status == 0
        assert cli("-m eval run_dir=s env.angle=0.3,1.3").status == 0
    (axes,) = figures[-1].axes
    assert legend(axes)[2:] == ["trained in this range"]
    assert list(axes.lines[-1].get_xdata()) == [0.5, 0.75]
