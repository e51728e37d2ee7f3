"""Opening somebody else's run calls nothing that it holds, and obeys the limits on size."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.analysis.synthetic import read_table
from tests.experiment.interruptions import ROOT

FORMAT_1 = ROOT / "tests" / "resume" / "format_1"
ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
REFERENCES = "a0: x\n" + "".join(f"a{n + 1}: ${{a{n}}}${{a{n}}}\n" for n in range(40))


@pytest.fixture
def run(workdir):
    return shutil.copytree(FORMAT_1 / "dqn", workdir / "run")


@pytest.mark.parametrize(
    ("added", "cause"),
    [(ALIASES, "too large"), (REFERENCES, "too large"), ("a: ${oc.env:HOME}\n", "resolver")],
    ids=["aliases", "references", "a resolver"],
)
def test_a_config_yaml_that_would_explode_or_call_something(cli, run, added, cause):
    with (run / "config.yaml").open("a") as file:
        file.write(added)
    assert cause in cli.refusal("resume run_dir=run")
    assert cause in cli.refusal("--config run/config.yaml")
    assert cli("report run_dir=run").status == 0
    assert cause in str(read_table(run, "left_out"))


def test_a_checkpoint_that_holds_one_list_many_times_over(cli, run):
    checkpoint, doubling = torch.load(run / "checkpoints" / "last.pt"), [1]
    for _ in range(18):
        doubling = [doubling] * 10
    checkpoint["config"]["env"]["note"] = doubling
    torch.save(checkpoint, run / "checkpoints" / "last.pt")
    assert "too large" in cli.refusal("eval run_dir=run")


@pytest.mark.parametrize(
    "word",
    [
        "++hydra.launcher.prefer={_target_: os.mkdir, path: called}",
        "hydra.launcher._target_=os.mkdir",
        "hydra.launcher.setup=['mkdir called']",
        "hydra.launcher.partition='${oc.env:HOME}'",
        "+hydra.callbacks.first={_target_: os.mkdir, path: called}",
        "hydra/launcher=../../elsewhere",
    ],
)
@pytest.mark.usefixtures("idle_driver")
def test_a_launcher_that_sweep_json_would_have_called(cli, workdir, word):
    path = shutil.copytree(FORMAT_1 / "sweep", workdir / "study") / "sweep.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"launcher": [word]}))
    assert "nothing stored is run" in cli.refusal("resume run_dir=study")
    assert not Path("called").exists()
