"""`load_results` and `mode=list`."""

import sys

import pandas as pd
import pytest

from rl_runner import InputError, load_results
from tests.analysis.synthetic import write_run, write_seeds
from tests.manual import example


def test_the_manuals_lines_give_a_frame_and_arrays_without_torch(workdir, process):
    for env, scores in (("B-v0", [3, 4]), ("A-v0", [1, 2])):
        write_seeds(workdir / "outputs", [[0, score] for score in scores], env=env)
    write_run(workdir / "outputs" / "going", [9], 5, env="A-v0", status="running")
    printing = (
        "import sys; print(len(rows), len(runs), scores['ppo'].tolist(), 'torch' in sys.modules)"
    )
    done = process(sys.executable, "-c", example("reports", "load_results") + printing)
    assert done.stdout == "9 5 [[1, 3], [2, 4]] False\n", done.stderr


def test_each_row_has_the_settings_that_vary(tmp_path):
    for tau in (0.1, 0.5):
        write_seeds(
            tmp_path / str(tau) / "s", [[1, 10 * tau], [1, 30 * tau]], keys={"algo.tau": tau}
        )
    frame = pd.DataFrame(load_results(tmp_path / "0.1" / "s", f"{tmp_path}/0.5/s"))
    last = frame[frame.global_step == 1000].groupby("algo.tau").eval_return_mean.mean()
    assert last.to_dict() == {0.1: 2, 0.5: 10}
    assert (frame.run.nunique(), frame.label.nunique()) == (4, 2)


def test_arrays_need_as_many_seeds_on_each_env(tmp_path):
    write_seeds(tmp_path, [1, 2], env="A-v0")
    write_seeds(tmp_path, [1], env="B-v0")
    with pytest.raises(InputError, match="2 on A-v0, 1 on B-v0"):
        load_results(tmp_path).scores()


def test_a_list_fits_80_columns_and_says_what_differs(cli, workdir, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    long = "td3-pendulum-seed0-20261225-183442-9c44-and-a-good-deal-more"
    many = {f"algo.setting_number_{n}": 0.125 for n in range(8)}
    write_run(workdir / "outputs" / long, -12345.6, keys=many, started_at="2026-12-25T18:34:42")
    write_run(workdir / "outputs" / "b", [], keys={"label": "Mine\x1b[2J"}, status="failed")
    write_run(workdir / "outputs" / "c", 2, 1, started_at="2026-01-02T03:04:05")
    outcome = cli("list")
    assert max(map(len, outcome.stderr.splitlines())) <= 80
    text = " ".join(outcome.stderr.split())
    assert f"{long} finished 26-12-25 18:34 -12346 ppo on Toy-v0, seed=0 algo.setting_n" in text
    assert "b failed Mine?[2J: ppo" in text
    assert "total_timesteps" not in text
    assert [row["run"] for row in outcome.results] == ["c", long, "b"]
