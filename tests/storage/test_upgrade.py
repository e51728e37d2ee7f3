"""A key that a stored config lacks takes its old value, whichever file it is read from."""

import shutil

import pytest
import torch

from rl_runner import InputError, load
from rl_runner.analysis.reading import read_runs
from rl_runner.storage import upgrade
from rl_runner.storage.checkpoints import read_checkpoint
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.manifest import read_manifest
from rl_runner.storage.upgrade import AddedKey, upgraded_config
from tests.experiment.interruptions import ROOT

SWEEP = ROOT / "tests/resume/format_1/sweep"
RUN = SWEEP / "dqn-walk-seed2"


@pytest.fixture
def added(monkeypatch):
    return lambda *rows: monkeypatch.setattr(upgrade, "ADDED_KEYS", [AddedKey(*r) for r in rows])


def test_a_key_is_added_only_beside_its_marker_and_never_over_a_value(added):
    added(("algo.new", 1, "algo.tau"), ("algo.other", 2, "algo.alpha"), ("limits", {}, "seed"))
    old = {"algo": {"tau": 0.5}, "seed": 0}
    assert upgraded_config(old) == {"algo": {"tau": 0.5, "new": 1}, "seed": 0, "limits": {}}
    assert old == {"algo": {"tau": 0.5}, "seed": 0}
    newer = {"algo": {"tau": 0.5, "new": None}, "seed": 0, "limits": {"a": 1}}
    assert upgraded_config(newer) == newer


def test_every_reader_goes_through_it(added, cli):
    added(("env.note", "as before", "env.id"))
    checkpoint = read_checkpoint(RUN / "checkpoints/last.pt")
    found = [
        RunFolder(RUN).read_config().env_kwargs["note"],
        checkpoint["config"]["env"]["note"],
        checkpoint["run"]["best"]["config"]["env"]["note"],
        read_checkpoint(RUN / "checkpoints/best.pt")["config"]["env"]["note"],
        read_manifest(SWEEP).jobs["dqn-walk-seed3"]["config"]["env"]["note"],
        read_runs(RUN)[0].settings["env.note"],
        cli.resolve(f"--config {RUN}/config.yaml")["env"]["note"],
    ]
    assert found == ["as before"] * 7
    assert RunFolder(RUN).read_record()["format_version"] == upgrade.FORMAT_VERSION


def test_a_renamed_attribute_is_refused_and_not_started_afresh(workdir):
    path = shutil.copytree(RUN, workdir / "run") / "checkpoints/last.pt"
    checkpoint = torch.load(path)
    algorithm = checkpoint["trainer"]["algorithm"]
    algorithm["frozen"] = algorithm.pop("target")
    torch.save(checkpoint, path)
    with pytest.raises(InputError, match="has frozen where the algorithm now has target"):
        load("run")
