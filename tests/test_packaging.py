"""Installed from a wheel or a git URL, the program runs in another folder, on its own conf/."""

import shutil
import sys
from pathlib import Path

import pytest

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


@pytest.fixture
def source(workdir, pytestconfig):
    """A copy of the tree, with a mark in its code and in its conf/ that the checkout lacks."""
    root, copy = pytestconfig.rootpath, workdir / "source"
    for folder in ("rl_runner", "conf", "tests"):
        shutil.copytree(root / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in root.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, copy)
    with (copy / "conf" / "env" / "pendulum.yaml").open("a") as file:
        file.write("\ng: 9.125\n")
    with (copy / "rl_runner" / "__init__.py").open("a") as file:
        file.write("\nimport sys\nprint('running', __file__, file=sys.stderr)\n")
    return copy


@pytest.fixture
def succeed(process):
    def run(*command):
        outcome = process(*map(str, command))
        assert outcome.status == 0, outcome.stdout + outcome.stderr

    return run


def wheel(source, succeed):
    succeed(*PIP, "wheel", *OFFLINE, "--wheel-dir", "dist", source)
    (built,) = Path("dist").glob("*.whl")
    return built


def git_url(source, succeed):
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    succeed(*git, "init")
    succeed(*git, "add", ".")
    succeed(*git, "commit", "--no-verify", "--no-gpg-sign", "-m", "Copy the tree")
    return f"git+{source.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_installed_copy_trains(package, source, succeed, process, workdir, monkeypatch):
    site, elsewhere = workdir / "site", workdir / "elsewhere"
    succeed(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, package(source, succeed))
    shipped = {path.relative_to(source) for path in source.glob("conf/**/*.yaml")}
    shutil.rmtree(source)
    installed = site / "rl_runner"
    assert {path.relative_to(installed) for path in installed.rglob("*.yaml")} == shipped
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {
        "rl_runner",
        "bin",
    }
    assert (site / "bin" / "rl-runner").is_file()

    elsewhere.mkdir()
    monkeypatch.chdir(elsewhere)
    line = "algo=td3 env=pendulum total_timesteps=10 eval_episodes=1 eval_max_steps=20"
    outcome = process(sys.executable, "-m", "rl_runner", *line.split(), PYTHONPATH=str(site))
    assert outcome.run.config["env"]["g"] == 9.125
    assert f"running {installed / '__init__.py'}" in outcome.stderr
    assert "preset td3_pendulum" in outcome.stderr
