"""The one display of a sweep, fed with states as its jobs would publish them."""

import re
import sys
from types import SimpleNamespace

from rl_runner.cli.display import sweep_display as display
from rl_runner.sweeps.channel import JobState
from tests.analysis.synthetic import write_run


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


def test_its_end_gives_the_gist_of_the_findings(tmp_path, capsys):
    findings = ["It is no better than random play: 1.0 against 2.0. Try more steps.", "Another."]
    for name, own in {"ill": findings, "healthy": []}.items():
        write_run(tmp_path / name, [1], findings=own)
    metrics = dict.fromkeys(("eval_return_mean", "eval_return_std", "eval_episodes"), 1)
    done = JobState("finished", metrics=metrics | {"eval_length_mean": 1})
    with display.SweepDisplay(tmp_path, 2) as shown:
        shown.refresh({"ill": done, "healthy": done})
    text = capsys.readouterr().err
    gist = "ill: It is no better than random play: 1.0 against 2.0 (1 more)\n"
    assert f"Findings in 1 of the 2 jobs that finished:\n  {gist}" in text
    assert "mode=list" in text
