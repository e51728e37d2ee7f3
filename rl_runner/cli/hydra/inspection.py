"""Hydra's flags that show something and run nothing."""

from argparse import Namespace

from rl_runner.cli.hydra.compose import Composer, hydra_errors_as_input_errors
from rl_runner.cli.hydra.hydra_internals import Hydra, get_args_parser
from rl_runner.config.yaml_files import config_to_yaml
from rl_runner.errors import InputError


def inspect(composer: Composer, arguments: Namespace) -> None:
    name, overrides = composer.config_name, arguments.overrides
    if arguments.cfg and arguments.multirun:
        raise InputError("--cfg shows one job. Leave out -m, and give each key one value.")
    if arguments.cfg == "job" and not arguments.package:
        request = composer.request(overrides)
        if request.mode == "train":
            from rl_runner.experiment.planning import with_defaults

            # With the algorithm's defaults, which live in its class and which Hydra never sees.
            keys = with_defaults(request.config()).to_keys()
            print(config_to_yaml(keys), end="")
            return
    hydra = Hydra("rl_runner", composer)
    with hydra_errors_as_input_errors():
        if arguments.cfg:
            hydra.show_cfg(name, overrides, arguments.cfg, arguments.package, arguments.resolve)
        elif arguments.info:
            hydra.show_info(arguments.info, name, overrides)
        elif arguments.hydra_help:
            arguments.overrides = [word for word in overrides if word.startswith("hydra")]
            hydra.hydra_help(name, get_args_parser(), arguments)
        else:
            hydra.shell_completion(name, overrides)
