"""`mode=stop`: asks whatever runs in a folder to save and stop, and says what came of it."""

import time
from collections import Counter
from pathlib import Path

from rl_runner.analysis.live.folders import WAITING, LiveFolder, LiveSweep
from rl_runner.analysis.live.runs import DEAD, RUNNING, SILENT, LiveRun
from rl_runner.cli.commands.watch import one_folder
from rl_runner.cli.display.terminal import command_for, printable, say
from rl_runner.cli.hydra.compose import Request
from rl_runner.errors import InputError, RunError
from rl_runner.storage.pulse import PULSE_NAME, SECONDS_OF_SILENCE, Beat, stop_file
from rl_runner.storage.study_file import is_in_a_trial
from rl_runner.sweeps.channel import Channel
from rl_runner.sweeps.slurm import submitit_folder

_SECONDS_BETWEEN_LOOKS = 0.5


def stop(request: Request) -> None:
    request.require_only("run_dir")
    folder = LiveFolder(root := one_folder(request))
    folder.refresh()
    if _held_back(root, folder.runs.get(str(root))):
        return say(f"{printable(root.name)} will not run, and the sweep's other jobs go on.")
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    holders: list[LiveSweep | LiveRun] = [*folder.sweeps.values(), *folder.runs.values()]
    holders = [each for each in holders if each.status in (RUNNING, SILENT)]
    asked = {each.path: each.vitals.beat for each in holders if each.vitals.beat}
    for path, beat in asked.items():
        _ask(stop_file(Path(path), beat.token))
    for sweep in folder.sweeps.values():
        for channel in _launches_on_a_cluster(Path(sweep.path)):
            _ask(channel.stop_file)
            if sweep.status != RUNNING:
                say(f"Any job of {sweep.path} that Slurm still has queued will end as it starts.")
    if not holders:
        counts = Counter(run.status for run in folder.runs.values())
        tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no runs"
        return say(printable(f"Nothing is running in {root}: {tally}."))
    awaited = {
        each.path: asked[each.path]
        for each in holders
        if each.path in asked and each.status == RUNNING
    }
    if awaited:
        say(printable(f"Asked what runs in {root} to save and stop."))
        _wait_for(awaited)
        folder.refresh()
    _say_how_it_ended(folder, holders, asked)


def _held_back(root: Path, run: LiveRun | None) -> bool:
    """A sweep's job is told through the sweep too. Gives whether it was only waiting."""
    sweep = LiveSweep(str(root.parent))
    sweep.refresh({path.name for path in root.parent.glob(PULSE_NAME)})
    if root.name not in sweep.jobs or (run is not None and run.status == "finished"):
        return False
    channels = _launches_on_a_cluster(root.parent)
    if sweep.status == RUNNING and sweep.vitals.beat:
        channels.append(Channel(root.parent, sweep.vitals.beat.token))
    for channel in channels:
        _ask(channel.stop_file_of(root.name))
    return bool(channels) and (run is None or sweep.will_run(root.name, run))


def _launches_on_a_cluster(sweep: Path) -> list[Channel]:
    """Their jobs go on after the process that submitted them."""
    return Channel.with_orders(sweep) if submitit_folder(sweep).is_dir() else []


def _ask(request: Path) -> None:
    try:
        request.touch()
    except OSError as error:
        raise InputError(
            f"To stop it, a file is made in {request.parent}: {error.strerror}."
        ) from None


def _wait_for(beats: dict[str, Beat]) -> None:
    deadline = time.monotonic() + SECONDS_OF_SILENCE
    while any(map(_goes_on, beats, beats.values())) and time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _goes_on(path: str, asked: Beat) -> bool:
    now = Beat.read(path)
    return now is not None and now.token == asked.token and not now.has_ended(path)


def _say_how_it_ended(
    folder: LiveFolder, holders: list[LiveSweep | LiveRun], asked: dict[str, Beat]
) -> None:
    troubles, resumable = [], {}
    for each in holders:
        name = each.name if isinstance(each, LiveRun) else each.path
        if each.path not in asked:
            troubles.append(
                f"{name} takes no requests, since an older version started it. "
                "If it still runs, Ctrl-C or SIGTERM saves and stops it."
            )
        elif _goes_on(each.path, asked[each.path]):
            doubt = "seems dead" if each.status == SILENT else "has not stopped yet"
            troubles.append(f"{name} {doubt}. The request stands until it is resumed.")
        elif isinstance(each, LiveSweep):
            say(printable(f"{name}: the {'study' if each.is_a_study else 'sweep'} has stopped."))
        else:
            say(printable(f"{name}: {_ending_of(each)}."))
        if each.status != "finished" and (path := _to_resume(each, folder)):
            resumable[path] = True
    if troubles:
        raise RunError("\n".join(map(printable, troubles)))
    for path in resumable:
        say(f"Go on with:\n  {command_for('resume', Path(path))}")


def _to_resume(stopped: LiveSweep | LiveRun, folder: LiveFolder) -> str | None:
    """Neither a sweep's evaluation nor the search of a Hydra sweeper can be resumed."""
    if isinstance(stopped, LiveSweep) and not (stopped.jobs or stopped.is_a_study):
        return None
    if is_in_a_trial(path := Path(stopped.path)):  # alone, it would be neither pruned nor scored
        return str(path.parents[2])
    return min(filter(path.is_relative_to, folder.sweeps), key=len, default=stopped.path)


def _ending_of(run: LiveRun) -> str:
    step, saved = run.record["global_step"], run.record.get("checkpoint_step")
    if run.status == "finished":
        return "finished before it could stop"
    if run.status == "interrupted" and saved == step:
        return f"stopped at step {step:,}, and saved"
    kept = "It has no checkpoint" if saved is None else f"The checkpoint of step {saved:,} stays"
    cause = "killed" if run.status in (DEAD, WAITING) else run.reason or run.status
    return f"ended without saving ({cause}). {kept}"
