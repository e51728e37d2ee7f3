"""One screen of `watch`: a summary, a chart for each env, and a line for each run."""

import math
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

from rich.text import Text

from rl_runner.analysis.live.folders import WAITING, LiveFolder
from rl_runner.analysis.live.runs import DEAD, RUNNING, SILENT, LiveRun
from rl_runner.analysis.live.variants import Variant, Variants
from rl_runner.cli.display.chart import LEAST_HEIGHT, chart
from rl_runner.cli.display.terminal import command_for, fitted, printable
from rl_runner.config.report_settings import RETURN
from rl_runner.core.digits import score_text
from rl_runner.training.reporter import clock

# In the order in which runs are listed.
_STYLES = {
    RUNNING: "green",
    DEAD: "bold red",
    SILENT: "red",
    "failed": "red",
    "unreadable": "red",
    "interrupted": "yellow",
    WAITING: "",
    "not started": "dim",
    "finished": "dim",
}
_RESUMABLE = {DEAD, "interrupted", "not started"}
_RANKS = {status: rank for rank, status in enumerate(_STYLES)}
_WIDTH_OF_A_CHART, _HEIGHT_OF_A_CHART, _GAP = 56, 16, 3
_SECONDS_OF_A_PAGE = 8
_WIDTH_OF_A_BAR, _WIDTH_BESIDE_A_NAME, _WIDTH_OF_DETAILS = 8, 48, 30


