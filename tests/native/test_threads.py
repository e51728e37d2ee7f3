"""Threads in native code change no number, and under `auto` take only idle cores."""

import ctypes
import os
import threading
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch.nn import functional

from rl_runner import TrainConfig
from rl_runner.native.runtime import threads
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.native.runtime.support import support
from rl_runner.system import machine
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until
from tests.native.side_by_side import Cases, gradients


def helped():
    return ctypes.c_long.in_dll(support(find_compiler()), "ranges_done_by_helpers").value


def draw():
    return {
        "x": torch.randn(3, 130, 192),
        "w": torch.randn(3, 192, 150),
        "long": torch.randn(150_001),
        "images": torch.randn(11, 16, 14, 14),
        "filters": torch.randn(32, 16, 3, 3),
    }


CASES = {
    "by rows": lambda t: t.x[0].mT @ t.w[0, :130],
    "by columns, in a stack": lambda t: t.x @ t.w,
    "with zeros": lambda t: (t.x - 0.5).relu() @ t.w[..., :128],
    "narrow": lambda t: t.x.repeat(1, 4, 1) @ t.w[..., :2],
    "a loop": lambda t: (t.long * t.long + 1).log() * t.long + 2,
    "sums of rows": lambda t: (t.x * 2).repeat(2, 1, 1).sum(2),
    "a convolution": lambda t: gradients(functional.conv2d, t.images, t.filters),
}


def test_any_number_of_threads_gives_the_same_bits():
    cases, found, before = Cases(CASES, draw, draws=1), [], helped()
    for name in CASES:
        cases.check(name, rtol=1e-3, atol=1e-2)
    tensors, running = list(draw().values()), psutil.Process().num_threads()
    for count in (1, 2, 5):
        with threads.native_threads(find_compiler(), count):
            for _ in range(20):
                cases.program.arena.fill_(255)
                found.append([each.numpy().tobytes() for each in cases.program(tensors)])
            assert psutil.Process().num_threads() == running + count - 1
    assert all(each == found[0] for each in found)
    assert helped() > before


@pytest.mark.slow
def test_a_fork_goes_on_without_the_threads():
    cases, tensors = Cases({"case": CASES["by rows"]}, draw, draws=1), list(draw().values())
    with threads.native_threads(find_compiler(), 3):
        expected = cases.program(tensors)[0].numpy().tobytes()
        if not (child := os.fork()):
            is_same = cases.program(tensors)[0].numpy().tobytes() == expected
            support(find_compiler()).dismiss()
            os._exit(not is_same)
    assert os.waitpid(child, 0)[1] == 0


WIDE = {"hidden_sizes": [256, 256], "batch_size": 128, "learning_starts": 20}
RUNS = {
    "sac": {"env_id": "Pendulum-v1", "algo_kwargs": WIDE},
    "dqn": {"env_id": "tests.algorithms.method_envs:Dot", "algo_kwargs": WIDE},
    "ppo": {
        "env_id": "rl_runner.envs.classic_tensors:CartPole",
        "num_envs": 256,
        "total_timesteps": 8192,
        "algo_kwargs": {"num_steps": 8, "minibatch_size": 1024, "update_epochs": 2},
    },
}


@pytest.mark.slow
@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("algo", RUNS)
def test_a_run_has_the_same_weights_on_one_two_and_five_and_resumes_exactly_on_others(cli, algo):
    def config(count, **more):
        fields = {"total_timesteps": 80, "eval_episodes": 1, "eval_interval": 0, **RUNS[algo]}
        return TrainConfig(algo=algo, threads=count, compile=True, **fields, **more)

    before = helped()
    alone = outcome_of(train_through(config(1)))
    assert helped() == before
    for count in (2, 5, "auto"):
        run = train_through(config(count))
        assert outcome_of(run) == alone
        assert run.config["threads"] == count
    assert helped() > before
    train_until(config(2, run_dir="stopped"), 40)
    assert cli("mode=resume run_dir=stopped threads=5").status == 0
    assert RunFiles("stopped").record["resumes"][0]["exact"]
    assert outcome_of(RunFiles("stopped")) == alone


@pytest.mark.parametrize(
    ("logical", "physical", "quota", "by_others", "left"),
    [
        (4, 4, 4, 0.0, 4),
        (4, 4, 4, 0.2, 4),
        (4, 4, 4, 1.0, 3),
        (4, 4, 4, 1.5, 2),
        (2, 2, 2, 1.0, 1),
        (2, 2, 2, 2.0, 1),
        (8, 4, 8, 0.0, 4),
        (8, 4, 8, 3.0, 1),
        (64, 64, 4, 3.0, 1),  # a container, whose other jobs share its quota
    ],
)
def test_the_cores_that_others_leave(monkeypatch, logical, physical, quota, by_others, left):
    clock = SimpleNamespace(now=0.0)
    own = min(1, logical - by_others)

    def times(percpu):
        return [SimpleNamespace(idle=clock.now * (logical - by_others - own) / logical)] * logical

    seconds = SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: own * clock.now)
    monkeypatch.setattr(machine, "time", seconds)
    monkeypatch.setattr(machine, "available_cores", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(logical)), raising=False)
    monkeypatch.setattr(psutil, "cpu_times", times)
    monkeypatch.setattr(psutil, "cpu_count", lambda **kind: physical if kind else logical)
    cores, clock.now = machine.CoreWatch(), 2.0
    assert cores.left_by_others() == left


def test_auto_follows_the_load_and_ends_with_the_run(monkeypatch):
    loads, allowed, is_done = iter([3, 1, 64]), [], threading.Event()

    def allow(helpers):
        allowed.append(helpers)
        if len(allowed) == 3:
            is_done.set()

    library = SimpleNamespace(allow=allow, dismiss=lambda: allowed.append("dismissed"))
    monkeypatch.setattr(threads, "support", lambda compiler: library)
    monkeypatch.setattr(threads, "_SECONDS_BETWEEN_LOOKS", 0.001)
    monkeypatch.setattr(machine.CoreWatch, "left_by_others", lambda self: next(loads, 1))
    with threads.native_threads(None, "auto"):
        assert is_done.wait(60)
    assert (allowed[:3], allowed[-1]) == ([2, 0, 7], "dismissed")
    assert "idle cores" not in [thread.name for thread in threading.enumerate()]
