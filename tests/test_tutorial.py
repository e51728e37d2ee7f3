"""The tutorial's commands run in their order, and end in a policy that steers the right way."""

import pytest

from tests.analysis.synthetic import read_table
from tests.manual import DOCS, example
from tests.test_readme import runner_commands


@pytest.mark.slow
def test_it_ends_in_figures_and_an_exported_policy(cli, module, workdir):
    module("my_envs", example("tutorial", "class Dock"))
    module("my_method", example("tutorial", "class CautiousSAC"))
    module("my_rules", example("tutorial", "class Helm"))
    for words in runner_commands((DOCS / "tutorial.md").read_text(encoding="utf-8")):
        outcome = cli("", *words)
        assert outcome.status == 0, outcome.stderr
    assert [row["label"] for row in read_table(workdir / "compared")] == ["Cautious", "SAC"]
    scores = {row["label"]: float(row["mean"]) for row in read_table(workdir / "baselines")}
    assert min(scores["auto"], scores["my_rules:Helm"]) > scores["random"] / 3
    assert len(list(workdir.glob("first/recordings/*.png"))) == 1
    assert len(read_table(workdir / "compared", "evaluations")) == 2 * 5 * 4
    exec(example("tutorial", "onnxruntime"), names := {})
    assert names["thrust"].item() < 0
