"""Train Rainbow on CartPole from its preset, then load the agent and evaluate it."""

from rl_runner import Rainbow, load_config
from rl_runner.examples.options import with_command_line_options


def main() -> None:
    config = with_command_line_options(load_config("algo=rainbow", "env=cartpole"), __doc__)
    result = Rainbow(config).learn()
    print(result.run_dir, Rainbow.load(result.checkpoint_path).evaluate(num_episodes=20))


if __name__ == "__main__":
    main()
