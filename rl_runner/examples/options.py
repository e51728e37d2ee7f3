"""The options that every reference script takes."""

from argparse import ArgumentParser
from dataclasses import replace

from rl_runner import InputError, TrainConfig


def with_command_line_options(config: TrainConfig, description: str | None) -> TrainConfig:
    parser = ArgumentParser(description=description)
    parser.add_argument("--total-timesteps", type=float, default=config.total_timesteps)
    parser.add_argument("--output-dir", default=config.output_dir)
    parser.add_argument("--seed", type=int, default=config.seed)
    try:
        return replace(config, **vars(parser.parse_args()))
    except InputError as error:
        parser.error(str(error))
