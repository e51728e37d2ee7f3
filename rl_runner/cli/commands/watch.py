"""`mode=watch`: a folder's runs on one screen, until Ctrl-C."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rl_runner.analysis.live.folders import LiveFolder
from rl_runner.cli.display.frame import Frames
from rl_runner.cli.hydra.compose import Request, folders_in, section_in
from rl_runner.config.report_settings import ReportSettings
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.system.signals import SignalWatch
from rl_runner.system.streams import result_stream

_SECONDS_BETWEEN_FRAMES = 1.0
_SECONDS_BETWEEN_LOOKS = 0.1
_REST_PER_WORK = 30  # so that it takes about 3% of a core, however large the folder is
_LONGEST_REST = 60


def watch(request: Request) -> None:
    request.require_only("run_dir", "report")
    if others := (keys := section_in(request.keys, "report")).keys() - {"y"}:
        raise InputError(f"mode=watch takes report.y, and not report.{min(others)}.")
    root = one_folder(request, TrainConfig.output_dir)
    frames = Frames(LiveFolder(root), ReportSettings.from_mapping(keys).y if keys else None)
    console = Console(file=result_stream(), force_jupyter=False)
    if result_stream().isatty() and not console.is_dumb_terminal:
        return _follow(frames, console)
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    frames.folder.refresh()
    console.width = shutil.get_terminal_size((120, 0)).columns
    console.print(_encodable(frames.draw(console.width, None), console))


def one_folder(request: Request, default: str | None = None) -> Path:
    if (named := request.keys.get("run_dir") or default) is None:
        raise InputError(f"Say what to {request.mode}: add run_dir=FOLDER.")
    if isinstance(named, list):
        raise InputError(f"mode={request.mode} takes one run_dir, which may hold many runs.")
    if (folder := folders_in(named)[0]).is_file():
        raise InputError(f"{named} is a file, and run_dir is a folder.")
    return folder


def _follow(frames: Frames, console: Console) -> None:
    size, next_frame, is_first = None, 0.0, True
    live = Live(Text("Reading the runs."), console=console, screen=True, auto_refresh=False)
    with SignalWatch() as signals, live:
        while not signals.received:
            try:
                now = os.get_terminal_size(result_stream().fileno())
            except OSError:  # the terminal has gone
                return
            is_due = time.monotonic() >= next_frame
            if is_due or now != size:
                started, size = time.process_time(), now
                console.size = size.columns or 80, size.lines or 24
                if is_due:
                    frames.folder.refresh()
                live.update(_encodable(frames.draw(*console.size), console), refresh=True)
                # The first frame reads every file, so it says nothing of the cost of the next.
                rest = _REST_PER_WORK * (time.process_time() - started) * (not is_first)
                if is_due:
                    rest, is_first = min(max(rest, _SECONDS_BETWEEN_FRAMES), _LONGEST_REST), False
                    next_frame = time.monotonic() + rest
            time.sleep(_SECONDS_BETWEEN_LOOKS)


def _encodable(frame: Text, console: Console) -> Text:
    with suppress(UnicodeEncodeError):
        frame.plain.encode(console.encoding)
        return frame
    plainer = dict.fromkeys(range(0x2800, 0x2900), "*") | str.maketrans("━─│┤└…", "=-|++~")
    text = frame.plain.translate(plainer).encode(console.encoding, "replace")
    frame.plain = text.decode(console.encoding)
    return frame
