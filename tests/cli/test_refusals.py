"""Bad input: exit 2, a few lines that name the key and the fix, and nothing left behind."""

import pytest

# On this budget, input that is wrongly accepted fails its test at once.
TD3 = "algo=td3 env=pendulum total_timesteps=2 eval_episodes=1 eval_max_steps=1"


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("algo.lrr=0.1", "algo.learning_rate"),
        ("+algo.lrr=0.1", "algo.learning_rate"),
        ("++algo.gama=0.9", "algo.gamma"),
        ("env.evaluaton.g=1", "env.evaluation"),
        ("env.evaluation.episodes=5", "eval_episodes"),
        ("env.evaluation.gg=5", "env.evaluation.g?"),
        ("env.seed=5", "seed, which stands outside env"),
        ("total_timestep=5", "total_timesteps"),
        ("+sed=5", "seed"),
        ("learning_rate=0.1", "algo.learning_rate"),
        ("algo.policy_noise=0.1", "algo.exploration_noise"),
        ("algo.policy_noise=0.1", "algo.target_policy_noise"),
        ("algo.ou_sigma=0.5", "algo.exploration_noise"),
        ("algo.clip_coef=0.1", "not a setting"),
    ],
)
def test_an_unknown_key_is_refused_with_the_nearest_one(cli, override, advice):
    message = cli.refusal(f"{TD3} {override}")
    assert override.lstrip("+").partition("=")[0].removesuffix(".g") in message
    assert advice in message


@pytest.mark.parametrize(
    "override",
    [
        "total_timesteps=1.5",
        "total_timesteps=0",
        "total_timesteps=many",
        "total_timesteps=inf",
        "seed=-1",
        "seed=true",
        "seed=null",
        "num_envs=0",
        "eval_episodes=0",
        "eval_interval=-1",
        "eval_epsilon=1.5",
        "eval_deterministic=maybe",
        "threads=0",
        "device=gpu",
        "device=cuda:99",
        "output_dir=",
        "algo.gamma=1.01",
        "algo.learning_rate=-1e-3",
        "algo.learning_rate=nan",
        "algo.tau=0",
        "algo.batch_size=2.5",
        "algo.hidden_sizes=64",
        "algo.hidden_sizes=[64,0]",
        "algo.activation=swoosh",
        "algo.loss=l1",
        "algo.noise_type=ou algo.exploration_noise=0",
        "algo.buffer_capacity=8 algo.n_step=3 num_envs=3",
        "env.id=5",
        "env.max_episode_steps=0",
        "env.evaluation=3",
        "env.evaluation.max_episode_steps=1.5",
    ],
)
def test_a_wrong_type_or_range_is_refused_by_its_key(cli, override):
    assert override.partition("=")[0] in cli.refusal(f"{TD3} {override}")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("seed=1", "env=NAME"),
        ("algo=td3", "env=NAME"),
        ("algo=TD3 env=pendulum", "algo=td3"),
        ("algo=td3 env=pendulm", "env=pendulum"),
        ("algo=td3 env=Pendulum-v1", "env.id="),
        ("algo=td3 env.id=Pendulum-v9", "Pendulum-v1"),
        (f"{TD3} protocol=long", "long_evaluation"),
        (f"{TD3} preset=td3_pendulm", "td3_pendulum"),
        (f"evall {TD3}", "eval?"),
        (f"{TD3} seed 3", "KEY=VALUE"),
        (f"{TD3} --seed 3", "KEY=VALUE"),
        (f"{TD3} seed=1,2", "--multirun"),
        (f"{TD3} run_dir=a=b", "quote"),
        (f"{TD3} checkpoint=best", "mode=eval"),
        (f"{TD3} --config-dir nowhere", "nowhere"),
        ("--config nowhere.yaml", "nowhere.yaml"),
    ],
)
def test_a_wrong_command_is_told_the_fix(cli, line, advice):
    assert advice in cli.refusal(line)


@pytest.mark.parametrize(
    ("line", "fitting"),
    [
        (
            "algo=dqn env=pendulum",
            {"sac", "td3", "ddpg", "tqc", "crossq", "droq", "xqc"},
        ),
        ("algo=sac env=cartpole", {"dqn", "noisy_dqn", "rainbow", "pqn"}),
    ],
)
def test_an_unfit_pair_is_told_the_algorithms_that_fit(cli, line, fitting):
    named = set(cli.refusal(line).partition("fit:")[2].strip(" .\n").split(", "))
    assert named == {"ppo", "a2c", "ppo_rnd", "ppo_lagrangian"} | fitting


@pytest.mark.parametrize("key", ["run_dir", "output_dir"])
def test_a_file_in_place_of_a_folder_is_refused(cli, write, key):
    write("taken", "")
    assert key in cli.refusal(f"{TD3} {key}=taken/run")


def test_a_run_is_never_written_over(cli):
    run = cli.train("algo=td3 env=pendulum run_dir=first")
    before = run.config, run.record, run.rows(), run.weights()
    assert "run_dir" in cli.refusal(f"{TD3} seed=1 run_dir=first")
    assert (run.config, run.record, run.rows(), run.weights()) == before


def test_an_evaluation_env_that_cannot_step_fails_before_training(cli, workdir):
    outcome = cli.small("algo=td3 env=pendulum env.evaluation.g=abc")
    assert outcome.status == 1
    assert "pendulum.py" in outcome.stderr
    assert not list(workdir.iterdir())
