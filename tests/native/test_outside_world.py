"""Code that reads the world outside Python is never frozen, and pure code is not taken for it."""

import cProfile
import ctypes
import json
import logging
import math
import os
import random
import re
import socket
import sqlite3
import time
import warnings
from collections import Counter, namedtuple
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum
from fractions import Fraction
from functools import cache, lru_cache, partial, reduce
from pathlib import Path
from threading import Lock
from time import perf_counter

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions, nn

from rl_runner import Callback, TensorEnv, TrainConfig, algorithms, train
from rl_runner.errors import InputError
from rl_runner.experiment import compilation
from rl_runner.native.runtime.backends import RehearsalBackend
from rl_runner.native.runtime.compiler import find_compiler
from tests.conftest import RunFiles
from tests.native.test_tracing import Owner, native

pytestmark = pytest.mark.usefixtures("workdir", "unoptimised")

MEMORY = ctypes.c_float(2)
POINTER, C_FUNCTION = ctypes.pointer(MEMORY), ctypes.pythonapi.Py_IsInitialized
CLOCK, LOCK, VARIABLE = partial(time.time), Lock(), ContextVar("two", default=2)


def from_a_socket():
    one, other = socket.socketpair()
    with one, other:
        one.send(b"\x02")
        return other.recv(1)[0]


def from_a_database():
    connection = sqlite3.connect(":memory:")
    (number,) = connection.execute("select 2").fetchone()
    connection.close()
    return number


def whatever_happens():
    try:
        return float(Path("two").read_text())
    except Exception:
        return 0


OUTSIDE = {
    "a file": (lambda: float(Path("two").read_text()), "io.open"),
    "whether a file is there": (lambda: Path("two").exists(), "os.stat|os.access"),
    "a file, with errors caught": (whatever_happens, "io.open"),
    "a folder": (lambda: len(os.listdir()), "os.listdir"),
    "a file, by NumPy": (lambda: float(np.loadtxt("two")), "calls (os|io)"),
    "a file, by NumPy's own C": (lambda: float(np.fromfile("two", sep=" ")[0]), "numpy.*fromfile"),
    "a file, by torch": (lambda: torch.from_file("two", size=1, dtype=torch.uint8), "from_file"),
    "the clock": (lambda: time.time(), "time.time"),
    "the clock, by another name": (lambda: perf_counter(), "time.perf_counter"),
    "the clock, in a partial": (lambda: CLOCK(), "CLOCK"),
    "the date": (lambda: datetime.now().year, "datetime.now"),
    "the date, by NumPy": (lambda: int(np.datetime64("now").astype(int)), "datetime64"),
    "a function that is handed on": (lambda: len(list(map(os.stat, ["two"]))), "os.stat"),
    "a socket": (from_a_socket, "socket"),
    "a database": (from_a_database, "sqlite3"),
    "a fresh generator of NumPy's": (lambda: np.random.default_rng().random(), "os.urandom"),
    "a fresh generator of Python's": (lambda: random.Random().random(), "Random.seed"),
    "a C function": (lambda: C_FUNCTION(), "object C_FUNCTION"),
    "a context variable": (lambda: VARIABLE.get(), "object VARIABLE"),
    "a C pointer": (lambda: POINTER[0], "object POINTER"),
}


def obstacle_to(read):
    owner = Owner(lambda self, x: x * read(), backend := RehearsalBackend(find_compiler()))
    for _ in range(6):
        owner.run(torch.ones(3))
    return backend.obstacle


@pytest.mark.parametrize(("read", "reason"), OUTSIDE.values(), ids=OUTSIDE)
def test_it_runs_eagerly_from_the_first_call(read, reason):
    Path("two").write_text("2")
    assert re.search(f"({reason}).*outside Python", obstacle_to(read))


def test_tracing_uses_up_no_message_and_names_the_line():
    one, other = socket.socketpair()
    with one, other:
        one.send(bytes(range(20)))
        owner = native(lambda self, x: x * os.read(self.descriptor, 1)[0])
        backend, owner.descriptor = owner.backend, other.fileno()
        assert [owner.run(torch.ones(3))[0] for _ in range(8)] == list(range(8))
    assert re.search(r"os.read.*\(test_outside_world.py, line \d+\)$", backend.obstacle)


def test_a_file_that_is_read_once_and_kept_stays_native():
    def body(self, x):
        if not hasattr(self, "weight_of_file"):
            self.weight_of_file = float(Path("two").read_text())
        return x * self.weight_of_file

    Path("two").write_text("2")
    owner = native(body)
    assert [owner.run(torch.ones(3))[0] for _ in range(3)] == [2] * 3
    assert [kernel.calls for kernel in owner.backend.kernels.values()] == [2]


