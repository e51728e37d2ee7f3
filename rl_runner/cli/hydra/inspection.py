"""Hydra's flags that show something and run nothing."""

from argparse import Namespace
from contextlib import suppress

from rl_runner.cli.hydra.compose import Composer, Request, hydra_errors_as_input_errors, section_in
from rl_runner.cli.hydra.hydra_internals import Hydra, get_args_parser
from rl_runner.config.settings import Settings
from rl_runner.config.train_config import AUTO
from rl_runner.config.yaml_files import config_to_yaml
from rl_runner.errors import InputError
from rl_runner.system.streams import stdout_kept_for_results


def settings_to_show(request: Request) -> tuple[str, Settings, str] | None:
    """For --help: the algorithm's name, its settings, and a note on where they come from."""
    values = section_in(request.keys, "algo")
    name, has_an_env = values.pop("name", AUTO), "id" in section_in(request.keys, "env")
    if name == AUTO and not has_an_env:
        return None
    from rl_runner.experiment.planning import with_defaults
    from rl_runner.registry import get_algorithm_spec

    note = "Unset ones show the paper's values. A run without a preset works out its own."
    note *= request.origin.preset is None
    with suppress(InputError), stdout_kept_for_results():  # help is given without an env too
        config = with_defaults(request.config())
        name, values, note = config.algo, config.algo_kwargs, config.origin.choice
    if name == AUTO:
        return None
    return name, get_algorithm_spec(name).settings.from_mapping(values), note


def inspect(composer: Composer, arguments: Namespace) -> None:
    name, overrides = composer.config_name, arguments.overrides
    if arguments.cfg and arguments.multirun:
        raise InputError("--cfg shows one job. Leave out -m, and give each key one value.")
    if arguments.cfg == "job" and not arguments.package:
        request = composer.request(overrides)
        if request.mode == "train":
            from rl_runner.experiment.planning import with_defaults

            # With the algorithm's defaults, which live in its class and which Hydra never sees.
            with stdout_kept_for_results():  # an env may print
                config = with_defaults(request.config())
            if config.origin.choice:
                print(f"# {config.origin.choice}")
            print(config_to_yaml(config.to_keys()), end="")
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
