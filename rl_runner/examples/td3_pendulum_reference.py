"""Train TD3 on Pendulum from its preset, then load the agent and evaluate it."""

from rl_runner import TD3, load_config
from rl_runner.examples.options import with_command_line_options


def main() -> None:
    config = with_command_line_options(load_config("algo=td3", "env=pendulum"), __doc__)
    result = TD3(config).learn()
    print(result.run_dir, TD3.load(result.checkpoint_path).evaluate(num_episodes=20))


if __name__ == "__main__":
    main()
