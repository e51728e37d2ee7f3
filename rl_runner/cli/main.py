"""The program's entry: arguments in, exit status out."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from rl_runner.cli.usage import settings_table, usage
from rl_runner.config.hidden_settings import in_one_command
from rl_runner.errors import InputError
from rl_runner.system.imports import import_for_good, require_extra
from rl_runner.system.streams import forgiving_streams, stdout_kept_for_results

if TYPE_CHECKING:
    from rl_runner.cli.hydra.compose import Composer


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words in ([], ["--help"], ["-h"]):
        print(usage())
        return 0
    if os.getcwd() not in sys.path:  # as under `python -m`, for an env's own later imports
        sys.path.insert(0, os.getcwd())
    from rl_runner.cli.hydra.arguments import parse_arguments
    from rl_runner.cli.hydra.compose import hydra_version_base
    from rl_runner.cli.outcomes import exit_status_of

    with forgiving_streams(), hydra_version_base(), in_one_command():
        return exit_status_of(lambda: _dispatch(parse_arguments(words)))


def _dispatch(arguments: Namespace) -> int:
    from rl_runner.cli.hydra.compose import Composer

    composer = Composer(arguments.config_dir, arguments.config, arguments.config_name)
    overrides = arguments.overrides
    if arguments.help:
        from rl_runner.cli.hydra.inspection import settings_to_show

        print(usage(arguments.config_dir))
        if shown := settings_to_show(composer.request(overrides)):
            name, settings, note = shown
            table = settings_table(type(settings), settings.to_mapping())
            print(f"settings of {name}:\n{table}\n{note}".rstrip())
        return 0
    if arguments.cfg or arguments.info or arguments.hydra_help or arguments.shell_completion:
        from rl_runner.cli.hydra.inspection import inspect

        inspect(composer, arguments)
        return 0
    with stdout_kept_for_results():
        return _run(composer, overrides, arguments.multirun)


def _run(composer: "Composer", overrides: list[str], is_a_sweep: bool) -> int:
    is_a_study = "mode=tune" in overrides
    is_submitted = any(word.lstrip("+").startswith("hydra/launcher=submitit") for word in overrides)
    if not (is_a_study or is_a_sweep or "hydra.mode=MULTIRUN" in overrides):
        request = composer.request(overrides)
        is_a_study = request.resumes_a_study()
        if not (is_a_study or request.evaluates_a_sweep() or request.resumes_a_sweep()):
            if is_submitted:
                raise InputError(
                    "Hydra uses a launcher only for a sweep. Add -m, even for one job."
                )
            from rl_runner.cli.commands.modes import run_mode

            run_mode(request)
            return 0
    if is_a_study:
        require_extra("tune", "mode=tune", "optuna")
    from rl_runner.sweeps.driver_process import DriverProcess

    new_driver = partial(DriverProcess, not is_submitted, "rl_runner.cli.hydra.launchers")
    with new_driver() as driver:  # first, so that both processes import torch at the same time
        import_for_good("rl_runner.experiment.planning")
        if is_a_study:
            from rl_runner.cli.commands.tune import tune

            return tune(driver, new_driver, composer, overrides)
        from rl_runner.cli.commands.sweep import sweep

        return sweep(driver, composer, overrides)
