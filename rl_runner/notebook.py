"""What a run shows in a Jupyter kernel: plain HTML that is replaced in place, with no widget."""

import multiprocessing
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

from rl_runner.analysis.reading import read_runs
from rl_runner.config.report_settings import RETURN
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.digits import score_text
from rl_runner.envs.making.given import GivenEnvs
from rl_runner.errors import InputError
from rl_runner.evaluation.scores import describe_evaluation
from rl_runner.storage.folder import RunFolder
from rl_runner.training.callbacks import Callback, Progress, TrainResult
from rl_runner.training.findings.review import standing
from rl_runner.training.reporter import Pace, Reporter, clock

_SECONDS_BETWEEN_DRAWS = 0.5
_WIDTH, _HEIGHT, _MARGIN = 420, 64, 5
_BLUE, _ORANGE = "#2a8fd0", "#d55e00"  # both can be read on a dark theme too
_FAINT = "opacity:0.7;font-size:0.9em"
_MOST_POINTS = 200

Curve = dict[float, float]


def is_in_a_kernel() -> bool:
    """A process that a kernel has forked has its shell, and cannot draw."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and multiprocessing.parent_process() is None


@contextmanager
def brief_tracebacks() -> Iterator[None]:
    """An interrupt or a refusal still ends the cell, and IPython shows only its message."""
    try:
        yield
    except (KeyboardInterrupt, InputError) as error:
        if is_in_a_kernel() and error.__cause__ is None:
            kind = "InputError" if isinstance(error, InputError) else "KeyboardInterrupt"
            text = f"{kind}: {error}".removesuffix(": ")
            vars(error)["_render_traceback_"] = partial(list, [text])
        raise


class Panel(Reporter, Callback):
    """One output of a cell, which follows one call of `learn`."""

    def __init__(self, config: TrainConfig, given: GivenEnvs, has_callbacks: bool) -> None:
        self.config, self.given, self.has_callbacks = config, given, has_callbacks
        self.notes: list[str] = []
        self.findings: list[str] = []
        self.status = self.last_evaluation = ""
        self.share, self.total = 0.0, 1
        self.training: Curve = {}
        self.evaluations: Curve = {}
        self.run_dir: Path | None = None
        self._pace, self._started, self._next_draw = Pace(), time.monotonic(), 0.0
        self._handle: Any = None

    def note(self, text: str) -> None:
        if text.startswith("step ") and (": evaluation return " in text or ": held-out " in text):
            self.last_evaluation = text
        else:
            self.notes.append(text)

    def resumable(self, run_dir: Path) -> None:
        self.run_dir = run_dir  # it may have been renamed

    def compiling(self, done: int, total: int) -> None:
        self.share = done / total
        self.status = f"Compiling {done}/{total} kernels. Later runs find them cached."
        self._draw_if_due()

    def progress(self, step: int, total: int, recent_return: float | None) -> None:
        self.total = max(total, 1)  # a controller takes no step
        self.share = step / self.total
        self.status = self._pace.describe(step, total, recent_return)
        if recent_return is not None:
            self.training[step - step % max(total // _MOST_POINTS, 1)] = recent_return
        self._draw_if_due()

    def on_train_start(self, progress: Progress) -> None:
        self.run_dir, self._next_draw = progress.run_dir, 0.0
        self.evaluations = read_runs(progress.run_dir)[0].curve  # of earlier sittings

    def on_eval_end(self, progress: Progress, result: dict[str, float]) -> None:
        if RETURN in result:
            self.evaluations[progress.global_step] = result[RETURN]

    def finish(self, result: TrainResult) -> None:
        step, seconds = result.metrics["global_step"], time.monotonic() - self._started
        summary = f"Finished {f'{step:,} steps ' * bool(step)}in {clock(seconds)}"
        if self.run_dir is None:
            summary = f"{result.run_dir} is finished already"
        self.share, self.findings = 1.0, result.findings
        record = RunFolder(result.run_dir).read_record()
        scores = describe_evaluation(result.metrics, record.get("limits"))
        self._end(f"{summary}: {scores}.\n{standing(record)}".strip())

    @contextmanager
    def showing_how_it_ends(self) -> Iterator[None]:
        """A bar must not stay as if its run were still going."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit) as stop:
            state, way_on = self._after_a_stop()
            if isinstance(stop, KeyboardInterrupt) and way_on:
                stop.args, way_on = (way_on,), ""
            self._end(f"{state} {way_on}".strip())
            raise
        except Exception:
            if self._handle is not None:
                self._end("Failed.")
            raise

    def _after_a_stop(self) -> tuple[str, str]:
        if self.run_dir is None:
            return "Stopped before training began.", ""
        record = RunFolder(self.run_dir).read_record()
        step, saved = record["global_step"], record.get("checkpoint_step")
        self.share = step / self.total
        state = f"Stopped at step {step:,}, without saving."
        if saved is None:
            return state, "There is no checkpoint yet. To start over, run the cell again."
        if saved == step:
            self.notes = [note for note in self.notes if not note.startswith("Stopped by")]
            state = f"Stopped at step {step:,}, and saved."
        else:
            state += f" The checkpoint of step {saved:,} stays."
        given = zip(("env", "eval_env", "data"), self.given, strict=True)
        arguments = [
            repr(str(self.run_dir)),
            *[f"device={self.config.device!r}"] * (self.config.device != "cpu"),
            *(f"{name}={name}" for name, each in given if each is not None),
        ]
        return state, (
            "To go on, call learn() again on the same agent, or run:\n"
            "  import rl_runner\n"
            f"  rl_runner.load({', '.join(arguments)}).learn({'callbacks' * self.has_callbacks})"
        )

    def _end(self, status: str) -> None:
        self.status, self.last_evaluation = status, ""
        self._draw()

    def _draw_if_due(self) -> None:
        if (now := time.monotonic()) >= self._next_draw:
            self._next_draw = now + _SECONDS_BETWEEN_DRAWS
            self._draw()

    def _draw(self) -> None:
        lines = [*self.notes, self.status, self.last_evaluation, *self.findings]
        bundle = {"text/html": self._html(), "text/plain": "\n".join(filter(None, lines))}
        if self._handle is None:
            display = sys.modules["IPython.display"].display
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)

    def _html(self) -> str:
        mark = f"border-left:3px solid {_ORANGE};padding-left:0.6em;margin-top:0.5em"
        parts = [
            *(_text(note, _FAINT) for note in self.notes),
            _trend(self.training, self.evaluations, self.total),
            f'<progress value="{self.share:.4f}" max="1" '
            f'style="display:block;width:{_WIDTH}px;max-width:100%;margin:0.3em 0"></progress>',
            _text(self.status, "font-variant-numeric:tabular-nums"),
            _text(self.last_evaluation, _FAINT),
            *(_text(finding, mark) for finding in self.findings),
        ]
        # Without these classes, what stands between two dollar signs is typeset as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _text(text: str, style: str) -> str:
    return f'<div style="white-space:pre-wrap;{style}">{escape(text)}</div>' if text else ""


