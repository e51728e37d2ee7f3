"""What is averaged with what, and what is listed instead."""

import json
import os
import sys

import pytest

from rl_runner.storage.manifest import Manifest
from tests.analysis.synthetic import read_table, write_run, write_seeds


def columns(root, *fields, table="summary"):
    return [tuple(row[field] for field in fields) for row in read_table(root, table)]


def test_the_last_evaluation_counts_and_not_the_best(tmp_path, tabulate):
    write_seeds(tmp_path, [[1, 900, 10], [800, 2, 20]])
    tabulate()
    assert columns(tmp_path, "seeds", "mean") == [("2", "15.0")]


def test_runs_that_did_not_finish_are_listed_and_not_averaged(tmp_path, tabulate):
    jobs = [f"ppo-seed{seed}" for seed in range(7)]
    Manifest({job: {"config": {}, "preset": None} for job in jobs}).write(tmp_path)
    write_run(tmp_path / jobs[0], 10, 0)
    write_run(tmp_path / jobs[1], 20, 1)
    write_run(tmp_path / jobs[2], 999, 2, status="failed", reason="it diverged\nTraceback")
    write_run(tmp_path / jobs[3], 999, 3, status="interrupted", global_step=300)
    write_run(tmp_path / jobs[4], 999, 4, status="running")
    (write_run(tmp_path / jobs[5], 999, 5) / "run.json").unlink()
    tabulate()
    assert columns(tmp_path, "seeds", "mean") == [("2", "15.0")]
    assert columns(tmp_path, "run", "status", "reason", "step", table="left_out") == [
        (jobs[2], "failed", "it diverged", "1000"),
        (jobs[3], "interrupted", "", "300"),
        (jobs[4], "running", "", "1000"),
        (jobs[5], "unreadable", "It has no run.json.", "0"),
        (jobs[6], "not started", "", "0"),
    ]


def record_with(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("run.json", lambda text: text[:40]),
        ("run.json", lambda text: "[]"),
        ("run.json", record_with(format_version=99)),
        ("run.json", record_with(metrics={})),
        ("run.json", record_with(metrics={"eval_return_mean": "high"})),
        ("run.json", record_with(metrics={"eval_return_mean": float("nan")})),
        ("run.json", record_with(metrics={"eval_return_mean": float("inf")})),
        ("config.yaml", lambda text: ""),
        ("config.yaml", lambda text: "\0" * 50),
        ("config.yaml", lambda text: text + "day: 2024-13-45\n"),
        ("config.yaml", lambda text: text.replace("seed: 2", "seed: [2]")),
        ("config.yaml", lambda text: text.replace("Toy-v0", "3")),
    ],
)
def test_a_damaged_run_is_listed_and_spares_the_rest(tmp_path, tabulate, file, damage):
    write_seeds(tmp_path, [10, 20, 999])
    path = tmp_path / "run002" / file
    path.write_text(damage(path.read_text()))
    tabulate()
    assert columns(tmp_path, "seeds", "mean") == [("2", "15.0")]
    (row,) = read_table(tmp_path, "left_out")
    assert (row["run"], row["status"]) == ("run002", "unreadable")
    assert row["reason"].startswith(file)


def test_a_damaged_list_of_jobs_spares_the_runs(tmp_path, tabulate):
    write_seeds(tmp_path, [10, 20])
    (tmp_path / "sweep.json").write_text("{")
    tabulate()
    assert columns(tmp_path, "seeds") == [("2",)]
    assert columns(tmp_path, "run", "status", table="left_out") == [("sweep.json", "unreadable")]


def test_a_repeated_seed_counts_once_and_a_link_not_at_all(tmp_path, tabulate):
    write_seeds(tmp_path, [10, 20])
    write_run(tmp_path / "second" / "try", 20, seed=1)
    (tmp_path / "second" / "loop").symlink_to(tmp_path)
    (tmp_path / "shortcut").symlink_to(tmp_path / "run000")
    tabulate()
    assert columns(tmp_path, "seeds", "mean") == [("2", "15.0")]
    assert columns(tmp_path, "run", "status", table="left_out") == [("second/try", "repeated")]


