"""`mode=list`: a folder's runs, in lines that fit the terminal."""

import json
import shutil
import textwrap
from typing import Any

from rl_runner.analysis.grouping import name_of, text_of, varying_keys
from rl_runner.analysis.live.runs import RUNNING, Vitals
from rl_runner.analysis.reading import RunRecord, read_folders
from rl_runner.cli.display.terminal import printable, say
from rl_runner.cli.hydra.compose import Request, folders_in
from rl_runner.config.report_settings import RETURN
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.digits import score_text
from rl_runner.storage.folder import findings_in
from rl_runner.system.streams import result_stream

_BESIDE_A_NAME = 39
_OF_A_FINDING: dict[str, Any] = {
    "initial_indent": "    finding: ",
    "subsequent_indent": " " * 6,
    "break_on_hyphens": False,
}


def list_runs(request: Request) -> None:
    request.require_only("run_dir")
    runs = read_folders(folders_in(request.keys.get("run_dir") or TrainConfig.output_dir))
    runs.sort(key=lambda run: str(run.record.get("started_at", "~")))
    varying, width = varying_keys(runs), max(shutil.get_terminal_size().columns, 60)
    room = min(width - _BESIDE_A_NAME, max(len(run.name) for run in runs))
    say(f"{'run':{room}}  {'status':11} {'started':14} {'return':>10}")
    for run in runs:
        if run.status == RUNNING:
            run.status = Vitals(str(run.folder)).status()
        keys = sorted(varying[name_of(run.settings)] & run.settings.keys()) if run.settings else []
        started = str(run.record.get("started_at", ""))
        score = run.record.get("metrics", {}).get(RETURN)
        say(_heading(run, started, score, room, width))
        for line in textwrap.wrap(_details(run, keys), width - 4, break_on_hyphens=False):
            say(f"    {line}")
        for finding in (findings := findings_in(run.record)):
            say(textwrap.fill(printable(finding), width, **_OF_A_FINDING))
        if not result_stream().isatty():
            facts = {"run": run.name, "status": run.status, "started_at": started, RETURN: score}
            own = {k: run.settings.get(k) for k in ("algo.name", "env.id", "seed", "label", *keys)}
            print(
                json.dumps(facts | own | {"findings": findings}, default=str), file=result_stream()
            )


def _heading(run: RunRecord, started: str, score: object, room: int, width: int) -> str:
    """A long name gets lines of its own, so that it can be copied whole."""
    lines = textwrap.wrap(printable(run.name), width, break_on_hyphens=False)
    beside = lines.pop() if len(lines) == 1 and len(lines[0]) <= room else ""
    shown = score_text(score) if isinstance(score, int | float) else ""
    date = started[2:16].replace("T", " ")
    return "\n".join(
        [*lines, f"{beside:{room}}  {run.status:11.11} {date:14} {shown:>10}".rstrip()]
    )


def _details(run: RunRecord, keys: list[str]) -> str:
    if not (settings := run.settings):
        return printable(run.reason)
    label = f"{settings['label']}: " if settings.get("label") else ""
    words = [f"{key}={text_of(settings, key).replace(', ', ',')}" for key in ["seed", *keys]]
    return printable(f"{label}{settings['algo.name']} on {settings['env.id']}, {' '.join(words)}")
