"""Train DDPG on Pendulum from its preset, then load the agent and evaluate it."""

from rl_runner import DDPG, load_config
from rl_runner.examples.options import with_command_line_options


def main() -> None:
    config = with_command_line_options(load_config("algo=ddpg", "env=pendulum"), __doc__)
    result = DDPG(config).learn()
    print(result.run_dir, DDPG.load(result.checkpoint_path).evaluate(num_episodes=20))


if __name__ == "__main__":
    main()
