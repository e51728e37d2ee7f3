"""All that a release offered is still there. If this fails, mend the code, not the JSON file."""

import json
import re
from pathlib import Path

import pytest

import rl_runner
from rl_runner import algorithms
from rl_runner.storage.upgrade import ADDED_KEYS
from tests.promises import interface
from tests.quick import named


@pytest.fixture(params=["643f352", "6c986f3"])
def release(request):
    return json.loads(Path(__file__).with_name(f"interface_{request.param}.json").read_text())


def breaks_in(released, today):
    """How a call that fitted the `released` parameters could go wrong with `today`'s."""
    by_name = {name: (kind, default) for name, kind, default in today}
    positional = [[name for name, kind, _ in side if "POS" in kind] for side in (released, today)]
    found = ["order"] if positional[1][: len(positional[0])] != positional[0] else []
    for name, kind, default in released:
        kind_now, default_now = by_name.pop(name, (None, None))
        if kind_now != kind or default not in (None, default_now):
            found.append(name)
    return found + [
        n for n, (kind, default) in by_name.items() if not default and "VAR" not in kind
    ]


@pytest.mark.parametrize(
    ("today", "breaks"),
    [
        (lambda a, b=1, c=2, *, d=3: 0, []),
        (lambda a=0, b=1: 0, []),
        (lambda a, c=2, b=1: 0, ["order"]),
        (lambda a, b=2: 0, ["b"]),
        (lambda a, *, b=1: 0, ["order", "b"]),
        (lambda a, b=1, *, c: 0, ["c"]),
    ],
)
def test_a_break_is_noticed(today, breaks):
    released = interface.parameters_of(lambda a, b=1: 0)
    assert breaks_in(released, interface.parameters_of(today)) == breaks


def test_every_name_takes_the_parameters_that_it_took(release):
    released, today = release["signatures"], interface.signatures()
    assert released.keys() - today.keys() == set()
    breaks = {name: breaks_in(parameters, today[name]) for name, parameters in released.items()}
    assert {name: found for name, found in breaks.items() if found} == {}


@pytest.mark.parametrize("name", ["ReplayBatch", "RolloutBatch", "UpdateResult"])
def test_a_tuple_gains_fields_only_at_its_end(release, name):
    released = release["signatures"][f"rl_runner.algorithms.{name}"]
    # Each is an upgrade step in the changelog.
    gained = {"RolloutBatch": ["valid", "extras"], "ReplayBatch": ["extras", "valid"]}.get(name, [])
    assert list(getattr(algorithms, name)._fields) == [field for field, _, _ in released] + gained


def test_every_key_has_the_default_that_it_had(release):
    today = interface.keys()
    required = ("algo", "env_id")  # which may gain a default
    assert {key: today.get(key) for key in release["keys"] if key not in required} == {
        key: default for key, default in release["keys"].items() if key not in required
    }


def test_every_newer_key_of_a_released_algorithm_says_what_old_runs_did(release):
    released = {key.partition(": ")[0] for key in release["keys"] if ": " in key}
    for entry in interface.keys().keys() - release["keys"].keys():
        algo, _, key = entry.rpartition(": ")
        if algo in ("", *released):
            markers = [added.beside for added in ADDED_KEYS if added.key == key]
            assert any(
                {marker, f"{algo}: {marker}"} & release["keys"].keys() for marker in markers
            ), f"{entry} needs a row in ADDED_KEYS"


def test_the_command_line_has_its_flags_groups_and_scripts(release):
    assert set(release["command_line"]) - set(interface.command_line()) == set()


@pytest.mark.parametrize("version", named([1, 2], quick=[2]))
def test_the_files_of_a_run_and_a_report_keep_their_keys(cli, run_files, pytestconfig, version):
    stored = pytestconfig.rootpath / "tests" / "resume" / f"format_{version}"
    released = run_files(stored / "sweep" / "dqn-walk-seed1")
    run = cli(f"--config {released.path / 'config.yaml'}").run
    assert run.record.keys() >= released.record.keys()
    assert run.checkpoint().keys() >= released.checkpoint().keys()
    assert set().union(*run.rows()) >= set().union(*released.rows())
    summary = Path(cli(f"report run_dir={run.path}").result["report_dir"], "summary.csv")
    columns = "algo,env,seeds,mean,std,mean_ci_low,mean_ci_high,median,iqm,iqm_ci_low,iqm_ci_high"
    assert set(summary.read_text().splitlines()[0].split(",")) >= set(columns.split(","))


def test_the_version_is_one_everywhere(cli, capsys):
    assert re.fullmatch(r"\d+\.\d+\.\d+", rl_runner.__version__)
    assert (
        cli.train("algo=a2c env=cartpole").record["versions"]["rl-runner"] == rl_runner.__version__
    )
    with pytest.raises(SystemExit):
        cli("--version")
    assert capsys.readouterr().out == f"rl_runner {rl_runner.__version__}\n"
