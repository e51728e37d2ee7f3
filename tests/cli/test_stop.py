"""`stop`, on a run of this process, and on the files of others."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rl_runner import train
from rl_runner.cli.commands import stop
from rl_runner.storage import pulse
from rl_runner.system.signals import SignalWatch, Stopped
from tests.analysis.synthetic import write_run
from tests.cli.watched import beat, ended_process, write_live_run
from tests.conftest import RunFiles
from tests.experiment.interruptions import at_step, outcome_of, train_through, walk_config


@pytest.fixture(autouse=True)
def in_haste(monkeypatch):
    monkeypatch.setattr(pulse, "_SECONDS_BETWEEN_LOOKS", 0.01)
    monkeypatch.setattr(stop, "_SECONDS_BETWEEN_LOOKS", 0.01)


@pytest.fixture
def asked(monkeypatch):
    """Is set once a run has taken a request."""
    event, original = threading.Event(), SignalWatch.ask_to_stop
    monkeypatch.setattr(SignalWatch, "ask_to_stop", lambda watch: (original(watch), event.set()))
    return event


def test_a_run_in_a_thread_saves_says_so_and_resumes_exactly(cli, workdir, asked):
    config, is_under_way = walk_config("dqn", "run"), threading.Event()
    with at_step(52, lambda: (is_under_way.set(), asked.wait(60))), ThreadPoolExecutor() as pool:
        training = pool.submit(train, config)
        assert is_under_way.wait(60)
        token = pulse.Beat.read("run").token
        outcome = cli("stop run_dir=run")
        assert isinstance(training.exception(), Stopped)
    assert outcome.status == 0
    assert "run: stopped at step 52, and saved.\nGo on with:" in outcome.stderr
    assert (RunFiles("run").record["status"], RunFiles("run").record["reason"]) == (
        "interrupted",
        "request",
    )
    assert [path.name for path in (workdir / "run").glob(".*") if path.name != ".lock"] == []

    asked.clear()
    pulse.stop_file(workdir / "run", token).touch()  # as if the run had been killed
    with at_step(60, lambda: asked.wait(0.1)):
        resumed = train_through(config)
    assert outcome_of(resumed) == outcome_of(train_through(walk_config("dqn", "straight")))
    assert resumed.record["exact"]


def test_a_request_follows_a_renamed_folder_and_is_no_signal_to_the_program(workdir, asked):
    def move_and_ask():
        moved = (workdir / "run").rename(workdir / "moved")
        pulse.stop_file(moved, pulse.Beat.read(moved).token).touch()
        assert asked.wait(60)

    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    try:
        with at_step(52, move_and_ask), pytest.raises(SystemExit) as stopped:
            train(walk_config("dqn", "run"))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (stopped.value.code, heard) == (143, [])
    assert RunFiles("moved").record["checkpoint_step"] == 52
    assert not (workdir / "moved" / ".pulse").exists()


def test_it_says_when_there_is_nothing_to_stop(cli, workdir):
    write_run(workdir / "runs" / "done", [1])
    beat(write_live_run(workdir / "runs" / "killed", [1]), process=ended_process())
    outcome = cli("stop run_dir=runs")
    assert (outcome.status, list(workdir.rglob(".stop*"))) == (0, [])
    assert "runs: 1 finished, 1 dead." in outcome.stderr
    assert "There is no folder" in cli.refusal("stop run_dir=typo")


def test_it_fails_where_no_answer_comes(cli, workdir, monkeypatch):
    monkeypatch.setattr(stop, "SECONDS_OF_SILENCE", 0)
    beat(write_live_run(workdir / "busy", [1]), "node7")
    beat(write_live_run(workdir / "lost", [1]), "node7", age=500)
    (write_live_run(workdir / "old", [1]) / ".pulse").unlink()
    outcome = cli("stop run_dir=.")
    assert outcome.status == 1
    for text in ("busy has not stopped yet", "lost seems dead", "old takes no requests"):
        assert text in outcome.stderr
    assert sorted(path.parent.name for path in workdir.rglob(".stop-abc")) == ["busy", "lost"]


def test_jobs_that_a_cluster_holds_are_reached_without_the_main_process(cli, workdir):
    jobs = {"a-seed1": {"config": {}, "preset": None}}
    (workdir / ".submitit").mkdir()
    (workdir / ".order-abc-0").touch()
    (workdir / "sweep.json").write_text(
        json.dumps({"format_version": 3, "jobs": jobs, "launcher": []})
    )
    assert "a-seed1 will not run" in cli("stop run_dir=a-seed1").stderr
    assert [path.name for path in workdir.glob(".stop*")] == [".stop-abc-a-seed1"]
    assert "will end as it starts" in cli("stop run_dir=.").stderr
    assert (workdir / ".stop-abc").exists()


def test_a_trial_goes_on_with_its_study_and_an_evaluation_is_not_resumed(cli, workdir, monkeypatch):
    def answer(beats):
        for path in beats:
            (workdir / path / ".pulse").unlink()

    monkeypatch.setattr(stop, "_wait_for", answer)
    write_live_run(workdir / "study/trials/3/seed1", [1])
    (workdir / "study/study.json").touch()
    assert cli("stop run_dir=study/trials/3").stderr.endswith("mode=resume run_dir=study\n")
    (workdir / "study/evaluations").mkdir()
    beat(workdir / "study/evaluations")
    assert cli("stop run_dir=study/evaluations").stderr.endswith("has stopped.\n")