class Frames:
    def __init__(self, folder: LiveFolder, metric: str | None) -> None:
        self.folder, self.metric, self.variants = folder, metric, Variants()
        self._turns, self._next_turn = -1, 0.0

    def draw(self, width: int, height: int | None) -> Text:
        """Without a `height`, it has every env and every run."""
        runs = sorted(self.folder.runs.values(), key=lambda r: (_RANKS.get(r.status, 4), r.name))
        lines = self._summary(runs, width)
        envs: dict[str, list[Variant]] = defaultdict(list)
        for variant in self.variants.of(list(self.folder.runs.values())):
            envs[variant.env].append(variant)
        if height is None:
            lines += self._charts(list(envs.values()), width, len(envs), _HEIGHT_OF_A_CHART)
            lines += _table(runs, width, len(runs) + 1)
        elif runs:
            free = height - len(lines)
            room = free - min(len(runs) + 1, max(free // 3, 2)) if envs else 0
            if room >= LEAST_HEIGHT:
                lines += self._page(envs, width, room)
            lines += _table(runs, width, height - len(lines))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
            line.rstrip()
        return Text("\n", no_wrap=True).join(lines[:height])

    def _summary(self, runs: list[LiveRun], width: int) -> list[Text]:
        root = self.folder.root
        if not runs:
            missing = "There are no runs in" if root.is_dir() else "There is no folder"
            return [Text(f"{missing} {_shortened(root, width - 26)} yet.")]
        learners = [run for run in runs if run.learns] or runs
        facts = f"  {_percent(fmean(run.progress for run in learners))} done"
        if left := self.folder.time_left():
            facts += f", {'about' if left[1] else 'at least'} {clock(left[0])} left"
        counts = Counter(run.status for run in runs)
        tally = Text(", ").join(
            Text(f"{count:,} {printable(status)}", _STYLES.get(status, ""))
            for status, count in counts.items()
        )
        lines = [Text.assemble((_shortened(root, width - len(facts)), "bold"), facts), tally]
        measured = [run for run in runs if run.learns and run.time_shares]
        if measured := [run for run in measured if run.status == RUNNING] or measured:
            lines.append(Text(f"time: {_mean_shares([run.time_shares for run in measured])}"))
        sweep = self.folder.sweeps.get(str(root))
        if sweep is not None and sweep.status in (DEAD, SILENT) and set(counts) != {"finished"}:
            verb = "is" if sweep.status == DEAD else "seems"
            tally.append(f"; the main process {verb} dead", "red")
        is_one_thing = sweep.status != RUNNING if sweep else str(root) in self.folder.runs
        if is_one_thing and RUNNING not in counts and counts.keys() & _RESUMABLE:
            lines.append(Text(printable(f"Go on with: {command_for('resume', root)}")))
        return lines

    def _page(self, envs: dict[str, list[Variant]], width: int, height: int) -> list[Text]:
        """Envs on which something runs come first. If they do not all fit, they take turns."""
        across = min(max((width + _GAP) // (_WIDTH_OF_A_CHART + _GAP), 1), len(envs))
        down = min(max(height // _HEIGHT_OF_A_CHART, 1), math.ceil(len(envs) / across))
        fitting = across * down
        busy = [env for env, own in envs.items() if any(v.is_running for v in own)] or list(envs)
        if time.monotonic() >= self._next_turn:
            self._turns, self._next_turn = self._turns + 1, time.monotonic() + _SECONDS_OF_A_PAGE
        page = self._turns % math.ceil(len(busy) / fitting)
        names = list(dict.fromkeys([*busy[page * fitting :], *busy, *envs]))[:fitting]
        note = f"{fitting} of {len(envs)} envs" + ", in turn" * (len(busy) > fitting)
        notes = [Text(note, "dim")] * (fitting < len(envs))
        shown = [own for env, own in envs.items() if env in names]
        return notes + self._charts(shown, width, down, (height - len(notes)) // down)

    def _charts(self, envs: list[list[Variant]], width: int, down: int, height: int) -> list[Text]:
        across = math.ceil(len(envs) / max(down, 1))
        lines: list[Text] = []
        for first in range(0, len(envs), max(across, 1)):
            size = (width + _GAP) // across - _GAP, height
            charts = [chart(own, self.metric, *size) for own in envs[first : first + across]]
            lines += [Text(" " * _GAP).join(parts) for parts in zip(*charts, strict=True)]
        return lines


def _table(runs: list[LiveRun], width: int, height: int) -> list[Text]:
    shown = runs[: max(height - 1, 0)]
    longest = max((Text(run.name).cell_len for run in shown), default=0)
    heading = "run" if len(shown) == len(runs) else f"run ({len(shown)} of {len(runs):,})"
    room = max(min(max(longest, len(heading)), width - _WIDTH_BESIDE_A_NAME), 12)
    has_details = width - room - _WIDTH_BESIDE_A_NAME >= _WIDTH_OF_DETAILS
    heading = (
        f"{heading:{room}.{room}} {'status':11} {'progress':13} {'return':>9} {'time left':>11}"
    )
    heading += f"{'steps/s':>10}  env learning eval" * has_details
    return [Text(heading, "underline"), *(_row(run, room, has_details) for run in shown)]


def _row(run: LiveRun, room: int, has_details: bool) -> Text:
    filled, returns = int(run.progress * _WIDTH_OF_A_BAR), run.curve(RETURN)[1]
    row = Text.assemble(
        f"{fitted(printable(run.name), room)} ",
        (f"{printable(run.status):11.11} ", _STYLES.get(run.status, "")),
        "━" * filled,
        ("─" * (_WIDTH_OF_A_BAR - filled), "dim"),
        f" {_percent(run.progress):>4} {score_text(returns[-1]) if returns.size else '':>9} ",
    )
    if remark := _remark(run):
        return row.append(printable(remark))
    row.append(f"{'' if (left := run.seconds_left) is None else clock(left):>11}")
    if has_details and run.learns and run.status in (RUNNING, "finished"):
        shares = {part: f"{share:.0%}" for part, share in run.time_shares.items()}
        row.append(f"{f'{run.speed:,.0f}' if run.speed else '':>10} {shares.get('env', ''):>4}")
        row.append(f" {shares.get('learning', ''):>8} {shares.get('evaluation', ''):>4}")
    return row


def _remark(run: LiveRun) -> str:
    if run.status == DEAD:
        saved = run.record.get("checkpoint_step")
        return f"saved {_percent(saved / max(run.total, 1))}" if type(saved) is int else "not saved"
    if run.status == SILENT:
        return f"silent for {clock(run.vitals.silence)}"
    return "" if run.status == WAITING else run.reason.partition("\n")[0]


def _mean_shares(shares: list[dict[str, float]]) -> str:
    """Where a tensor env is among them, the envs' time is part of the rest."""
    parts = [part for part in shares[0] if all(part in own for own in shares)]
    means = {part: fmean(own[part] for own in shares) for part in parts}
    rest = "acting and the rest" if "env" in means else "env, acting and the rest"
    means[rest] = max(1 - sum(means.values()), 0)
    return ", ".join(f"{share:.0%} {part}" for part, share in means.items())


def _percent(share: float) -> str:
    """Only what is done says 100%."""
    return f"{math.floor(100 * share + 1e-9)}%"


def _shortened(path: Path, room: int) -> str:
    return fitted(printable(str(path)), max(room, 8)).rstrip()