@dataclass(frozen=True)
class Options:
    time: float = 2.0


class Mode(Enum):
    TWO = 2


Pair = namedtuple("Pair", "left right")
OPTIONS, PATTERN, STARTED = Options(), re.compile(r"\d"), datetime(2000, 1, 2)
LAYERS = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3), nn.GELU()).requires_grad_(False)


def with_messages():
    logging.getLogger(__name__).warning("once")
    print("once")
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")
        warnings.warn("once", stacklevel=1)
    return 2


def with_a_lock():
    with LOCK:
        return 2


def with_distributions():
    normal = distributions.Normal(torch.zeros(3), 1.0, validate_args=False)
    return normal.log_prob(normal.rsample()) + normal.entropy()


PURE = {
    "math": lambda: math.sqrt(2) + float(Fraction(1, 2)) + reduce(max, map(abs, [1, -2])),
    "NumPy": lambda: float(np.linalg.norm(np.linspace(0, 1, 3)) + np.prod([1, 2]) + np.sin(1)),
    "an attribute with a module's name": lambda: replace(OPTIONS, time=OPTIONS.time).time,
    "containers": lambda: Counter("aa")["a"] + Pair(1, 2).right + deepcopy([Mode.TWO])[0].value,
    "text": lambda: json.loads(PATTERN.findall(f"{2:d}".strip())[0]) + STARTED.day,
    "an array as text": lambda: len(str(np.ones(2))),
    "messages": with_messages,
    "a lock": with_a_lock,
    "distributions": with_distributions,
    "layers": lambda: LAYERS(torch.einsum("i,j->j", torch.ones(2), torch.ones(3))),
}


@pytest.mark.parametrize("read", PURE.values(), ids=PURE)
def test_pure_code_stays_native(read):
    assert obstacle_to(read) is None


@pytest.mark.parametrize("remembering", [cache, lru_cache(4)])
def test_a_file_that_is_remembered_stays_native_until_it_is_forgotten(remembering):
    read = remembering(lambda name: float(Path(name).read_text()))
    Path("weight").write_text("2")
    Path("other").write_text("5")
    read("weight")
    owner = native(lambda self, x: x * read("weight"))
    assert [owner.run(torch.ones(3))[0] for _ in range(3)] == [2] * 3
    read("other")
    Path("weight").write_text("3")
    assert (owner.run(torch.ones(3))[0], owner.backend.changes) == (2, 0)
    read.cache_clear()
    assert owner.run(torch.ones(3))[0] == 3


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        obstacle_to(lambda: 2)
        with_a_lock()
    assert with_a_lock.__code__ in [entry.code for entry in profile.getstats()]


class Priced(TensorEnv):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    max_episode_steps, noise_size = 1, 1

    def start(self, noise):
        return noise

    def transition(self, state, actions, noise):
        return state, torch.full((len(state),), float(Path("price").read_text())), actions < 0

    def observe(self, state):
        return state


class BriefRise(Callback):
    def on_collect_end(self, progress, result):
        Path("price").write_text("7" if progress.global_step == 20 else "1")


def config(algo, env_id, **fields):
    settings = {"hidden_sizes": [4], "batch_size": 4, "learning_starts": 8, "train_frequency": 1}
    fields |= {"total_timesteps": 24, "eval_interval": 0, "eval_episodes": 1}
    return TrainConfig(algo=algo, env_id=env_id, algo_kwargs=settings, **fields)


@pytest.mark.slow
def test_a_tensor_env_sees_a_file_that_changes_for_one_step():
    Path("price").write_text("1")
    with pytest.warns(UserWarning, match="tensor env is not compiled.*io.open"):
        run = train(config("dqn", f"{__name__}:Priced", compile=True), [BriefRise()])
    assert RunFiles(run.run_dir).values("episode_return") == [1] * 20 + [7] + [1] * 3


def test_a_loss_that_reads_a_file_learns_the_eager_weights(register, monkeypatch):
    class Reading(algorithms.DQN):
        def compute_loss(self, batch, noise):
            metrics = super().compute_loss(batch, noise)
            return metrics | {"loss": metrics["loss"] * float(Path("price").read_text())}

    def weights(choice):
        run = train(config("mine", "tests.resume.envs:Walk", compile=choice), [BriefRise()])
        return RunFiles(run.run_dir).weights()

    register(Reading)
    monkeypatch.setattr(compilation, "_COMPILING_COSTS", 0)
    Path("price").write_text("1")
    with pytest.warns(UserWarning, match="Running eagerly.*io.open"):
        assert weights("auto") == weights(False)
    with pytest.raises(InputError, match=r"io.open.*compile=false"):
        weights(True)
