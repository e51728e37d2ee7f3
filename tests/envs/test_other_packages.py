"""Real env packages, each with at most five lines of the user's code, as the manual gives them."""

import shlex

import pytest

from rl_runner import load_config, train
from tests.conftest import RunFiles
from tests.experiment.interruptions import signal_at
from tests.manual import example

pytestmark = pytest.mark.slow

PACKAGES = {
    "minigrid": "ppo algo.encoder=cnn env.id=minigrid:MiniGrid-DoorKey-5x5-v0",
    "highway_env": "dqn env.id=highway_env:highway-fast-v0",
    "popgym": "ppo env.id=my_envs:repeat_first",
    "minatar": "dqn algo.encoder=cnn env.id=minatar.gym:BaseEnv env.game=breakout",
    "gym_anytrading": "a2c env.id=my_envs:stocks",
    "mo_gymnasium": "dqn env.id=my_envs:treasure",
    "shimmy": "sac env.id=shimmy:dm_control/cartpole-balance-v0",
}
IMAGE_ONLY = "env.wrappers.custom=[{class: minigrid.wrappers:ImgObsWrapper}]"


@pytest.mark.parametrize("package", PACKAGES)
def test_it_trains_stops_resumes_and_exports(cli, module, write, monkeypatch, package):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    pytest.importorskip(package)
    line, words = (
        f"algo={PACKAGES[package]} algo.hidden_sizes=[8]",
        [IMAGE_ONLY] * (package == "minigrid"),
    )
    assert PACKAGES[package].partition("env.id=")[2] in example("own-envs", "minigrid:", "sh")
    if "my_envs" in line:
        code = example("own-envs", f"def {line.partition(':')[2].split()[0]}(")
        assert len([text for text in code.splitlines() if text]) <= 5
        module("my_envs", code)
        write("prices.csv", "Close\n" + "".join(f"{100 + n % 7}\n" for n in range(60)))
    line += " algo.num_steps=16" if line[5:8] in ("ppo", "a2c") else " algo.learning_starts=8"
    line += " total_timesteps=64"
    straight = cli.train(f"{line} run_dir=straight", *words)
    with signal_at(40):
        assert cli.small(f"{line} run_dir=run", *words).status == 143
    run = cli("resume run_dir=run").run
    print(run.record["resumes"][0]["inexact_because"])
    assert run.weights() == straight.weights()
    assert cli("export run_dir=run").result["export_path"].endswith(".onnx")


@pytest.mark.scores
@pytest.mark.usefixtures("workdir")
def test_ppo_with_the_small_cnn_solves_doorkey_on_4_of_5_seeds():
    pytest.importorskip("minigrid")
    words = example("own-envs", "minigrid:", "sh").replace("\\\n", "").splitlines()[0]
    arguments = shlex.split(words)[3:]
    runs = [RunFiles(train(load_config(*arguments, f"seed={n}")).run_dir) for n in range(1, 6)]
    scores = [run.record["metrics"]["eval_return_mean"] for run in runs]
    print(scores)
    assert sum(score > 0.9 for score in scores) >= 4
