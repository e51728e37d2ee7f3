"""Each algorithm solves its task from its preset, on seeds that no preset was tuned on."""

import pytest

from rl_runner import load, load_config, train

SEEDS = range(201, 206)
TASKS = [
    ("ppo", "cartpole", 475),
    ("a2c", "cartpole", 475),
    ("dqn", "cartpole", 475),
    ("noisy_dqn", "cartpole", 475),
    ("sac", "pendulum", -180),
    ("td3", "pendulum", -180),
]


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "env", "goal"), TASKS)
def test_the_last_checkpoint_solves_the_task(workdir, algo, env, goal):
    returns = []
    for seed in SEEDS:
        # Evaluating less often changes nothing in training.
        line = f"algo={algo} env={env} seed={seed} eval_interval=0 eval_episodes=1"
        agent = load(train(load_config(*line.split())).checkpoint_path)
        returns.append(agent.evaluate(num_episodes=100)["eval_return_mean"])
    print(algo, [round(value, 1) for value in returns])
    assert sum(value >= goal for value in returns) >= 4, returns
