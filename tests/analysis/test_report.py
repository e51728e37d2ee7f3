"""The command, the plots, and users' names in every format."""

import base64
import re
import shutil
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from tests.analysis.synthetic import facts, legend, read_table, write_run, write_seeds

FILES = {"summary.csv", "summary.md", "summary.tex", "curves.png", "curves.pdf", "index.html"}
NAMES = [
    "<script>alert(1)</script>&amp;",
    "[a](b) | *c* _d_ `e` ~~f~~ \\",
    r"\input{x} 5% $\frac$ #1 ^ -- " + '"',
    "_first",
]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.cells, self.in_cell = set(), [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.in_cell = tag == "td"

    def handle_data(self, data):
        self.cells += [data] * self.in_cell


def test_a_real_run_reads_as_a_synthetic_one(cli, workdir):
    run = cli.train("algo=dqn env.id=CartPole-v1 total_timesteps=48 eval_interval=12 run_dir=real")
    returns = run.values("eval_return_mean")
    findings, twin = run.record["findings"], workdir / "made" / "real"
    write_run(twin, returns, algo="dqn", env="CartPole-v1", steps=48, findings=findings)
    outcome = cli("mode=report run_dir=real")
    assert outcome.result["report_dir"] == str(run.path / "report")
    assert re.search(rf"dqn +CartPole-v1 +48 +1 +{returns[-1]}", outcome.stderr)
    assert cli("mode=report run_dir=made/real").status == 0
    files = FILES | ({"findings.csv"} if findings else set())
    assert {path.name for path in (run.path / "report").iterdir()} == files
    for name in files:
        real, made = (folder / "report" / name for folder in (run.path, twin))
        assert real.read_bytes() == made.read_bytes(), name


@pytest.mark.slow
def test_a_report_imports_no_torch_and_its_page_needs_no_other_file(workdir, process):
    write_seeds(workdir / "runs", [[1, 2], [3, 4]])
    words = ["-X", "importtime", "-m", "rl_runner", "mode=report", "run_dir=runs"]
    done = process(sys.executable, *words)
    assert done.status == 0, done.stderr
    imported = set(re.findall(r"\| +(\S+)\n", done.stderr))
    assert "matplotlib" in imported
    assert "torch" not in imported
    folder = workdir / "runs" / "report"
    picture = base64.b64encode((folder / "curves.png").read_bytes()).decode()
    assert Page((folder / "index.html").read_text()).links == [f"data:image/png;base64,{picture}"]
    assert b"/Type3" not in (folder / "curves.pdf").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "add run_dir"),
        ("run_dir=nowhere", "no folder"),
        ("run_dir=.", "no runs"),
        ("run_dir=. seed=1", "seed"),
    ],
)
def test_refusals(cli, line, message):
    assert message in cli.refusal(f"mode=report {line}")


def test_each_env_has_a_panel_with_the_mean_and_its_t_interval(tmp_path, plot):
    curves = np.array([[1, 5], [2, 9], [6, 10]])
    write_seeds(tmp_path, curves.tolist(), algo="sac", env="A-v0")
    write_run(tmp_path / "stopped", [99, 99], 7, algo="sac", env="A-v0", status="interrupted")
    write_seeds(tmp_path, [[0, 1]], algo="ppo", env="B-v0")
    write_seeds(tmp_path, [[3, 4]], algo="sac", env="B-v0")
    write_run(tmp_path / "_going", [7, 8], env="C-v0", status="running")
    first, second, third = plot().axes
    assert [axes.get_title() for axes in (first, second, third)] == ["A-v0", "B-v0", "C-v0"]
    (unfinished, line), (band,) = first.lines, first.collections
    assert (unfinished.get_ydata().tolist(), unfinished.get_marker()) == ([99, 99], "x")
    assert line.get_xydata().tolist() == [[500, 3], [1000, 8]]
    bounds = np.ravel(stats.ttest_1samp(curves, 0).confidence_interval())
    assert np.unique(band.get_paths()[0].vertices[:, 1]) == pytest.approx(np.sort(bounds))
    assert legend(first) == ["sac, 1 to 3 seeds", "ppo, 0 to 1 seeds", "unfinished run, in no mean"]
    assert "95% t interval" in facts(first)
    assert not any(axes.get_legend() for axes in (first, second, third))
    assert len(second.collections) == 0
    assert second.lines[1].get_color() == line.get_color() != second.lines[0].get_color()
    assert unfinished.get_color() == line.get_color()
    assert third.lines[0].get_color() == second.lines[0].get_color()


def test_every_point_stands_on_all_the_seeds(tmp_path, plot):
    write_run(tmp_path / "a", [1, 2, 3, 4], seed=0)
    path = write_run(tmp_path / "b", [3, 4, 5, 6], seed=1) / "metrics.jsonl"
    damaged = ['{"eval_return_mean": 4}', '{"global_step": 750, "eval_return_mean": null}']
    first, *_, last = path.read_text().splitlines()
    path.write_text("\n".join([first, *damaged, last[:-3]]))
    assert plot().axes[0].lines[0].get_xydata().tolist() == [[250, 2], [1000, 5]]


