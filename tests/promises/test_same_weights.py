"""Under preset=paper, today's code learns the weights of earlier commits. It needs git.

It does so bit for bit, and natively to rounding. Their running statistics had a prior and an
epsilon. With those two taken out of their code, normalised runs agree to rounding as well.
"""

import json
import os
import subprocess
import sys
from functools import cache

import pytest
import torch

from tests.conftest import RunFiles
from tests.experiment.interruptions import ROOT, walk_config
from tests.promises.make_fixtures import EXTENDED_DQN, RUNS, config_of
from tests.promises.skipping_envs import LENGTH
from tests.tiny_envs import is_on_policy

FIRST_RELEASE, SECOND_RELEASE, BEFORE_NAMED_COLUMNS = "643f352", "6c986f3", "ee67c8b"
FIRST_ALGORITHMS = ["ppo", "a2c", "dqn", "noisy_dqn", "rainbow", "sac", "td3", "ddpg"]
VARIANTS = {
    **{algo: (algo, {}) for algo in FIRST_ALGORITHMS},
    "dqn_extended": ("dqn", EXTENDED_DQN),
    "noisy_dqn_extended": ("noisy_dqn", EXTENDED_DQN),
    "td3_clipped": ("td3", {"max_grad_norm": 0.1, "noise_type": "ou"}),
}
ASKED_FOR = ("algo", "env_id", "env_kwargs", "algo_kwargs", "num_envs", "eval_episodes")
SKIPPING_ALGORITHMS = ["ppo", "a2c", "dqn", "rainbow", "sac"]
LAST_STEP_BEFORE_A_SKIP = 2 * LENGTH
NORMALISING = ("normalize_observations", "normalize_pixels", "normalize_rewards")
WITHOUT_PRIOR_AND_EPSILON = {
    "torch.tensor(1e-4, ": "torch.tensor(0.0, ",
    "(self.variance + 1e-8).sqrt()": "self.variance.sqrt().where(self.variance > 0, torch.inf)",
}
TRAIN_ALL = """
import json, sys
import rl_runner
assert rl_runner.__file__.startswith(sys.argv[1]), rl_runner.__file__
train_config = sys.modules[rl_runner.TrainConfig.__module__]
for fields in json.load(sys.stdin):
    if hasattr(train_config, "Origin"):  # as a preset's, the settings may fall idle
        fields["origin"] = train_config.Origin(inherited=fields["algo_kwargs"])
    if hasattr(rl_runner.TrainConfig, "preset"):
        fields["preset"] = "paper"
    rl_runner.train(rl_runner.TrainConfig(**fields))
"""

pytestmark = pytest.mark.slow


def fields_of(config, steps, *others, left_out=NORMALISING):
    fields = {key: getattr(config, key) for key in (*ASKED_FOR, *others)}
    settings = {key: value for key, value in config.algo_kwargs.items() if key not in left_out}
    return fields | {"algo_kwargs": settings, "total_timesteps": steps}


def normalised(config):
    """Those commits scale no rewards in replay."""
    left_out = () if is_on_policy(config.algo) else ("normalize_rewards",)
    return fields_of(config, 264, "eval_interval", "eval_max_steps", left_out=left_out)


def skipping(algo, steps):
    config = walk_config(algo, None, env_id="tests.promises.skipping_envs:Skipping", num_envs=2)
    return fields_of(config, steps, "log_interval", "eval_interval")