def _trend(training: Curve, evaluations: Curve, total: int) -> str:
    """Both returns over the whole budget, as wide as the bar below them."""
    if len(returns := [*training.values(), *evaluations.values()]) < 2:
        return ""
    low, high = min(returns), max(returns)

    def place(step: float, value: float) -> tuple[float, float]:
        height = (value - low) / (high - low) if high > low else 0.5
        x = _MARGIN + min(step / total, 1) * (_WIDTH - 2 * _MARGIN)
        return round(x, 1), round(_MARGIN + (1 - height) * (_HEIGHT - 2 * _MARGIN), 1)

    def line(curve: Curve, style: str) -> str:
        points = " ".join("{},{}".format(*place(*point)) for point in _thinned(curve))
        return f'<polyline points="{points}" fill="none" {style}/>'

    def label(x: int, y: int, text: str, colour: str = "currentColor") -> str:
        return f'<text x="{_WIDTH + x}" y="{y}" font-size="11" fill="{colour}">{text}</text>'

    parts = [
        line(training, 'stroke="#999"'),
        line(evaluations, f'stroke="{_BLUE}" stroke-width="2"'),
        *(
            '<circle cx="{}" cy="{}" r="2.5" fill="{}"/>'.format(*place(*point), _BLUE)
            for point in _thinned(evaluations)
        ),
        label(6, 10, score_text(high, (low, high))),
        label(6, _HEIGHT - 2, score_text(low, (low, high))),
        label(6, 29, "evaluation return", _BLUE),
        label(6, 42, "training return", "#999"),
    ]
    size = f'width="{_WIDTH + 110}" height="{_HEIGHT}"'
    return f'<svg {size} role="img" style="display:block;margin-top:0.5em">{"".join(parts)}</svg>'


def _thinned(curve: Curve) -> list[tuple[float, float]]:
    """Each drawing is sent whole, so it must not grow with the run."""
    return sorted(curve.items(), reverse=True)[:: len(curve) // _MOST_POINTS + 1]
