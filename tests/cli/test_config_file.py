"""`--config FILE`: a whole experiment, in either shape."""

import re

import pytest
import yaml

from rl_runner import TrainConfig, train

FIELDS = """
algo: td3
env_id: Pendulum-v1
seed: 4
total_timesteps: 4e1
eval_interval: 0
eval_episodes: 1
algo_kwargs: {learning_rate: 1e-3, learning_starts: 30, hidden_sizes: [8]}
env_kwargs: {max_episode_steps: 10, evaluation: {g: 12.0}}
"""
SECTIONS = """
algo: {name: td3, learning_rate: 1e-3, learning_starts: 30, hidden_sizes: [8]}
env: {id: Pendulum-v1, max_episode_steps: 10, evaluation: {g: 12.0}}
seed: 4
total_timesteps: 4e1
eval_interval: 0
eval_episodes: 1
"""
CLEAN = """
algo: td3
env_id: Pendulum-v1
total_timesteps: 40
eval_interval: 0
eval_episodes: 1
algo_kwargs: {learning_rate: 0.001, buffer_capacity: 1000000, learning_starts: 30}
env_kwargs: {max_episode_steps: 10, g: 9.0}
"""
AS_TYPED = """# Expérience de Zoë
---
algo: 'td3'   # plus tard: sac
env_id: "Pendulum-v1"
output_dir: résultats

total_timesteps: 4e1
eval_interval: 0
eval_episodes: 1
algo_kwargs:
    learning_rate: 1e-3
    # gamma: 0.5
    buffer_capacity: 1e6
    learning_starts: 30
env_kwargs:
    max_episode_steps: 10
    g: 9e0"""
MULTIPLYING_ALIASES = "a0: &a0 [1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize("text", [FIELDS, SECTIONS], ids=["fields", "sections"])
def test_either_shape_equals_train_config_with_no_group_file_or_preset(cli, write, run_files, text):
    write("experiment.yaml", text)
    run = cli("train --config experiment.yaml").run
    direct = run_files(train(TrainConfig(**yaml.safe_load(FIELDS))).run_dir)
    assert run.config == direct.config
    assert run.weights() == direct.weights()
    assert run.config["algo"]["exploration_noise"] > 0
    assert cli.resolve("--config experiment.yaml preset=paper")["algo"]["exploration_noise"] == 0


@pytest.mark.slow
def test_overrides_and_sweeps_apply_on_top(cli, write, run_files):
    write("experiment.yaml", FIELDS)
    results = cli("-m seed=1,2 --config experiment.yaml algo.tau=0.5 env.evaluation.g=3").results
    configs = [run_files(result["run_dir"]).config for result in results]
    assert sorted(config["seed"] for config in configs) == [1, 2]  # printed as they finish
    for config in configs:
        assert (config["algo"]["tau"], config["algo"]["hidden_sizes"]) == (0.5, [8])
        assert config["env"] == {
            "id": "Pendulum-v1",
            "max_episode_steps": 10,
            "evaluation": {"g": 3},
        }


@pytest.mark.parametrize(
    "line",
    [
        "algo=td3 env=pendulum algo.learning_starts=20 env.training.g=8 protocol=long_evaluation",
        "algo=ppo env=cartpole num_envs=2 algo.num_steps=10 algo.normalize_observations=true",
    ],
    ids=["td3", "ppo"],
)
def test_a_runs_config_yaml_reruns_it_exactly(cli, line):
    first = cli.train(f"{line} seed=3 run_dir=first")
    again = cli("--config first/config.yaml").run
    assert again.path != first.path
    assert again.config == first.config
    assert again.weights() == first.weights()
    assert cli("--config first/config.yaml seed=4").run.weights() != first.weights()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("algo: [td3", "experiment.yaml"),
        ("- td3", "experiment.yaml"),
        ("42", "experiment.yaml"),
        ("", "No env was chosen"),
        ("algo: td3\nenv: {id: Pendulum-v1}", "two shapes"),
        ("algo: td3\nenv_id: Pendulum-v1\nsed: 1", "seed"),
        ("algo: td3\nenv_id: Pendulum-v1\nalgo_kwargs: {gama: 1}", "gamma"),
        ("algo: td3\nenv_id: Pendulum-v1\nalgo_kwarg: {gamma: 1}", "algo_kwargs"),
        ("algo: td3\nenv_id: Pendulum-v1\nseed: ${nothing}", "seed"),
        ("algo: td3\nenv_id: Pendulum-v1\nalgo: sac", "duplicate key algo"),
        ("algo: td3\nalgo_kwargs:\n\tgamma: 1", "line 3.*not tabs"),
        ("algo: td3\nenv_id:\xa0Pendulum-v1", "no-break space in line 2"),
        ("algo: td3\n---\nalgo: sac", "line 2.*another document"),
        ("algo: td3\nseed: !!bool maybe", "not valid YAML"),
        ("algo: td3\nseed: !!python/object/apply:os.mkdir [unpickled]", "line 2"),
        ("algo: td3\nenv_id: Pendulum-v1\nalgo_kwargs:\n  tau: 0,01", "algo.tau.*'0,01'"),
        ("algo: td3\nenv_id: Pendulum-v1\nseed: 010", "010 in line 3, which YAML reads as 8"),
        ("algo: td3\nenv_id: Pendulum-v1\nseed: 1:30", "reads as 90"),
        pytest.param("#" * 1_000_001, "1,000,000 characters", id="long"),
        pytest.param(f"seed: {'[' * 1000}{']' * 1000}", "20 levels", id="deep"),
        pytest.param(f"seed: {'${' * 1000}x{'}' * 1000}", "too deep", id="deep interpolation"),
        pytest.param(MULTIPLYING_ALIASES, "20,000 values", id="multiplying aliases"),
        pytest.param("seed: &itself [*itself]", "20,000 values", id="circular alias"),
    ],
)
def test_a_bad_file_is_refused(cli, write, text, named):
    write("experiment.yaml", text)
    assert re.search(named, cli.refusal("--config experiment.yaml total_timesteps=1"))


def test_a_file_as_people_save_it_gives_the_same_run_as_a_clean_one(cli, write, workdir):
    write("clean.yaml", CLEAN)
    (workdir / "expérience.yaml").write_bytes(AS_TYPED.replace("\n", "\r\n").encode("utf-8-sig"))
    clean, typed = cli("--config clean.yaml").run, cli("--config expérience.yaml").run
    assert (typed.config, typed.weights()) == (clean.config, clean.weights())
    algo = typed.config["algo"]
    assert (algo["learning_rate"], algo["buffer_capacity"]) == (0.001, 1_000_000)
    assert typed.path.parent == workdir / "résultats"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_is_told_so(cli, workdir, encoding):
    (workdir / "experiment.yaml").write_bytes(AS_TYPED.encode(encoding))
    assert "Save it as UTF-8" in cli.refusal("--config experiment.yaml")


def test_a_group_cannot_be_chosen_on_top_of_a_file(cli, write):
    write("experiment.yaml", FIELDS)
    assert "algo.name" in cli.refusal("--config experiment.yaml algo=sac")
