"""The program as a user meets it: an empty folder, a command line, and the files of a run."""

import gc
import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium as gym
import pytest
import torch
import yaml
from platformdirs import user_cache_path

from rl_runner import registry
from rl_runner.cli.main import main
from rl_runner.native.runtime import compiler
from rl_runner.registry import AlgorithmSpec
from rl_runner.storage.sources import reads
from rl_runner.sweeps import driver_process

SHIPPED_ALGORITHMS = dict(registry._SPECS)
SMALL_BUDGET = "total_timesteps=40 eval_interval=0 eval_episodes=1 eval_max_steps=20"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("scores"):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    torch.set_num_threads(1)  # each worker has one core
    gc.freeze()  # or every full collection walks all that torch and the test modules have made


class RunFiles:
    """A run folder, read without any of rl_runner's code."""

    def __init__(self, path):
        self.path = Path(path)

    @property
    def config(self):
        return yaml.safe_load((self.path / "config.yaml").read_text())

    @property
    def record(self):
        return json.loads((self.path / "run.json").read_text())

    def rows(self, having="global_step"):
        rows = map(json.loads, (self.path / "metrics.jsonl").read_text().splitlines())
        return [row for row in rows if having in row]

    def values(self, metric):
        return [row[metric] for row in self.rows(metric)]

    def checkpoint(self, name="last"):
        return torch.load(self.path / "checkpoints" / f"{name}.pt", weights_only=True)

    def weights(self, name="last"):
        """The policy's tensors as bytes, so that == compares them exactly."""
        policy = self.checkpoint(name)["policy"]
        assert policy
        return {key: tensor.numpy().tobytes() for key, tensor in policy.items()}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def results(self):
        """The JSON line of each job, from a command that succeeded."""
        assert self.status == 0, self.stderr
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def result(self):
        (result,) = self.results
        return result

    @property
    def run(self):
        return RunFiles(self.result["run_dir"])


class CommandLine:
    """Runs the program in this process. `line` is split as by a shell; `words` are added whole."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line="", *words):
        self.capsys.readouterr()
        with pytest.MonkeyPatch.context() as patch:  # a user's command starts in a new process
            patch.setattr(registry, "_SPECS", dict(SHIPPED_ALGORITHMS))
            status = main([*shlex.split(line), *words])
        return Outcome(status, *self.capsys.readouterr())

    def small(self, line, *words):
        """Train on a small budget, which `line` may override."""
        return self(f"{SMALL_BUDGET} {line}", *words)

    def train(self, line, *words):
        return self.small(line, *words).run

    def evaluate(self, line, *words):
        return self(f"mode=eval {line}", *words).result["metrics"]

    def resolve(self, line):
        outcome = self(f"{line} --cfg job")
        assert outcome.status == 0, outcome.stderr
        return yaml.safe_load(outcome.stdout)

    def refusal(self, line, *words):
        """The message of a refusal, which must be short and leave nothing behind."""
        before = _entries()
        outcome = self(line, *words)
        assert outcome.status == 2, outcome.stderr
        assert outcome.stdout == ""
        assert "Traceback" not in outcome.stderr
        assert 1 <= len(outcome.stderr.splitlines()) <= 10, outcome.stderr
        assert _entries() == before
        return outcome.stderr


def _entries():
    return {path for path in Path.cwd().rglob("*") if "__pycache__" not in path.parts}


@pytest.fixture(scope="session", autouse=True)
def native_cache():
    """Beside the user's own, and shared by all runs and checkouts: entries go by their source."""
    folder = user_cache_path("rl_runner-tests")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield


@pytest.fixture(autouse=True)
def own_reads():
    """A function may keep what it has read for a later run, but not for another test's."""
    yield
    for function in [function for function in reads._readers if function[1] != reads.AT_IMPORT]:
        del reads._readers[function]
    reads.forget_traffic()
    reads.ENV_PACKAGES.clear()


@pytest.fixture
def register(monkeypatch):
    """Registers an algorithm class for this test, by default as `mine`."""
    monkeypatch.setattr(registry, "_SPECS", dict(registry._SPECS))
    return lambda kind, name="mine": registry.register_algorithm(AlgorithmSpec(name, kind))


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.fixture
def cli(workdir, capsys):
    level, handlers = logging.root.level, list(logging.root.handlers)
    yield CommandLine(capsys)
    # Hydra's reports set up logging, as a program that is about to exit may.
    logging.root.setLevel(level)
    logging.root.handlers[:] = handlers


@pytest.fixture
def run_files():
    return RunFiles


@pytest.fixture
def write(workdir):
    def write_file(name, text):
        path = workdir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    return write_file


@pytest.fixture
def module(write):
    """Writes a module into the current folder, and afterwards forgets that it was imported."""
    names = []
    yield lambda name, code: (names.append(name), write(f"{name}.py", textwrap.dedent(code)))
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def my_envs(workdir, pytestconfig):
    """Puts my_envs.py in the current folder, and afterwards forgets that it was imported."""
    shutil.copy(pytestconfig.rootpath / "tests" / "envs" / "my_envs.py", workdir)
    yield
    sys.modules.pop("my_envs", None)
    gym.registry.pop("Corridor-v0", None)


@pytest.fixture
def process(workdir):
    """Runs a real process in the current folder, with this Python's scripts and no PYTHONPATH."""

    def run(*command, **variables):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        environment["PATH"] = os.pathsep.join(
            [str(Path(sys.executable).parent), os.environ["PATH"]]
        )
        done = subprocess.run(
            command, env=environment | variables, capture_output=True, text=True, timeout=300
        )
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def idle_driver(monkeypatch):
    """For sweeps that start no job, which need not pay for the driver's imports."""
    monkeypatch.setattr(driver_process, "python_command", lambda *names: [sys.executable, "-c", ""])


@pytest.fixture
def unoptimised(monkeypatch):
    """Compiles several times sooner, for tests of what is traced rather than of the C++."""
    find = compiler._find_compiler

    def find_without_optimising(*arguments):
        found = find(*arguments)
        return found and replace(found, command=(*found.command, "-O0"))

    monkeypatch.setattr(compiler, "_find_compiler", find_without_optimising)
