"""Signals: save, say how to go on, and exit with 128+N."""

import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rl_runner import Callback, train
from rl_runner.training.supervisor import Supervisor
from tests.conftest import RunFiles
from tests.experiment.interruptions import (
    ROOT,
    at_step,
    outcome_of,
    signal_at,
    train_through,
    walk_config,
)
from tests.quick import named
from tests.resume.envs import Walk

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]


@pytest.mark.parametrize(
    "number", named(SIGNALS, quick=[signal.SIGINT, signal.SIGTERM]), ids=lambda number: number.name
)
def test_a_signal_saves_at_the_next_step(cli, experiment, straight, number):
    handlers = [signal.getsignal(each) for each in SIGNALS]
    with signal_at(44, number):
        outcome = cli(experiment)
    run = RunFiles("run")
    assert (outcome.status, outcome.stdout) == (128 + number, "")
    assert f"Stopped by {number.name} at step 44" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert (run.record["status"], run.record["reason"]) == ("interrupted", number.name)
    assert run.record["global_step"] == run.checkpoint()["global_step"] == 44
    assert [signal.getsignal(each) for each in SIGNALS] == handlers
    assert outcome_of(train_through(walk_config("dqn", "run"))) == straight


def test_under_nohup_a_hangup_changes_nothing(cli, experiment, straight):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with signal_at(44, signal.SIGHUP):
            assert outcome_of(cli(experiment).run) == straight
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_an_env_forks_can_be_terminated_and_the_run_goes_on(
    cli, experiment, straight
):
    def restart_a_simulator():
        child.start()
        child.terminate()
        child.join(60)

    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,), daemon=True)
    with at_step(44, restart_a_simulator):
        assert outcome_of(cli(experiment).run) == straight
    assert child.exitcode == -signal.SIGTERM


def test_the_printed_command_resumes_the_run(cli, experiment, straight):
    with signal_at(44):
        printed = cli("--config experiment.yaml", 'output_dir="Zoë\'s runs, lr=1"').stderr
    words = shlex.split(printed.splitlines()[-1])
    assert words[-2] == "mode=resume"
    outcome = cli("", *words[-2:])
    assert "from step 44 of 96" in outcome.stderr
    assert outcome.run.path.parent.name == "Zoë's runs, lr=1"
    assert outcome_of(outcome.run) == straight


def test_a_second_ctrl_c_stops_at_once(cli, experiment, straight):
    def press_twice():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    with at_step(44, press_twice):
        outcome = cli(f"{experiment} checkpoint_interval=40")
    run = RunFiles("run")
    assert (outcome.status, run.record["status"]) == (130, "interrupted")
    assert run.checkpoint()["global_step"] == 40
    assert "mode=resume run_dir=run" in outcome.stderr
    assert outcome_of(cli("resume run_dir=run").run) == straight


def test_a_repeated_sigterm_does_not_cut_the_save_short(cli, experiment, monkeypatch):
    save = Supervisor.save
    monkeypatch.setattr(
        Supervisor, "save", lambda run: (signal.raise_signal(signal.SIGTERM), save(run))
    )
    with signal_at(44):
        assert cli(experiment).status == 143
    assert RunFiles("run").checkpoint()["global_step"] == 44


def test_a_launchers_handler_runs_once_the_run_is_saved_and_free(cli, experiment, straight):
    seen = []

    def requeue(number, frame):
        seen.append((number, RunFiles("run").record["status"]))
        seen.append(outcome_of(train_through(walk_config("dqn", "run"))))

    before = signal.signal(signal.SIGUSR2, requeue)
    try:
        with signal_at(44, signal.SIGUSR2):
            assert cli(experiment).status == 128 + signal.SIGUSR2
        assert signal.getsignal(signal.SIGUSR2) is requeue
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert seen == [(signal.SIGUSR2, "interrupted"), straight]


@pytest.mark.parametrize("evaluated_step", named([60, 96], quick=[60]), ids=["midway", "last"])
def test_a_signal_abandons_an_evaluation_and_resuming_repeats_it(
    workdir, monkeypatch, straight, evaluated_step
):
    step, armed, steps_evaluated = Walk.step, [], []

    def step_and_signal(env, action):
        if armed and env.role == "evaluation":
            steps_evaluated.append(action)
            signal.raise_signal(signal.SIGTERM)
        return step(env, action)

    monkeypatch.setattr(Walk, "step", step_and_signal)
    with at_step(evaluated_step, lambda: armed.append(True)), pytest.raises(SystemExit):
        train(walk_config("dqn", "run"))
    run = RunFiles("run")
    assert len(steps_evaluated) == run.config["eval_episodes"]  # one step of each env
    assert run.checkpoint()["global_step"] == evaluated_step
    assert run.rows("eval_return_mean")[-1]["global_step"] < evaluated_step
    armed.clear()
    assert train(walk_config("dqn", "run")).metrics["steps_per_second"] > 0
    assert outcome_of(run) == straight


def test_a_signal_that_comes_too_late_leaves_the_run_finished(workdir, straight):
    class Late(Callback):
        def on_train_end(self, progress, result):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit) as stop:
        train(walk_config("dqn", "run"), [Late()])
    assert stop.value.code == 143
    assert outcome_of(RunFiles("run")) == straight


def test_a_run_in_another_thread_does_without_signals(workdir, straight):
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(train_through, walk_config("dqn", "run")).result()
    assert outcome_of(run) == straight


@pytest.mark.slow
def test_a_live_process_holds_its_folder_until_a_signal_ends_it(cli, experiment):
    line = f"{experiment} total_timesteps=1e9 eval_interval=0"
    command = [sys.executable, "-m", "rl_runner", *line.split()]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as child:
        try:
            assert any(text.startswith("Training") for text in child.stderr)
            second = cli("resume run_dir=run")
            child.terminate()
            last_words = child.stderr.read()
            assert child.wait() == 143, last_words
        finally:
            child.kill()
    assert second.status == 2
    assert "in use by a running process" in second.stderr
    assert last_words.splitlines()[-1].endswith("rl_runner mode=resume run_dir=run")
    run = RunFiles("run")
    assert (run.record["status"], run.record["resumes"]) == ("interrupted", [])
    assert run.checkpoint()["global_step"] == run.record["global_step"]
