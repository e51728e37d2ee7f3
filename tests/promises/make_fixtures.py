"""Writes interrupted runs in today's format: `python -m tests.promises.make_fixtures`.

They stand for what users have on disk, so a folder that is there is never written again.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from rl_runner import load
from rl_runner.storage.upgrade import FORMAT_VERSION
from tests.experiment.interruptions import train_until, walk_config
from tests.tiny_envs import ALGORITHMS

STOP = 52
IMAGES = {
    "env_id": "tests.resume.envs:Screen",
    "env_kwargs": {
        "wrappers": {
            "custom": [
                {"class": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}}
            ]
        }
    },
    "algo_kwargs": {"hidden_sizes": [], "buffer_capacity": 16, "learning_rate": 1e-4},
    "eval_interval": 0,  # a best policy would add half to the folder's size
}


def observations_for(name):
    """Wider apart than the envs' own, so that barely trained networks tell them apart too."""
    draw = np.random.RandomState(0)  # whose numbers NumPy has promised never to change
    if name == "dqn_images":
        return (255 * draw.randint(2, size=(16, 2, 16, 16))).astype(np.uint8)
    return draw.uniform(-4, 4, (16, 2)).astype(np.float32)


def make(target, algo, overrides):
    with tempfile.TemporaryDirectory() as scratch:
        run = train_until(walk_config(algo, scratch, num_envs=2, **overrides), STOP)
        shutil.copytree(scratch, target, ignore=shutil.ignore_patterns("tensorboard", ".lock"))
        record = run.record | {
            "command": "python -m tests.promises.make_fixtures",
            "git_commit": None,
        }
        log = (run.path / "run.log").read_text().replace(scratch, target.name)
    (target / "run.json").write_text(json.dumps(record, indent=2) + "\n")
    (target / "run.log").write_text(log)
    agent = load(target)
    expected = {
        "actions": agent.predict(observations_for(target.name)).tolist(),
        "eval_return_mean": agent.evaluate()["eval_return_mean"],
    }
    target.with_suffix(".json").write_text(json.dumps(expected) + "\n")


def main():
    folder = Path(__file__).parents[1] / "resume" / f"format_{FORMAT_VERSION}"
    runs = {algo: (algo, {}) for algo in ALGORITHMS} | {"dqn_images": ("dqn", IMAGES)}
    runs["ddpg"] = ("ddpg", {"algo_kwargs": {"noise_type": "ou"}})
    for name, (algo, overrides) in runs.items():
        if not (folder / name).exists():
            make(folder / name, algo, overrides)
            print(f"wrote {folder.name}/{name}")


if __name__ == "__main__":
    main()
