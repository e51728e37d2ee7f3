"""Today's code learns a release's weights, natively to rounding. It needs the git history."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.conftest import RunFiles
from tests.experiment.interruptions import ROOT, walk_config

RELEASE = "643f352"
ALGORITHMS = ["ppo", "a2c", "dqn", "noisy_dqn", "rainbow", "sac", "td3", "ddpg"]
EXTENSIONS = {"double": True, "dueling": True, "prioritized": True, "n_step": 3}
VARIANTS = {
    **{algo: (algo, {}) for algo in ALGORITHMS},
    "dqn_extended": ("dqn", EXTENSIONS),
    "noisy_dqn_extended": ("noisy_dqn", EXTENSIONS),
    "td3_clipped": ("td3", {"max_grad_norm": 0.1, "noise_type": "ou"}),
}
TRAIN_ALL = """
import json, sys
import rl_runner
assert rl_runner.__file__.startswith(sys.argv[1]), rl_runner.__file__
for fields in json.load(sys.stdin):
    rl_runner.train(rl_runner.TrainConfig(**fields))
"""
ASKED_FOR = ("algo", "env_id", "env_kwargs", "algo_kwargs", "num_envs", "eval_episodes", "compile")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"needs commit {RELEASE}")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    for side, code in {"then": folder, "now": ROOT}.items():
        configs = []
        for name, (algo, settings) in VARIANTS.items():
            for native in (False, True):
                config = walk_config(algo, None, settings, compile=native)
                run_dir = str(folder / side / f"{name}-{native}")
                fields = {key: getattr(config, key) for key in ASKED_FOR}
                configs.append({**fields, "total_timesteps": 600, "run_dir": run_dir})
        subprocess.run(
            [sys.executable, "-c", TRAIN_ALL, str(code)],
            input=json.dumps(configs).encode(),
            cwd=code,
            env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")},
            check=True,
        )
    return folder


@pytest.mark.parametrize("native", [False, True], ids=["eager", "native"])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_short_run_gives_the_releases_weights(runs, name, native):
    then, now = (RunFiles(runs / side / f"{name}-{native}") for side in ("then", "now"))
    assert (now.config["compile"], now.record["reason"]) == (native, None)
    assert now.record["metrics"]["total_gradient_steps"] > 20
    if native:
        torch.testing.assert_close(
            now.checkpoint()["policy"], then.checkpoint()["policy"], rtol=0, atol=2e-3
        )
    else:
        assert now.weights() == then.weights()
        assert now.values("eval_return_mean") == then.values("eval_return_mean")
