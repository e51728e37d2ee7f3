"""The cache of compiled code."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from rl_runner import InputError
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.native.runtime.support import support

SOURCE = 'extern "C" int answer() { return 42; }'
RUN = "algo=a2c env=cartpole preset=none compile=true algo.hidden_sizes=[8]"

WRAPPER = """#!/bin/sh
case " $* " in *" -shared "*) echo built >> {log}; sleep {pause};; esac
exec {compiler} "$@"
"""
# Each says that it is ready, and then waits for the word to go.
CONTENDER = """
import sys
from rl_runner.native.runtime.compiler import find_compiler
compiler = find_compiler()
print("ready", flush=True)
input()
print(compiler.load(sys.argv[1]).answer())
"""


@pytest.fixture
def count_builds(cache, tmp_path, monkeypatch):
    """Names a wrapper in CXX, and gives a function that says how often it has compiled."""

    def install(pause=0):
        log, script = tmp_path / "builds", tmp_path / "counting-c++"
        real = shlex.quote(find_compiler().command[0])
        script.write_text(WRAPPER.format(log=shlex.quote(str(log)), pause=pause, compiler=real))
        script.chmod(0o755)
        log.touch()
        monkeypatch.setenv("CXX", shlex.quote(str(script)))
        return lambda: len(log.read_text().splitlines())

    return install


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_runs_that_differ_in_scalars_share_entries_and_other_shapes_do_not(cli, count_builds):
    builds = count_builds()
    first = cli.small(RUN)
    cold = builds()
    assert f"Compiling {cold - 1} kernels" in first.stderr  # and the library of the guards
    second = cli.small(f"{RUN} seed=3 algo.learning_rate=0.01 algo.gamma=0.5 algo.ent_coef=0.2")
    assert builds() == cold > 0
    assert "Compiling" not in second.stderr
    assert second.run.weights() != first.run.weights()
    cli.train(f"{RUN} algo.num_steps=4")
    assert builds() == cold + 1  # acting has the shapes that it had


def test_the_key_has_the_source_the_compiler_the_cpu_and_torch(monkeypatch):
    compiler = find_compiler()
    entries = {
        compiler.entry_for(SOURCE),
        compiler.entry_for(SOURCE + "\n"),
        replace(compiler, command=(*compiler.command, "-O3")).entry_for(SOURCE),
        replace(compiler, target=compiler.target + "\n#define __NEW_CPU__ 1").entry_for(SOURCE),
    }
    monkeypatch.setattr(torch, "__version__", "0.1")
    assert len({*entries, compiler.entry_for(SOURCE)}) == 5
    assert "#define __VERSION__" in compiler.target


@pytest.mark.slow
def test_processes_that_start_together_compile_once(count_builds):
    builds = count_builds(pause=0.5)
    command, pipe = [sys.executable, "-c", CONTENDER, SOURCE], subprocess.PIPE
    jobs = [subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) for _ in range(2)]
    try:
        assert [job.stdout.readline() for job in jobs] == ["ready\n"] * 2
        for job in jobs:
            print(file=job.stdin, flush=True)
        assert [job.communicate(timeout=120)[0] for job in jobs] == ["42\n"] * 2
    finally:
        for job in jobs:
            job.kill()
    assert builds() == 1


DAMAGE = {
    "cut short": (".so", lambda data: data[: len(data) // 2]),
    "empty": (".so", lambda data: b""),
    "one byte changed": (".so", lambda data: data[:4100] + bytes([data[4100] ^ 1]) + data[4101:]),
    "gone": (".so", None),
    "a wrong digest": (".sha256", lambda data: b"\xff" + data[1:]),
    "no digest": (".sha256", None),
}


@pytest.mark.parametrize(("suffix", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_rebuilt(suffix, damage, count_builds):
    builds, compiler = count_builds(), find_compiler()
    compiler.load(SOURCE)
    file = compiler.entry_for(SOURCE).with_suffix(suffix)
    data = file.read_bytes()
    file.unlink()  # this process has it mapped, so it must not be written over
    if damage:
        file.write_bytes(damage(data))
    assert not compiler.has_built(SOURCE)
    assert [compiler.load(SOURCE).answer() for _ in range(2)] == [42, 42]
    assert compiler.has_built(SOURCE)
    assert builds() == 2


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_does_not_stop_a_run(
    cli, count_builds, tmp_path, monkeypatch
):
    builds = count_builds()
    expected, cold = cli.train(RUN).weights(), builds()
    (tmp_path / "file").touch()  # stops root too, which permissions would not
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    support.cache_clear()  # as in a new process
    assert cli.train(RUN).weights() == expected
    assert builds() == 2 * cold


def test_the_cache_is_private_to_its_user(cache):
    find_compiler().load(SOURCE)
    assert os.stat(cache).st_mode & 0o077 == 0


def test_a_failed_build_shows_the_error_and_leaves_no_entry(cache):
    with pytest.raises(InputError, match=r"(?s)could not compile.*out of luck.*compile=false"):
        find_compiler().load("#error out of luck")
    assert not list(cache.glob("*.so"))
