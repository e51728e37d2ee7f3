"""What saving costs, and when the timer does it. The clock here is a made-up one."""

import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest

from rl_runner import train
from rl_runner.training import keeping
from rl_runner.training import supervisor as supervision
from rl_runner.training.collector import Collector
from tests.experiment.interruptions import ROOT, walk_config

PEAKS = """
import resource
from rl_runner import train
from rl_runner.training.supervisor import Supervisor
from tests.experiment.interruptions import walk_config

def save_a_full_buffer(run, save=Supervisor.save):
    store = run.trainer.store
    store.frames[:], store.added = 1, store.capacity
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    save(run)
    print(before, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    raise SystemExit

Supervisor.save = save_a_full_buffer
sizes = {"total_timesteps": 2_000_000, "checkpoint_interval": 4}
screen = "tests.resume.envs:Screen"
train(walk_config("dqn", "run", {"buffer_capacity": 2_000_000}, env_id=screen, **sizes))
"""


@pytest.mark.parametrize("seconds_to_save", [0.01, 12])
def test_the_timer_saves_within_five_minutes_and_takes_under_a_twentieth(
    workdir, monkeypatch, seconds_to_save
):
    clock, saved_at = SimpleNamespace(now=0.0), []
    step, write = Collector.step, keeping.write_checkpoint

    def slow_step(collector, actions):
        clock.now += 10
        return step(collector, actions)

    def slow_write(path, contents):
        if path.name == "last.pt":
            clock.now += seconds_to_save
            saved_at.append(clock.now)
        write(path, contents)

    monkeypatch.setattr(supervision, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Collector, "step", slow_step)
    monkeypatch.setattr(keeping, "write_checkpoint", slow_write)
    train(walk_config("a2c", "run", total_timesteps=480, eval_interval=0))
    assert clock.now > 1200
    assert max(later - earlier for earlier, later in pairwise([0, *saved_at])) <= 300
    by_the_timer = saved_at[:-1]
    assert min(later - earlier for earlier, later in pairwise(by_the_timer)) > 20 * seconds_to_save


@pytest.mark.slow
def test_saving_half_a_gigabyte_of_replay_makes_no_copy_of_it(process, workdir):
    outcome = process(sys.executable, "-c", PEAKS, PYTHONPATH=str(ROOT))
    assert outcome.status == 0, outcome.stderr
    path = workdir / "run" / "checkpoints" / "last.pt"
    size = path.stat().st_size
    path.unlink()
    before, after = map(int, outcome.stdout.split())
    assert size > 500e6
    assert after < 1.1 * before
