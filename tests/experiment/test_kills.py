"""SIGKILL at random moments. A moment is the n-th function call, so it needs no clock."""

import multiprocessing
import os
import random
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from rl_runner import train
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, walk_config
from tests.tiny_envs import ALGORITHMS


def train_and_die(config, fatal_call, pipe=None):
    """Without a fatal call, send the calls at which training began, and the span of each save."""
    calls, starts, marks = 0, [], []

    def count(frame, event, argument):
        nonlocal calls
        calls += 1
        if calls == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)
        if frame.f_code.co_name == "start_episodes":
            starts.append(calls)
        is_edge = event in ("call", "return") and frame.f_code.co_name == "write_checkpoint"
        if is_edge and frame.f_locals["path"].name == "last.pt":
            marks.append(calls)

    sys.setprofile(count)
    train(config)
    sys.setprofile(None)
    pipe.send((starts[0], list(zip(marks[::2], marks[1::2], strict=True))))


def state_of(folder):
    if (folder / "checkpoints" / ".last.pt.partial").exists():
        return "in mid-save"
    if (folder / "checkpoints" / "last.pt").exists():
        return "between checkpoints"
    return "before the first checkpoint" if (folder / "config.yaml").exists() else "at start-up"


@pytest.mark.slow
def test_fifty_killed_runs_all_resume_to_the_straight_result(cli):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pytest", "rl_runner.api.named", "rl_runner.storage.trackers.tensorboard"]
    )

    def config_for(algo, name):
        return walk_config(algo, Path(name).absolute(), checkpoint_interval=28)

    def exit_code_of(*arguments):
        child = context.Process(target=train_and_die, args=arguments)
        child.start()
        child.join()
        return child.exitcode

    moments, (receiver, sender) = {}, context.Pipe()
    for algo in ALGORITHMS:
        assert exit_code_of(config_for(algo, algo), None, sender) == 0
        moments[algo] = receiver.recv()
    draw, states = random.Random(0), Counter()
    for number in range(50):
        algo = ALGORITHMS[number % len(ALGORITHMS)]
        start, saves = moments[algo]
        first, last = saves[0][0], saves[-1][1]
        spans = [(1, start), (start, first), draw.choice(saves), (first, last), (first, last)]
        fatal_call = draw.randrange(*spans[number // 10])
        config = config_for(algo, f"killed{number}")
        assert exit_code_of(config, fatal_call) == -signal.SIGKILL
        states[state := state_of(Path(config.run_dir))] += 1
        if state == "at start-up" or draw.random() < 0.5:
            train(config)
        else:
            assert cli(f"resume run_dir=killed{number}").status == 0
        run = RunFiles(config.run_dir)
        assert outcome_of(run) == outcome_of(RunFiles(algo)), (algo, fatal_call, state)
        assert not list(run.path.rglob("*.partial"))
    print(dict(states))
    assert min(states["in mid-save"], states["before the first checkpoint"]) >= 5, states
