"""The one display of a sweep, fed with states as its jobs would publish them."""

import re
import sys
from types import SimpleNamespace

from rl_runner.cli.display import sweep_display as display
from rl_runner.sweeps.channel import JobState


def test_bars_tell_long_names_apart_and_the_estimate_counts_only_this_sitting(
    tmp_path, monkeypatch, capsys
):
    now = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(display, "time", now)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for name, value in {"COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    state = JobState(step=6_000_000, total=10**7, first_step=5_000_000, recent_return=-1234.6)
    states = {f"td3-pendulum-{'x' * 80}-seed{seed}": state for seed in (1, 2)}
    states["broken"] = JobState("failed", reason="[bold]no")
    with display.SweepDisplay(tmp_path, 3) as shown:
        now.monotonic = lambda: 60
        shown.refresh(states)
        shown.refresh(states)
    text = capsys.readouterr().err
    bars = re.findall(r"td3-\S+…x+-seed(\d) .* 6,000,000/10,000,000 +return -1235\b", text)
    assert set(bars) == {"1", "2"}
    assert "0 of 3 jobs finished, 2 running, 1 failed, about 0:04:00 left" in text
    assert text.count("broken: FAILED: [bold]no") == 1


def test_a_bar_has_its_trend_and_a_stopped_job_is_no_work_that_is_left(
    tmp_path, monkeypatch, capsys
):
    now = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(display, "time", now)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for name, value in {"COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    stopped = JobState("interrupted", step=25, total=100)
    with display.SweepDisplay(tmp_path, 2) as shown:
        now.monotonic = lambda: 60
        for step, score in ((10, 7), (20, 0), (25, 7)):
            shown.refresh({"a": JobState(step=step, total=100, recent_return=score), "b": stopped})
    text = capsys.readouterr().err
    assert "return 7.000 █▁█" in text
    assert "1 running, 1 stopped, about 0:01:30 left" in text


def test_controllers_take_no_time_before_or_after_they_run(tmp_path, monkeypatch, capsys):
    now = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(display, "time", now)
    with display.SweepDisplay(tmp_path, 3, {"done", "waiting"}) as shown:
        now.monotonic = lambda: 60
        shown.states["done"] = JobState("finished")
        shown.refresh({"a": JobState(step=25, total=100)})
    assert "1 of 3 jobs finished, 1 running, about 0:03:00 left" in capsys.readouterr().err