PLAIN = {
    f"plain_{name}": fields_of(walk_config(algo, None, settings), 600)
    for name, (algo, settings) in VARIANTS.items()
}
FEATURES = {
    name: fields_of(config_of(name), 264, "eval_interval", "eval_max_steps", *overrides)
    for name, (algo, overrides) in RUNS.items()
    if "compile" not in overrides  # each is run in both ways
    if algo not in ("xqc", "pqn", "ppo_rnd", "ppo_lagrangian")  # which are younger
}
UNTIL_A_SKIP = {
    f"{algo}_until_a_skip": skipping(algo, LAST_STEP_BEFORE_A_SKIP) for algo in SKIPPING_ALGORITHMS
}
PAST_A_SKIP = {f"{algo}_past_a_skip": skipping(algo, 156) for algo in SKIPPING_ALGORITHMS}
NORMALISED = {
    f"normalised_{name}": normalised(config_of(name))
    for name in ("ppo", "a2c", "dqn", "sac", "td3", "dqn_images", "lstm", "masks", "hindsight")
}
SAME_AS = {
    FIRST_RELEASE: PLAIN,
    SECOND_RELEASE: FEATURES,
    BEFORE_NAMED_COLUMNS: FEATURES | UNTIL_A_SKIP,
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Gives the run of that name by a commit's code, and by today's."""

    @cache
    def code_of(commit):
        archive = subprocess.run(
            ["git", "archive", commit, "rl_runner", "conf"], cwd=ROOT, capture_output=True
        )
        if archive.returncode != 0:
            pytest.skip(f"needs commit {commit}")
        folder = tmp_path_factory.mktemp(commit)
        subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
        if commit == SECOND_RELEASE:
            file = folder / "rl_runner/models/preprocessing.py"
            for old, new in WITHOUT_PRIOR_AND_EPSILON.items():
                assert file.read_text().count(old) == 1
                file.write_text(file.read_text().replace(old, new))
        return folder

    @cache
    def train_all(commit, native):
        code = code_of(commit) if commit else ROOT
        configs = SAME_AS[commit] if commit else PLAIN | FEATURES | UNTIL_A_SKIP
        if commit in (None, BEFORE_NAMED_COLUMNS) and not native:
            configs = configs | PAST_A_SKIP
        if commit in (None, SECOND_RELEASE) and not native:
            configs = configs | NORMALISED
        listed = [fields | {"run_dir": name, "compile": native} for name, fields in configs.items()]
        done = subprocess.run(
            [sys.executable, "-c", TRAIN_ALL, str(code)],
            input=json.dumps(listed),
            cwd=(folder := tmp_path_factory.mktemp("runs")),
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(code), str(ROOT)])},
            capture_output=True,
            text=True,
        )
        return folder, done

    def both(commit, name, native):
        for folder, done in (train_all(commit, native), train_all(None, native)):
            assert done.returncode == 0, done.stderr
            yield RunFiles(folder / name)

    return both


@pytest.mark.parametrize(("commit", "name"), [(c, name) for c in SAME_AS for name in SAME_AS[c]])
@pytest.mark.parametrize("native", [False, True], ids=["eager", "natively"])
def test_a_short_run_gives_the_earlier_weights(runs, commit, name, native):
    then, now = runs(commit, name, native)
    assert (now.config["compile"], now.record["reason"]) == (native, None)
    assert now.record["metrics"]["total_gradient_steps"] > (5 if name in UNTIL_A_SKIP else 20)
    if native:
        # Adam magnifies rounding in a bias before a norm, as that commit's own two ways show.
        eager, _ = runs(commit, name, False)
        found, expected, rounded = (run.checkpoint()["policy"] for run in (now, then, eager))
        assert found.keys() == expected.keys()
        for key, weights in expected.items():
            rounding = (weights - rounded[key]).abs() if name == "crossq" else 0
            assert ((found[key].double() - weights.double()).abs() <= 2e-3 + rounding).all(), key
    else:
        assert now.weights() == then.weights()
        assert now.values("eval_return_mean") == then.values("eval_return_mean")


@pytest.mark.parametrize("name", NORMALISED)
def test_a_normalised_run_gives_the_earlier_weights_and_statistics_to_rounding(runs, name):
    then, now = runs(SECOND_RELEASE, name, False)
    policy = now.checkpoint()["policy"]
    assert any(key.endswith(".variance") for key in policy)
    assert now.record["metrics"]["total_gradient_steps"] > 10
    torch.testing.assert_close(policy, then.checkpoint()["policy"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", PAST_A_SKIP)
def test_an_eager_run_differs_only_once_a_step_was_skipped(runs, name):
    """Such a step weighs nothing now, where another row used to be copied in its place."""

    def early_rows(run):
        times = dict.fromkeys(["steps_per_second", "wall_time"])
        return [
            {name: value for name, value in row.items() if not name.endswith("grad_norm")} | times
            for row in run.rows()
            if row["global_step"] <= LAST_STEP_BEFORE_A_SKIP
        ]

    then, now = runs(BEFORE_NAMED_COLUMNS, name, False)
    assert any("loss" in metric for row in early_rows(now) for metric in row)
    assert early_rows(now) == early_rows(then)
    ends = [row["global_step"] for row in now.rows("episode_return")]
    assert ends == [row["global_step"] for row in then.rows("episode_return")]
    assert ends[-1] == 2 * LAST_STEP_BEFORE_A_SKIP + 2  # so each env spent a step on its reset
