"""The findings of finished runs under today's rules, without training them again.

    python -m tests.benchmarks.judge_again FOLDER...

It plays the last evaluation and random play again, and changes nothing in a folder.
"""

import sys
from dataclasses import replace
from pathlib import Path

from rl_runner import load
from rl_runner.experiment.evaluating import evaluator_for
from rl_runner.storage.checkpoints import read_checkpoint
from rl_runner.storage.folder import RunFolder
from rl_runner.training.findings.review import Review
from rl_runner.training.findings.rules import findings_of


def evidence_in(run_dir):
    agent, folder = load(run_dir), RunFolder(run_dir)
    folder.read_record()
    evaluator = evaluator_for(agent.algorithm, agent.config, agent._plan.recipe("evaluation"))
    review = Review(agent.config, agent.algorithm, evaluator)
    evidence = review.evidence(folder, read_checkpoint(folder.checkpoint("best"))["global_step"])
    return replace(evidence, random=review.play_at_random()[1])


if __name__ == "__main__":
    for record in sorted(path for root in sys.argv[1:] for path in Path(root).rglob("run.json")):
        print(record.parent, *findings_of(evidence_in(record.parent)), sep="\n  ")
