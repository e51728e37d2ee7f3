"""A typical run of a preset solves its task. tests/benchmarks/presets.py counts the exceptions."""

from statistics import mean, median

import pytest

from rl_runner import load, load_config, train

CASES = [
    *((algo, "cartpole", 475) for algo in ("ppo", "a2c", "dqn")),
    *((algo, "pendulum", -180) for algo in ("sac", "td3", "tqc", "crossq", "droq")),
]
DISCRETE = ["ppo", "a2c", "dqn", "noisy_dqn", "rainbow"]
PUBLISHED_STEPS = [
    *zip(DISCRETE, ["cartpole"] * 5, [1e5, 5e5, 5e4, 5e4, 5e4], strict=True),
    *zip(DISCRETE, ["acrobot"] * 5, [1e6, 5e5, 1e5, 1e5, 1e5], strict=True),
    *((algo, "mountain_car", 120_000) for algo in ("dqn", "noisy_dqn", "rainbow")),
    *((algo, "pendulum", 20_000) for algo in ("sac", "td3", "ddpg")),
    ("ppo", "pendulum", 100_000),
    ("a2c", "pendulum", 1_000_000),
    ("td3", "mountain_car_continuous", 300_000),
    ("ppo", "lunar_lander", 1_000_000),
    ("sac", "lunar_lander_continuous", 500_000),
    *((algo, "inverted_pendulum", 50_000) for algo in ("td3", "sac")),
]
# Algorithm, env, goal, and the steps that the published result took.
GOALS = [
    *zip(DISCRETE, ["cartpole"] * 5, [475] * 5, [1e5, 5e5, 5e4, 5e4, 5e4], strict=True),
    *zip(DISCRETE, ["acrobot"] * 5, [-90] * 5, [1e6, 5e5, 1e5, 1e5, 1e5], strict=True),
    *((algo, "mountain_car", -120, 120_000) for algo in ("dqn", "rainbow")),
    *((algo, "pendulum", -180, 20_000) for algo in ("sac", "td3", "ddpg")),
    ("ppo", "pendulum", -200, 100_000),
    ("td3", "mountain_car_continuous", 90, 300_000),
    ("ppo", "lunar_lander", 200, 1_000_000),
    ("sac", "lunar_lander_continuous", 200, 500_000),
    *((algo, "inverted_pendulum", 950, 50_000) for algo in ("td3", "sac")),
]


@pytest.mark.parametrize(("algo", "env", "budget"), PUBLISHED_STEPS)
def test_a_preset_stays_within_the_published_steps(algo, env, budget):
    assert load_config(f"algo={algo}", f"env={env}").total_timesteps <= budget


@pytest.mark.scores
@pytest.mark.parametrize(("algo", "env", "goal"), CASES)
def test_the_median_seed_meets_the_goal(workdir, algo, env, goal):
    words = f"algo={algo} env={env} eval_interval=0 eval_episodes=50".split()
    runs = [train(load_config(*words, f"seed={seed}")) for seed in range(201, 206)]
    assert median(run.metrics["eval_return_mean"] for run in runs) >= goal


def run(algo, env, seed, episodes):
    # Evaluating less often changes nothing in training.
    line = f"algo={algo} env={env} seed={seed} eval_interval=0 eval_episodes={episodes}"
    return train(load_config(*line.split()))


@pytest.mark.scores
@pytest.mark.parametrize(
    ("algo", "env", "goal"),
    [(algo, "cartpole", 475) for algo in DISCRETE[:4]]
    + [(algo, "pendulum", -180) for algo in ("sac", "td3")],
)
def test_the_last_checkpoint_solves_the_task_on_four_of_five_seeds(workdir, algo, env, goal):
    agents = (load(run(algo, env, seed, 1).checkpoint_path) for seed in range(201, 206))
    returns = [agent.evaluate(num_episodes=100)["eval_return_mean"] for agent in agents]
    print(algo, [round(value, 1) for value in returns])
    assert sum(value >= goal for value in returns) >= 4, returns


@pytest.mark.scores
@pytest.mark.parametrize(("algo", "env", "goal", "budget"), GOALS)
def test_the_mean_reaches_the_goal_within_the_published_steps(workdir, algo, env, goal, budget):
    is_lander = env.startswith("lunar_lander")
    if is_lander or env == "inverted_pendulum":
        pytest.importorskip("Box2D" if is_lander else "mujoco")
    results = [run(algo, env, seed, 50).metrics for seed in range(501, 504 if is_lander else 506)]
    assert max(result["global_step"] for result in results) <= budget
    assert mean(result["eval_return_mean"] for result in results) >= goal
