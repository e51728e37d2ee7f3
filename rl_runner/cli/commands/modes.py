"""Which function serves a request. Each is imported when it is needed: a report needs no torch."""

from rl_runner.cli.hydra.compose import Request
from rl_runner.cli.hydra.config_groups import group_options
from rl_runner.errors import InputError
from rl_runner.system.imports import import_for_good


def run_mode(request: Request) -> None:
    if request.mode in ("train", "resume", "eval", "export"):
        import_for_good("rl_runner.experiment.launch")
    if request.mode in ("train", "resume"):
        from rl_runner.cli.commands.train import resume, train

        (train if request.mode == "train" else resume)(request)
    elif request.mode in ("eval", "export"):
        from rl_runner.cli.commands.checkpoint import evaluate_checkpoint, export_checkpoint

        (evaluate_checkpoint if request.mode == "eval" else export_checkpoint)(request)
    elif request.mode == "report":
        from rl_runner.cli.commands.report import report

        report(request)
    elif request.mode == "list":
        from rl_runner.cli.commands.listing import list_runs

        list_runs(request)
    elif request.mode == "watch":
        from rl_runner.cli.commands.watch import watch

        watch(request)
    elif request.mode == "stop":
        from rl_runner.cli.commands.stop import stop

        stop(request)
    elif request.mode == "tune":
        raise InputError("A study is a command of its own, which begins with `tune` or mode=tune.")
    else:
        modes = ", ".join(group_options("mode"))
        raise InputError(f"mode must be one of {modes}, not {request.mode!r}.")
