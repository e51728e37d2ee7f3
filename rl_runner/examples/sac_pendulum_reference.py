"""Train SAC on Pendulum from its preset, then load the agent and evaluate it."""

from rl_runner import SAC, load_config
from rl_runner.examples.options import with_command_line_options


def main() -> None:
    config = with_command_line_options(load_config("algo=sac", "env=pendulum"), __doc__)
    result = SAC(config).learn()
    print(result.run_dir, SAC.load(result.checkpoint_path).evaluate(num_episodes=20))


if __name__ == "__main__":
    main()
