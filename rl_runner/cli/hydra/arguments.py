"""The command line's words: Hydra's flags in any place, `--config`, and a first bare word."""

import re
from argparse import Namespace
from collections.abc import Sequence
from typing import NoReturn

from rl_runner import __version__
from rl_runner.cli.hydra.config_groups import group_options
from rl_runner.cli.hydra.hydra_internals import get_args_parser
from rl_runner.errors import InputError, did_you_mean


def parse_arguments(words: Sequence[str]) -> Namespace:
    if "--version" in words:
        print(f"rl_runner {__version__}")
        raise SystemExit
    parser = get_args_parser()
    parser.add_argument("--config", help="One YAML file that holds a whole experiment")
    parser.error = _refuse  # type: ignore[method-assign]
    arguments = parser.parse_intermixed_args(words)
    arguments.config_dir = arguments.config_dir or arguments.config_path
    if arguments.experimental_rerun:
        raise InputError("To run an experiment again, use --config RUN/config.yaml.")
    overrides, modes = arguments.overrides, group_options("mode")
    for index, word in enumerate(overrides):
        # A scenario's metric has a slash, which Hydra takes in a mapping's key and in no other.
        if goal := re.fullmatch(r"\+*stop_at\.([\w./-]+/[\w-]+)=(.+)", word):
            goals = (f"{{{goal[1]}:{value}}}" for value in goal[2].split(","))
            overrides[index] = f"stop_at={','.join(goals)}"
        if "=" in word or word.startswith("~") or arguments.shell_completion:
            continue
        if index > 0:
            raise InputError(f"{word!r} is not an override. Write KEY=VALUE, without spaces.")
        if word not in modes:
            raise InputError(f"{word!r} is not a mode or KEY=VALUE. {did_you_mean(word, modes)}")
        overrides[0] = f"mode={word}"
    return arguments


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def quote_for_hydra(path: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_./-]+", path) and path != "null":
        return path
    escaped = re.sub(r'(\\*)("|\$\{|$)', lambda m: m[1] * 2 + (m[2] and "\\" + m[2]), path)
    return f'"{escaped}"'


def _refuse(message: str) -> NoReturn:
    raise InputError(f"{message}. Settings are written KEY=VALUE; see --help.")
