"""A damaged, foreign or newer file is refused, and the run's folder is left as it was."""

import json
import os
import pickle
import shutil

import pytest
import torch

from rl_runner import InputError, load
from tests.experiment.interruptions import outcome_of, refusal_of, train_through, walk_config
from tests.quick import named
from tests.resume.envs import Walk


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def edited(edit):
    def damage(path):
        checkpoint = torch.load(path)
        edit(checkpoint)
        torch.save(checkpoint, path)

    return damage


def flip_a_bit_of_a_weight(path):
    data = bytearray(path.read_bytes())
    weights = next(t for name, t in torch.load(path)["policy"].items() if name.endswith("weight"))
    data[data.index(weights.numpy().tobytes())] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "empty": (lambda path: path.write_bytes(b""), "damaged"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:-500]), "damaged"),
    "one bit": (flip_a_bit_of_a_weight, "damaged"),
    "no policy": (edited(lambda checkpoint: checkpoint.pop("policy")), "lacks policy"),
    "foreign": (lambda path: torch.save({"weight": torch.ones(2)}, path), "another program"),
    "plain pickle": (lambda path: path.write_bytes(pickle.dumps(MakesAFolder())), "not an rl_"),
    "pickled code": (edited(lambda checkpoint: checkpoint.update(x=MakesAFolder())), "not an rl_"),
    "newer": (edited(lambda checkpoint: checkpoint.update(format_version=99)), "Upgrade"),
}


@pytest.mark.parametrize("kind", named(DAMAGE, quick=["one bit", "pickled code", "newer"]))
def test_a_bad_checkpoint_is_refused_by_every_reader(cli, stopped, kind):
    damage, named = DAMAGE[kind]
    damage(stopped.path / "checkpoints" / "last.pt")
    for mode in ("resume", "eval"):
        message = refusal_of(cli, stopped, f"{mode} run_dir=run")
        assert named in message
        assert "last.pt" in message
    with pytest.raises(InputError, match=named):
        load("run")
    assert not os.path.exists("unpickled")


def test_a_missing_checkpoint_does_not_start_the_run_over(cli, experiment, stopped):
    os.remove("run/checkpoints/last.pt")
    assert "last.pt is missing" in refusal_of(cli, stopped, experiment)


def test_a_policy_is_not_enough_to_resume(cli, stopped):
    shutil.copy("run/checkpoints/best.pt", "run/checkpoints/last.pt")
    assert "only a policy" in refusal_of(cli, stopped, "resume run_dir=run")


def test_another_runs_checkpoint_is_named_as_that(cli, stopped):
    train_through(walk_config("dqn", "other", seed=7))
    shutil.copy("other/checkpoints/last.pt", "run/checkpoints/last.pt")
    message = refusal_of(cli, stopped, "resume run_dir=run")
    assert "last.pt was saved under another config" in message
    assert "seed: 7 -> 0" in message


def test_weights_that_no_longer_fit_the_networks_are_refused(cli, stopped):
    def narrow(checkpoint):
        target = checkpoint["trainer"]["algorithm"]["target"]
        target.update({name: weights[:1] for name, weights in target.items()})

    edited(narrow)("run/checkpoints/last.pt")
    assert "do not fit" in refusal_of(cli, stopped, "resume run_dir=run")


def test_an_env_whose_spaces_have_changed_is_refused(cli, stopped, monkeypatch):
    space = Walk.observation_space
    monkeypatch.setattr(Walk, "observation_space", type(space)(-200, 200, space.shape))
    assert "observation_space is now" in refusal_of(cli, stopped, "resume run_dir=run")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"format_version": 1, "sta', "Delete it"),
        ('{"format_version": 1, "status": "finished"}', "Delete it"),
        ('{"project": "of another tool"}', "another program"),
        (json.dumps({"format_version": 99}), "Upgrade"),
    ],
)
def test_a_bad_run_json_is_refused(cli, stopped, text, named):
    (stopped.path / "run.json").write_text(text)
    message = refusal_of(cli, stopped, "resume run_dir=run")
    assert named in message
    assert "run.json" in message


def test_a_deleted_run_json_is_written_again(cli, finished, straight):
    metrics = finished.record["metrics"]
    os.remove("run/run.json")
    assert cli("resume run_dir=run").result["metrics"] == metrics
    assert outcome_of(finished) == straight


def test_a_broken_config_yaml_is_refused(cli, stopped):
    (stopped.path / "config.yaml").write_text("algo: [dqn")
    assert "config.yaml is not valid YAML" in refusal_of(cli, stopped, "resume run_dir=run")