@pytest.mark.parametrize(
    ("key", "values", "shown"),
    [
        ("algo.learning_rate", [1e-5, 0.001], ["1e-05", "0.001"]),
        ("algo.hidden_sizes", [[64], [256]], ["[64]", "[256]"]),
        ("total_timesteps", [9000, 10_000], ["9000", "10000"]),
        ("eval_deterministic", [False, True], ["false", "true"]),
        ("env.evaluation.g", [1, "1"], ["1", '"1"']),
    ],
)
def test_settings_that_differ_are_never_pooled(tmp_path, tabulate, key, values, shown):
    write_seeds(tmp_path, [30, 40], keys={key: values[1]})
    write_seeds(tmp_path, [10, 20], keys={key: values[0]})
    tabulate()
    assert columns(tmp_path, key, "mean") == list(zip(shown, ["15.0", "35.0"], strict=True))
    assert list(read_table(tmp_path)[0])[:4] == ["algo", "env", key, "seeds"]
    assert columns(tmp_path, "probability", table="improvement") == [("1.0",)]


@pytest.mark.parametrize(("is_compiled", "seeds"), [(True, ["2"]), (False, ["1", "1"])])
def test_threads_set_only_eager_runs_apart(tmp_path, tabulate, is_compiled, seeds):
    for seed, threads in enumerate([1, 4]):
        keys = {"compile": is_compiled, "threads": threads}
        write_run(tmp_path / f"run{seed}", 10, seed=seed, keys=keys)
    tabulate()
    assert [row["seeds"] for row in read_table(tmp_path)] == seeds


def test_a_key_that_one_run_lacks_differs_too(tmp_path, tabulate):
    write_run(tmp_path / "a", 1, seed=0, keys={"env.g": 5})
    write_run(tmp_path / "b", 2, seed=1)
    tabulate()
    assert columns(tmp_path, "env.g", "seeds") == [("5", "1"), ("unset", "1")]


def test_each_algorithms_own_settings_make_no_columns_but_a_changed_env_does(tmp_path, tabulate):
    write_seeds(tmp_path, [1], algo="sac", keys={"algo.tau": 0.1, "env.g": 2})
    write_seeds(tmp_path, [2], algo="td3", keys={"algo.tau": 0.2, "env.g": 10})
    tabulate()
    assert list(read_table(tmp_path)[0])[:4] == ["algo", "env", "env.g", "seeds"]
    assert columns(tmp_path, "x", "y", table="improvement") == [("td3 (env.g=10)", "sac (env.g=2)")]


def test_a_key_that_one_algorithm_sets_is_not_in_the_names_of_the_others(tmp_path, tabulate):
    write_seeds(tmp_path, [1], algo="sac", keys={"env.g": 2})
    write_seeds(tmp_path, [2], algo="td3")
    tabulate()
    assert columns(tmp_path, "x", "y", table="improvement") == [("td3", "sac (env.g=2)")]


def test_the_only_variant_that_finished_says_which_it_is(tmp_path, tabulate):
    write_seeds(tmp_path, [1], keys={"algo.learning_rate": 0.001})
    write_seeds(tmp_path, [2], keys={"algo.learning_rate": 10.0}, status="failed")
    tabulate()
    assert columns(tmp_path, "algo.learning_rate") == [("0.001",)]


def test_a_later_report_leaves_no_table_of_an_earlier_one(tmp_path, tabulate):
    write_seeds(tmp_path, [1, 2], status="running")
    tabulate()
    assert read_table(tmp_path) == []
    assert len(read_table(tmp_path, "left_out")) == 2
    for path in tmp_path.glob("*/run.json"):
        path.write_text(record_with(status="finished")(path.read_text()))
    tabulate()
    assert not (tmp_path / "report" / "left_out.csv").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse the name")
def test_a_folders_name_need_not_be_utf8(tmp_path, cli):
    write_run(tmp_path / os.fsdecode(b"caf\xe9"), [1, 2], status="interrupted")
    assert cli("mode=report run_dir=.").status == 0
    assert columns(tmp_path, "run", table="left_out") == [("caf\N{REPLACEMENT CHARACTER}",)]
