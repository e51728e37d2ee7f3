"""What each tracker reads back equals metrics.jsonl. Nothing here leaves this machine."""

import json
import math
import shutil
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from rl_runner.storage.trackers import tracker
from rl_runner.storage.trackers.forwarding import Forwarder
from rl_runner.storage.trackers.tracker_clients import CLIENTS, TrackedRun, _merged, _plain_name
from tests.conftest import RunFiles
from tests.experiment.interruptions import (
    at_step,
    outcome_of,
    train_through,
    train_until,
    walk_config,
)


@pytest.fixture(autouse=True)
def local_trackers(workdir, monkeypatch):
    variables = {
        "HOME": workdir,
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{workdir}/tracked.db",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)


def entries_of(rows):
    axes = ("global_step", "wall_time")
    return sorted((r["global_step"], n, v) for r in rows for n, v in r.items() if n not in axes)


def in_mlflow():
    """For each tracked run: its entries, its seed and its group."""
    client = pytest.importorskip("mlflow").MlflowClient()
    return [
        (
            sorted(
                (m.step, m.key, m.value)
                for n in run.data.metrics
                for m in client.get_metric_history(run.info.run_id, n)
            ),
            int(run.data.params["seed"]),
            run.data.tags.get("sweep"),
        )
        for run in client.search_runs(["0"])
    ]


def records_in(file):
    """W&B's log is LevelDB's: blocks of 32 KB, with records that may span them."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, parts = file.read_bytes(), 7, b""
    while (place := place + (-place % 32768 if -place % 32768 < 7 else 0)) + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, place)
        parts, place = parts + data[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def in_wandb():
    runs = {}
    for file in sorted(Path("wandb").glob("offline-run-*/*.wandb")):
        records = list(records_in(file))
        start = next(record.run for record in records if record.HasField("run"))
        seed = next(int(item.value_json) for item in start.config.update if item.key == "seed")
        rows, *_ = runs.setdefault(start.run_id, ([], seed, start.run_group or None))
        for history in (record.history for record in records if record.HasField("history")):
            rows.append({i.key or i.nested_key[0]: json.loads(i.value_json) for i in history.item})
    for rows, *_ in runs.values():
        steps = [row["_step"] for row in rows]
        assert steps == sorted(set(steps))
        assert all(0 <= row["_step"] - row["global_step"] < 4 for row in rows)
    return [
        ([e for e in entries_of(rows) if e[1][0] != "_"], *rest) for rows, *rest in runs.values()
    ]


READERS = {"wandb": in_wandb, "mlflow": in_mlflow}


@pytest.mark.parametrize("logger", ["wandb", pytest.param("mlflow", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_it_has_every_row_once_across_a_resume_that_takes_rows_back(logger):
    config = walk_config("dqn", "run", logger=logger, seed=3)
    train_until(config, 52)
    with open("run/metrics.jsonl", "a") as file:  # as a run that was then killed leaves it
        file.write('{"global_step": 56, "episode_return": 1e9}\n')
    run = train_through(config)
    assert READERS[logger]() == [(entries_of(run.rows()), 3, None)]


@pytest.mark.slow
@pytest.mark.parametrize("logger", READERS)
def test_a_sweeps_runs_are_grouped(cli, logger):
    results = cli.small(f"-m algo=dqn env=cartpole seed=1,2 logger={logger} run_dir=study").results
    runs = [RunFiles(result["run_dir"]) for result in results]
    assert sorted(READERS[logger]()) == sorted(
        (entries_of(r.rows()), r.config["seed"], "study") for r in runs
    )


@pytest.mark.slow
@pytest.mark.parametrize("logger", READERS)
def test_a_tracker_that_is_down_costs_no_training_and_catches_up_later(cli, monkeypatch, logger):
    with socket.socket() as deaf, monkeypatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        for name in ("WANDB_BASE_URL", "MLFLOW_TRACKING_URI"):
            patch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        patch.delenv("WANDB_MODE")
        patch.setattr(tracker, "SECONDS_TO_FINISH", 15)
        with pytest.warns(UserWarning, match=f"{logger} (lacks some rows|cannot be logged to)"):
            run = train_through(walk_config("dqn", "run", logger=logger))
    assert outcome_of(run) == outcome_of(train_through(walk_config("dqn", "plain")))
    assert cli("resume run_dir=run").status == cli("resume run_dir=run").status == 0
    assert READERS[logger]() == [(entries_of(run.rows()), 0, None)]


def test_only_rows_behind_a_checkpoint_are_sent_and_a_failed_batch_is_sent_again(
    workdir, monkeypatch
):
    class Flaky(list):
        address, failures = "nowhere", 1

        def send(self, rows):
            self.failures -= 1
            forwarder.is_over = True
            forwarder.has_news.set()
            if self.failures == 0:
                raise ConnectionError("no route")
            self.extend(rows)

        def finish(self, status):
            self.append(status)

    with at_step(60, lambda: shutil.copytree("run", "killed")):
        run = train_through(walk_config("dqn", "run", checkpoint_interval=40))
    monkeypatch.setitem(CLIENTS, "wandb", lambda *given: client)
    client, said, forwarder = Flaky(), [], Forwarder("wandb", "run", {})
    forwarder.size = RunFiles("killed").checkpoint()["writer"]["rows"]
    assert forwarder.serve(lambda *news: said.append(news))
    rows = [{k: v for k, v in row.items() if k != "wall_time"} for row in run.rows()]
    assert client == [*(row for row in rows if row["global_step"] <= 40), "failed"]
    assert [text[-8:] for is_warning, text in said if is_warning] == ["no route"]


def names_in_mlflow():
    runs = pytest.importorskip("mlflow").MlflowClient().search_runs(["0"])
    return [(r.info.run_name, r.data.tags["sweep"], r.data.tags["variant"]) for r in runs]


def wandb_sittings(kind):
    files = sorted(Path("wandb").glob("offline-run-*/*.wandb"))
    return [next(getattr(r, kind) for r in records_in(f) if r.HasField(kind)) for f in files]


def names_in_wandb():
    return [(run.display_name, run.run_group, run.job_type) for run in wandb_sittings("run")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("logger", "names_in"), [("mlflow", names_in_mlflow), ("wandb", names_in_wandb)]
)
def test_a_studys_trials_all_arrive_under_their_names(cli, logger, names_in):
    done = cli.small(
        f"mode=tune algo=dqn env=cartpole algo.gamma=0.5,0.9 seed=1 logger={logger} run_dir=study "
        "tune.trials=2 tune.test_seeds=[7] hydra.launcher.n_jobs=2"
    )
    assert done.status == 0
    winner = json.loads(Path("study/study.json").read_text())["winner"]
    variants = {"trial0": 1, "trial1": 1, f"test-trial{winner}": 7, "test-untuned": 7}
    assert sorted(names_in()) == sorted(
        (f"study/{name}-seed{seed}", "study", name) for name, seed in variants.items()
    )
    runs = [RunFiles(file.parent) for file in Path("study").rglob("run.json")]
    assert sorted(READERS[logger]()) == sorted(
        (entries_of(run.rows()), run.config["seed"], "study") for run in runs
    )


@pytest.mark.parametrize(
    ("folder", "name", "sweep", "variant"),
    [
        ("study/trials/12/seed3", "study/trial12-seed3", "study", "trial12"),
        ("study/test/untuned-seed7", "study/test-untuned-seed7", "study", "test-untuned"),
        ("sweep/sac-seed1", "sac-seed1", "sweep", "sac"),
    ],
)
def test_a_run_is_named_by_its_place(workdir, folder, name, sweep, variant):
    for file in ("study/study.json", "study/test/sweep.json", "sweep/sweep.json"):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).touch()
    run = TrackedRun.at(workdir / folder, {})
    assert (run.name, run.sweep, run.variant) == (name, workdir / sweep, variant)


@pytest.mark.slow
def test_separate_runs_that_start_together_share_a_new_database(process):
    program = (
        "from rl_runner.storage.trackers.tracker_clients import *;"
        "MlflowClient(TrackedRun('run', {'seed': 1}), {}).send([{'global_step': 1, 'a': 2}])"
    )
    with ThreadPoolExecutor() as pool:
        ended = pool.map(lambda _: process(sys.executable, "-c", program), range(3))
    assert [each.status for each in ended] == [0, 0, 0]
    assert in_mlflow() == [([(1, "a", 2)], 1, None)] * 3


ODD_NAMES = ["a//b", "a/b", "a/./b", "/a", "a/", "..", ".", "", "a+b", "a*b", "x" * 300, "x" * 301]


def test_names_that_mlflow_would_refuse_stay_apart():
    names = {name: _plain_name(name) for name in ODD_NAMES}
    assert len(set(names.values())) == len(ODD_NAMES)
    assert (names["a/b"], names["a//b"][:5]) == ("a/b", "a__b-")


@pytest.mark.slow
def test_no_name_or_value_holds_up_other_rows_in_mlflow():
    client = CLIENTS["mlflow"](TrackedRun("run", {"seed": 1, "env": {"a//b": 2}}), {})
    odd = {name: number for number, name in enumerate(ODD_NAMES)}
    client.send([{"global_step": 1, **odd}, {"global_step": 2, "lost": math.nan, "none": None}])
    client.send([{"global_step": 3, "later": 5}])
    ((entries, *_),) = in_mlflow()
    assert sorted(value for step, _, value in entries if step == 1) == list(odd.values())
    assert [entry[:2] for entry in entries[-3:]] == [(2, "lost"), (2, "none"), (3, "later")]


@pytest.mark.parametrize(("status", "code"), [("finished", 0), ("interrupted", 255), ("failed", 1)])
def test_wandb_is_told_how_a_run_ended(monkeypatch, status, code):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    CLIENTS["wandb"](TrackedRun("run", {}), {"token": "a"}).finish(status)
    wandb.init.return_value.finish.assert_called_once_with(exit_code=code)


@pytest.mark.slow
def test_offline_a_stopped_run_says_so_and_its_resume_continues_it():
    config = walk_config("dqn", "run", logger="wandb")
    train_until(config, 52)
    train_through(config)
    assert [end.exit_code for end in wandb_sittings("exit")] == [255, 0]
    first, second = wandb_sittings("run")
    assert first.run_id == second.run_id
    assert second.resume


def test_rows_of_one_step_join_unless_they_share_a_metric():
    rows = [{"global_step": s, name: 1} for s, name in zip((4, 4, 4, 8), "aabb", strict=True)]
    assert [list(row)[1:] for row in _merged(rows)] == [["a", "b"], ["a"], ["b"]]


def test_tensorboard_gets_the_hyperparameters():
    train_through(walk_config("dqn", "run"))
    contents = EventAccumulator("run/tensorboard").Reload().PluginTagToContent("hparams")
    found = metadata.parse_session_start_info_plugin_data(contents[metadata.SESSION_START_INFO_TAG])
    assert found.hparams["algo.learning_rate"].number_value == 1e-2
    assert found.hparams["algo.hidden_sizes"].string_value == "[8]"
