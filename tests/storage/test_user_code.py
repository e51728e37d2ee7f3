"""A run's record of the user's code."""

import hashlib
import subprocess
from pathlib import Path

import pytest

from tests.experiment.interruptions import train_through, train_until, walk_config

METHOD = "from helper import Base\nimport numpy\nclass Mine(Base): pass\n"
HELPER = "from rl_runner.algorithms import DQN\nclass Base(DQN): pass\n"


@pytest.fixture
def config(module):
    module("method", METHOD), module("helper", HELPER), module("unused", "")
    return lambda name: walk_config("method:Mine", name, env_id="CartPole-v1", env_kwargs={})


def test_the_named_files_and_their_helpers_are_copied_and_an_edit_shows(config):
    run = train_until(config("run"), 52)
    copies = {file.name: file.read_text() for file in Path("run/code").iterdir()}
    assert copies == {"method.py": METHOD, "helper.py": HELPER}
    assert run.record["code"]["helper.py"] == hashlib.sha256(HELPER.encode()).hexdigest()
    Path("helper.py").write_text(edited := HELPER + "RATE = 2\n")
    with pytest.warns(UserWarning, match=r"not exact: helper\.py has been edited"):
        train_through(config("run"))
    assert [Path(f"run/{n}/helper.py").read_text() for n in ("code", "code-2")] == [HELPER, edited]


def test_the_tree_is_dirty_by_a_tracked_change_or_by_code_that_is_not_committed(config):
    def git(*words):
        identity = ("-c", "user.name=a", "-c", "user.email=a@example.org")
        subprocess.run(["git", *identity, *words], check=True, capture_output=True)

    def is_dirty(name):
        return train_through(config(name)).record["git_dirty"]

    git("init"), git("add", "method.py", "unused.py"), git("commit", "-m", "first")
    assert is_dirty("one") is True
    git("add", "helper.py"), git("commit", "-m", "second")
    assert is_dirty("two") is False
    Path("unused.py").write_text("# edited")
    assert is_dirty("three") is True
