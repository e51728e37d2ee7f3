"""Writes interrupted work in today's format: `python -m tests.promises.make_fixtures`.

It stands for what users have on disk, so a folder that is there is never written again.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from rl_runner import load, train
from rl_runner.storage.upgrade import FORMAT_VERSION
from tests.experiment.interruptions import ROOT, train_until, walk_config
from tests.resume.features import Errand
from tests.sweeps.live_sweep import started
from tests.tiny_envs import VARIANTS

STOP = 52
OWN = "tests.resume.features"
IMAGES = {
    "env_id": "tests.resume.envs:Screen",
    "env_kwargs": {
        "wrappers": {
            "custom": [
                {"class": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}}
            ]
        }
    },
    "algo_kwargs": {
        "hidden_sizes": [],
        "buffer_capacity": 16,
        "learning_rate": 1e-4,
        "normalize_observations": False,
        "normalize_pixels": True,
    },
    "eval_interval": 0,  # a best policy would add half to the folder's size
}
EXTENDED_DQN = {"double": True, "dueling": True, "prioritized": True, "n_step": 3}
WATCHED = {
    "env_id": f"{OWN}:Wearing",
    "callbacks": [{"class": f"{OWN}:CountEvaluations"}],
    "log_info": ["wear"],
    "best_by": "-eval_info_wear_mean",
    "stop_at": {"eval_return_mean": 1},
    "label": "watched",
}
RUNS = {name: (algo, {"algo_kwargs": own}) for name, (algo, own) in VARIANTS.items()} | {
    "ddpg": ("ddpg", {"algo_kwargs": {"noise_type": "ou"}}),
    "dqn_images": ("dqn", IMAGES),
    "dqn_extended": ("dqn", {"algo_kwargs": EXTENDED_DQN}),
    "masks": ("dqn", {"env_id": f"{OWN}:Fenced", "algo_kwargs": {"action_mask": True}}),
    "lstm": (
        "ppo",
        {"algo_kwargs": {"recurrent": "lstm", "recurrent_size": 4, "minibatch_size": 6}},
    ),
    "gru": ("a2c", {"algo_kwargs": {"recurrent": "gru", "recurrent_size": 4}}),
    "hindsight": ("sac", {"env_id": f"{OWN}:Errand", "algo_kwargs": {"her": "future"}}),
    "mixed_actions": ("ppo", {"env_id": f"{OWN}:Geared", "env_kwargs": {}}),
    "vector_env": ("ppo", {"env_id": f"{OWN}:walks"}),
    "tensor_env": ("a2c", {"env_id": f"{OWN}:TensorWalk", "env_kwargs": {}}),
    "workers": ("a2c", {"env_workers": 2}),
    "native": ("td3", {"compile": True}),
    "watched": ("a2c", WATCHED),
    "own_method": ("sac", {"algo": f"{OWN}:Agreeing", "algo_kwargs": {"encoder": f"{OWN}:Small"}}),
    "fine_tuned": ("td3", {"init_from": "td3"}),
}
JOB = (
    "algo=dqn env.id=tests.resume.envs:Walk algo.hidden_sizes=[8] algo.batch_size=8 "
    "algo.learning_starts=12 algo.buffer_capacity=36 total_timesteps=96 eval_interval=48 "
    "preset=paper eval_episodes=2 hydra.launcher.n_jobs=1 "
    f"\"callbacks=[{{class: '{OWN}:StopHalfway'}}]\""
)
SWEEP = f"-m {JOB} run_dir=sweep seed=1,2,3"
STUDY = (
    f"tune {JOB} run_dir=study 'algo.gamma=interval(0.5,1)' seed=1 tune.trials=3 "
    "tune.test_seeds=[8,9]"
)


def observations_for(name):
    """Wider apart than the envs' own, so that barely trained networks tell them apart too."""
    draw = np.random.RandomState(0)  # whose numbers NumPy has promised never to change
    if name == "dqn_images":
        return (255 * draw.randint(2, size=(16, 2, 16, 16))).astype(np.uint8)
    if name == "hindsight":
        keys = Errand.observation_space.keys()
        return {key: draw.uniform(-4, 4, (16, 1)).astype(np.float32) for key in keys}
    return draw.uniform(-4, 4, (16, 2)).astype(np.float32)


def actions_of(agent, name):
    """As one table, whatever the spaces."""
    mask = {"action_mask": np.tile([True, False, True], (16, 1))} if name == "masks" else {}
    actions, _ = agent.act(observations_for(name), None, **mask)
    return np.column_stack(list(actions.values())) if isinstance(actions, dict) else actions


def config_of(name):
    base, overrides = RUNS[name]
    fields = {key: value for key, value in overrides.items() if key != "algo"}
    return replace(walk_config(base, name, num_envs=2, **fields), algo=overrides.get("algo", base))


def make_run(name):
    train_until(config_of(name), STOP)
    agent = load(name)
    expected = {
        "actions": actions_of(agent, name).tolist(),
        "eval_return_mean": agent.evaluate()["eval_return_mean"],
    }
    copy = shutil.copytree(name, f"{name}-resumed")
    expected["finished"] = train(replace(config_of(name), run_dir=copy)).metrics["eval_return_mean"]
    Path(f"{name}.json").write_text(json.dumps(expected) + "\n")


def make_saved_agent(name):
    load("sac").save(f"{name}/agent.pt")


def stop_in(run, line):
    os.environ["STOP_IN"] = run
    with started(line) as command:
        command.outcome()


@contextmanager
def in_scratch():
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        yield Path(scratch)
        os.chdir(ROOT)


def keep(made, folder):
    """Without the paths of the machine that wrote it."""
    left_out = shutil.ignore_patterns("tensorboard", "*.lock", "__pycache__")
    target = shutil.copytree(made, folder / made.name, ignore=left_out)
    for file in (file for file in target.rglob("*") if file.is_file() and file.suffix != ".pt"):
        text = file.read_text().replace(f"{made.parent}/", "").replace(sys.executable, "python")
        file.write_text(text)
    if made.with_suffix(".json").exists():
        shutil.copy(made.with_suffix(".json"), folder)


def main():
    folder = ROOT / "tests" / "resume" / f"format_{FORMAT_VERSION}"
    os.environ["PYTHONPATH"] = str(ROOT)
    makers = dict.fromkeys(RUNS, make_run) | {
        "saved": make_saved_agent,
        "sweep": lambda name: stop_in("seed2", SWEEP),
        "study": lambda name: stop_in("trials/1", STUDY),
    }
    with in_scratch() as scratch:
        for name, make in makers.items():
            if (folder / name).exists():
                shutil.copytree(folder / name, name)  # a later one may start from it
            else:
                make(name)
                keep(scratch / name, folder)
                print(f"wrote {folder.name}/{name}")


if __name__ == "__main__":
    main()
