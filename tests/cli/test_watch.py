"""What `watch` makes of a folder, whatever state its files are in."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest
from rich.cells import cell_len

from rl_runner.analysis.live.folders import LiveFolder
from rl_runner.analysis.live.series import Series
from rl_runner.cli.display.frame import Frames
from rl_runner.cli.display.trend import Trend
from tests.analysis.synthetic import write_run
from tests.cli.watched import beat, ended_process, write_live_run


@pytest.fixture
def look(workdir):
    frames = Frames(LiveFolder(workdir), None)

    def look(width=80, height=24):
        frames.folder.refresh()
        return frames.draw(width, height).plain

    return look


def status_of(name, text):
    return re.search(rf"^{name} +(\S+( started)?)", text, re.MULTILINE)[1]


def write_sweep(folder, jobs, controllers=()):
    config = {"algo": {"name": "ppo"}, "env": {"id": "Toy-v0"}, "total_timesteps": 1000}
    listed = {name: {"config": config, "preset": None} for name in jobs}
    rule = {"config": config | {"algo": {"name": "random"}}, "preset": None, "learns": False}
    listed |= dict.fromkeys(controllers, rule)
    contents = {"format_version": 1, "jobs": listed, "launcher": []}
    (folder / "sweep.json").write_text(json.dumps(contents))


def test_seeds_are_one_curve_and_a_controller_is_a_level_line(workdir, look):
    write_live_run(workdir / "a", [10, 20], seed=1, keys={"algo.gamma": 0.9})
    write_live_run(workdir / "b", [30, 60], seed=2, keys={"algo.gamma": 0.9})
    write_run(workdir / "c", [0, 100], seed=1, keys={"algo.gamma": 0.5})
    write_run(workdir / "d", 100, algo="rule", steps=0, total_timesteps=1000, learns=False)
    text = look()
    assert re.search(
        r"A ppo \(gamma=0.5\) +1 seed +100.0\nB ppo \(gamma=0.9\) +2 seeds +40.00", text
    )
    assert re.search(r"^100.0 ┤[⠁-⣿]{71}AC$", text, re.MULTILINE)
    assert re.search(r"C rule +1 seed +100.0", text)
    assert "66% done, about 0:00:50 left\n2 running, 2 finished" in text
    assert "time: 20% env, 50% learning, 10% evaluation, 20% acting and the rest" in text


def test_a_seed_that_lags_does_not_cut_the_curve_short(workdir, look):
    write_live_run(workdir / "a", [10, 20, 30, 40], seed=1, step=800)
    write_live_run(workdir / "b", [0], seed=2, step=200)
    assert re.search(r"A ppo +1 of 2 seeds +40.00\n", look())
    assert re.search(r"^ ?5.00 ┤", look(), re.MULTILINE)


@pytest.mark.parametrize("count", [100, 1000])
def test_the_return_is_the_last_evaluation_however_many_there_are(workdir, look, count):
    write_run(workdir / "run", [0] * (count - 1) + [500])
    assert re.search(r"A ppo +1 seed +500.0\n.*\nrun +finished .* 500.0$", look())


def test_of_a_repeated_run_the_latest_is_drawn(workdir, look):
    os.utime(write_run(workdir / "earlier", [1, 2]) / "run.json", (0, 0))
    write_live_run(workdir / "later", [3, 4])
    assert re.search(r"A ppo +1 seed +4.000", look())


def test_the_dead_are_told_from_the_living(workdir, look):
    names = ["here", "killed", "there", "lost", "old", "older"]
    runs = {name: write_live_run(workdir / name, [1], seed=n) for n, name in enumerate(names)}
    shutil.copytree(runs["here"], workdir / "copy")
    beat(runs["killed"], process=(gone := ended_process()))
    beat(runs["there"], "node7", gone, age=70)
    beat(runs["lost"], "node7", age=200)
    for name in ("old", "older"):
        (runs[name] / ".pulse").unlink()
    for file in runs["older"].iterdir():
        os.utime(file, (time.time() - 3600,) * 2)
    text = look(80, None)
    statuses = [status_of(name, text) for name in [*names, "copy"]]
    assert statuses == ["running", "dead", "running", "dead?", "running", "dead?", "dead"]
    beat(runs["lost"], "node7", age=190)  # so the clock of its disk is behind ours
    assert status_of("lost", look(80, None)) == "running"


def test_list_tells_them_too(cli, workdir):
    write_live_run(workdir / "alive", [1], started_at="1")
    beat(write_live_run(workdir / "killed", [1], started_at="2"), process=ended_process())
    assert [each["status"] for each in cli("list run_dir=.").results] == ["running", "dead"]


def test_waiting_jobs_count_towards_the_time_left_only_while_their_sweep_lives(workdir, look):
    os.utime(
        write_run(workdir / "a-seed0", [1], global_step=0, status="failed") / "run.json", (0, 0)
    )
    write_sweep(workdir, [f"a-seed{seed}" for seed in range(5)])
    for seed in (1, 2):
        write_live_run(workdir / f"a-seed{seed}", [1], seed=seed)
    beat(workdir)
    assert "about 0:03:20 left\n2 running, 3 waiting" in look()  # (2 * 50 + 3 * 100) / 2
    (workdir / ".stop-abc-a-seed4").touch()
    assert "about 0:02:30 left\n2 running, 2 waiting, 1 not started" in look()
    for folder in (workdir, workdir / "a-seed1", workdir / "a-seed2"):
        beat(folder, process=ended_process())
    look()
    assert "done\n2 dead, 1 failed, 2 not started; the main process is dead" in look()
    assert "mode=resume run_dir=." in look()


def test_waiting_controllers_are_no_part_of_the_progress_or_the_time_left(workdir, look):
    write_sweep(workdir, ["a-seed1"], controllers=["b-seed1", "b-seed2"])
    write_live_run(workdir / "a-seed1", [1])
    beat(workdir)
    assert "50% done, about 0:00:50 left\n1 running, 2 waiting" in look()


def test_runs_may_come_go_and_be_half_written(workdir, look):
    assert "There are no runs" in look()
    run = write_live_run(workdir / "deep" / "run", [1, 2])
    (workdir / "deep" / "loop").symlink_to(workdir)
    whole = look()
    assert "\n1 running\n" in whole
    for name in ("run.json", "config.yaml"):
        (run / name).write_text((run / name).read_text()[:9] + '"[')
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"global_step": 750, "eval_return_mean": 7')
        file.flush()
        assert look() == whole
        file.write("7}\n")
    assert re.search(r"A ppo +1 seed +77.00", look())
    (run / ".pulse").write_text('{"token": ')
    shutil.copytree(run, workdir / "broken")
    assert "1 running, 1 unreadable" in look()
    shutil.rmtree(workdir / "deep")
    assert "\n1 unreadable\n" in look()


def test_rows_that_a_resume_took_back_are_forgotten(tmp_path):
    def write(values):
        rows = (json.dumps({"global_step": n, "x": value}) + "\n" for n, value in enumerate(values))
        (tmp_path / "rows").write_text("".join(rows))
        series.update()
        return series.curve()

    series = Series(str(tmp_path / "rows"), "x")
    assert write([1, 2, 3])[1].tolist() == [1, 2, 3]
    assert write([1, 5, 6, None, float("nan"), 7])[1].tolist() == [1, 5, 6, 7]
    steps, values = write([2 * n for n in range(9000)])
    assert len(steps) <= 60
    assert values == pytest.approx(2 * steps)
    assert steps[-1] > 8800


def test_training_episodes_are_drawn_until_there_are_evaluations(workdir, look):
    run = write_live_run(workdir / "run", [5], logged={"episode_return": [3]})
    assert "Toy-v0  episode_return" in look()
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"global_step": 750, "eval_return_mean": 7}\n')
    assert "Toy-v0  eval_return_mean" in look()


def test_every_size_is_filled_and_never_exceeded(workdir, look):
    for n in range(12):
        keys = {"label": f"試験 {n} " * 9}
        write_live_run(workdir / f"{'名' * 30}{n}", [n, 1e9 * n], env=f"E{n % 3}", keys=keys)
    for width, height in [(1, 1), (9, 5), (20, 16), (80, 24), (119, 13), (200, 50)]:
        lines = look(width, height).split("\n")
        assert len(lines) == height
        assert max(map(cell_len, lines)) <= width
    assert "1 of 3 envs, in turn" in look()


def test_a_pipe_gets_one_frame_in_which_users_text_is_text_and_nothing_is_written(cli, workdir):
    label = "[bold]a[/] :smile: \x1b[2J\u202e"
    write_live_run(workdir / "outputs" / "x\x1b]0;y", [1, 2], keys={"label": label}, env="[red]\a")
    write_run(workdir / "outputs" / "z", [], status="failed", reason="\x1b[31m[/no]\nmore")

    def files():
        return {path: path.stat().st_mtime_ns for path in workdir.rglob("*")}

    before, outcome = files(), cli("watch")
    assert (outcome.status, outcome.stderr, files()) == (0, "", before)
    assert outcome.stdout.replace("\n", "").isprintable()
    for text in ("A [bold]a[/] :smile: ?[2J?", "x?]0;y", "[red]?  eval_", "?[31m[/no]\n"):
        assert text in outcome.stdout


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_folders_of_older_releases_are_shown(name):
    frames = Frames(LiveFolder(root := Path(__file__).parents[1] / "resume" / name), None)
    frames.folder.refresh()
    text = frames.draw(120, None).plain
    for record in root.rglob("run.json"):
        shown = status_of(record.parent.relative_to(root).as_posix(), text)
        assert shown == json.loads(record.read_text())["status"]
    assert "Nothing of it" not in text


def test_a_studys_trials_are_its_variants(cli):
    study = Path(__file__).parents[1] / "resume/format_2/study"
    text = cli(f"watch run_dir={study} report.y=episode_length").stdout
    assert re.search(r"episode_length\n.*A trial 0 .*B trial 1 ", text, re.DOTALL)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("watch run_dir=typo", "There is no folder"),
        ("watch seed=1", "and not seed"),
        ("watch report.x=wall_time", "and not report.x"),
        ("stop", "add run_dir="),
        ("stop run_dir=[a,b]", "one run_dir"),
    ],
)
def test_refusals(cli, line, message):
    assert message in cli.refusal(line)


def test_a_trend_covers_the_whole_run():
    trend = Trend()
    for step in range(5000):
        trend.add(step, None if step < 3 else -abs(step - 2500))
    assert re.fullmatch("▁[▂-▇]{3,4}█{2,4}[▂-▇]{3,4}▁", trend.line())