def test_a_seed_that_was_stopped_early_is_marked_everywhere(tmp_path, plot):
    for env in ("One-v0", "Two-v0"):
        write_seeds(tmp_path, [[1, 2], [3, 4]], algo="a2c", env=env)
        write_seeds(tmp_path, [[1, 2]], env=env)
    write_run(tmp_path / "short", [9], 1, env="One-v0", global_step=500, reason="solved")
    assert "ppo, 1 to 2 seeds (1 stopped early)" in legend(plot().axes[0])
    for table, counts in (("summary", [0, 0, 0, 1]), ("aggregate", [0, 1]), ("improvement", [1])):
        assert sorted(int(row["stopped_early"]) for row in read_table(tmp_path, table)) == counts
    assert (tmp_path / "report" / "summary.md").read_text().count("was stopped early") == 3
    assert "seeds was stopped early" in (tmp_path / "report" / "index.html").read_text()


def test_a_run_that_was_never_evaluated_still_gets_its_report(tmp_path, plot):
    write_run(tmp_path / "a", [], status="running")
    assert [text.get_text() for text in plot().texts] == ["No run has been evaluated yet."]
    assert read_table(tmp_path, "left_out")[0]["status"] == "running"


@pytest.mark.slow
def test_many_variants_with_long_names_fit_the_figure(tmp_path, plot):
    for number in range(14):
        keys = {f"algo.a_setting_with_a_long_name_{key}": number for key in "abcdefg"}
        write_seeds(tmp_path, [[-20_000, number]], env="my_package:" + "Long" * 15, keys=keys)
    figure = plot()
    (axes,) = figure.axes
    assert facts(axes) == "1 seed each. Best 12 of 14 variants."
    assert [line.get_ydata()[-1] for line in axes.lines] == list(range(2, 14))
    assert len({(line.get_color(), line.get_linestyle()) for line in axes.lines}) == 12
    assert len(set(legend(axes))) == 12
    drawn = figure.get_tightbbox()
    assert (drawn.min >= 0).all()
    assert (drawn.max <= figure.get_size_inches()).all()
    assert axes.bbox.height > max(1.8 * figure.dpi, axes.yaxis.label.get_window_extent().height)
    assert len(read_table(tmp_path)) == 14


def test_variants_that_were_evaluated_once_differ_without_their_dashes(tmp_path, plot):
    for number in range(10):
        write_seeds(tmp_path, [[number]], keys={"algo.batch_size": number})
    (axes,) = plot().axes
    assert len({(line.get_color(), line.get_marker()) for line in axes.lines}) == 10


@pytest.fixture
def named_runs(tmp_path):
    for name in NAMES:
        write_seeds(tmp_path, [-1], algo=name, env=name)
    write_run(tmp_path / "x", [], status="failed", reason=NAMES[0])
    return tmp_path / "report"


def test_names_stay_text_in_the_page_in_markdown_and_in_the_plots(named_runs, plot):
    assert sorted(legend(plot().axes[0])) == sorted(NAMES)
    markdown = MarkdownIt().enable(["table", "strikethrough"])
    rendered = markdown.render((named_runs / "summary.md").read_text())
    for page in (Page((named_runs / "index.html").read_text()), Page(rendered)):
        assert [page.cells.count(name) for name in NAMES] == [3, 2, 2, 2]
        assert not page.tags & {"script", "a", "em", "code", "s"}


def test_names_stay_text_in_latex(named_runs, tabulate):
    tabulate()
    text = (named_runs / "summary.tex").read_text()
    assert r"\textbackslash{}input\{x\} 5\% \$\textbackslash{}frac\$ \#1 " in text
    assert r"\textasciicircum{} -{}- " in text
    assert "\n" + r"{[}a](b) \textbar{} {*}c{*} \_d\_ " in text
    assert r"& $-$1.000 \\" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_latex_compiles(tmp_path, named_runs, tabulate, process, packages):
    for number in range(80):
        write_seeds(tmp_path, [1], keys={"algo.learning_rate": number})
    tabulate()
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}"
        r"\begin{document}\input{report/summary}\end{document}"
    )
    done = process("pdflatex", "-interaction=nonstopmode", "paper.tex")
    assert done.status == 0, done.stdout
    assert "graphicx" not in packages or not re.search("Overfull|too large", done.stdout)


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1"])
def test_a_spreadsheet_takes_no_name_for_a_formula(tmp_path, tabulate, name):
    write_seeds(tmp_path, [-1], env='a,"b"\nc', keys={"env.x": name})
    write_seeds(tmp_path, [-2], env='a,"b"\nc', keys={"env.x": -0.5})
    tabulate()
    found = [(row["env"], row["env.x"], row["mean"]) for row in read_table(tmp_path)]
    assert found == [('a,"b"\nc', "-0.5", "-2.0"), ('a,"b"\nc', f"'{name}", "-1.0")]
