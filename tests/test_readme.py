"""Every runner command in the README works, in the order that it is given."""

import re
import shlex
from itertools import groupby

import pytest

from tests.manual import example

SMALL_BUDGET = ["total_timesteps=10", "eval_episodes=1", "eval_max_steps=20"]


def runner_commands(markdown):
    """The arguments of each `python -m rl_runner` in a fenced code block."""
    blocks = re.findall(r"^ *```.*?\n(.*?)^ *```", markdown, re.MULTILINE | re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    commands = [
        list(words)
        for line in lines
        if "-m rl_runner" in line
        for _, words in groupby(shlex.split(line, comments=True), lambda word: word == "&&")
    ]
    return [words[3:] for words in commands if words[:3] == ["python", "-m", "rl_runner"]]


def trains(words):
    modes = [word.removeprefix("mode=") for word in words if word.startswith("mode=")]
    modes += [word for word in words[:1] if word.isalpha()]
    return bool(words) and set(modes) <= {"train"} and not {"--help", "--cfg"} & set(words)


def test_commands_are_found_wherever_they_stand():
    markdown = (
        "python -m rl_runner prose\n"
        "```sh\n"
        "pip install . && python -m rl_runner a=1 && python -m rl_runner 'b=2 3'  # it's a note\n"
        "python -m rl_runner eval \\\n  c=4\n"
        "python -m rl_runner.examples.script\n"
        "```\n"
    )
    commands = runner_commands(markdown)
    assert commands == [["a=1"], ["b=2 3"], ["eval", "c=4"]]
    assert [trains(words) for words in commands] == [True, True, False]


@pytest.mark.slow
def test_the_readmes_commands_run(cli, module, pytestconfig):
    module("my_envs", example("../README", "class Kiln"))
    commands = runner_commands((pytestconfig.rootpath / "README.md").read_text(encoding="utf-8"))
    assert any(trains(words) for words in commands)
    for words in commands:
        outcome = cli("", *words, *(SMALL_BUDGET if trains(words) else []))
        assert outcome.status == 0, f"{shlex.join(words)}\n{outcome.stderr}"
        assert outcome.stdout, shlex.join(words)


def test_the_readmes_config_trains(cli, pytestconfig, write):
    readme = (pytestconfig.rootpath / "README.md").read_text(encoding="utf-8")
    (text,) = re.findall(r"```yaml\n(.*?)```", readme, re.DOTALL)
    write("pong.yaml", text)
    env = cli.train("--config pong.yaml").config["env"]
    assert env["evaluation"]["repeat_action_probability"] == 0.25
