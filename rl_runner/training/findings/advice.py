"""What to try, as overrides that this algorithm takes and that change something in this run."""

import re
from collections.abc import Mapping
from typing import Any

from rl_runner.training.findings.evidence import Evidence

_SCALING = ("normalize_observations", "normalize_rewards")
_IN_THE_UNIT_OF_REWARDS = ("v_min", "v_max", "alpha", "alpha_init")
_EXPLORING = {"ent_coef": 0.01, "exploration_fraction": 0.5, "exploration_noise": 0.5}
_LONGER = 4
_FEWEST_STEPS = 10_000
_SOUND_RATES = (1e-5, 1e-2)
_USUAL_RATE = 3e-4

Overrides = dict[str, Any]


def text_of(overrides: Mapping[str, Any]) -> str:
    def word(value: Any) -> str:
        is_a_word = value is None or isinstance(value, bool)
        return {None: "null", True: "true", False: "false"}[value] if is_a_word else str(value)

    return f"`{' '.join(f'{key}={word(value)}' for key, value in overrides.items())}`"


def advice_in(finding: str) -> list[str]:
    """The first overrides that it names."""
    return re.findall(r"(?:try|use) `([^`]+)`", finding)[0].split()


def scaling(run: Evidence) -> Overrides:
    """All of it that is off, since scaled inputs alone may leave the rewards to stop the run."""
    wanted: Overrides = {name: True for name in _SCALING if run.settings.get(name) is False}
    if "normalize_rewards" in wanted:
        wanted |= {key: run.working[key] for key in _IN_THE_UNIT_OF_REWARDS if key in run.working}
    if not wanted:
        return {}
    return _changes(run, wanted | {"robust_scaling": True}) | _without_the_parent(run)


def unmuting(run: Evidence) -> Overrides:
    return _changes(run, {"robust_scaling": False}) | _without_the_parent(run)


def learning(run: Evidence) -> Overrides:
    """For a run that has not learned, the likeliest cause first."""
    if not run.learns:
        return {"mode": "eval", "record": True}
    if not run.updates:
        return longer(run)
    rate = run.settings.get("learning_rate", _USUAL_RATE)
    if not _SOUND_RATES[0] <= rate <= _SOUND_RATES[1]:
        return _changes(run, {"learning_rate": _USUAL_RATE})
    return (not run.has_a_parent and scaling(run)) or longer(run)


def exploring(run: Evidence) -> Overrides:
    more = {name: high for name, high in _EXPLORING.items() if run.settings.get(name, high) < high}
    if run.settings.get("noise_type") == "gaussian":  # which averages out, and so goes nowhere
        more |= {"noise_type": "ou", "ou_dt": 0.2}  # type: ignore[dict-item]
    return _changes(run, more) | longer(run)


def steadying(run: Evidence) -> Overrides:
    if run.settings.get("learning_rate_schedule") == "constant":
        return _changes(run, {"learning_rate_schedule": "linear"})
    if rate := run.settings.get("learning_rate"):
        return _changes(run, {"learning_rate": float(f"{rate / 3:.1g}")})
    return longer(run)


def sampling(run: Evidence) -> Overrides:
    how = {"eval_deterministic": False} if run.can_sample else {"eval_epsilon": 0.05}
    return {"mode": "eval", **how}


def longer(run: Evidence) -> Overrides:
    """Also well past the first update."""
    return {run.budget: max(_LONGER * max(run.steps, run.steps_to_an_update), _FEWEST_STEPS)}


def going_on(run: Evidence) -> Overrides:
    """A schedule that has run out stays there, so then only a new run makes use of more steps."""
    has_run_out = any(k.endswith("_schedule") and v != "constant" for k, v in run.settings.items())
    return ({} if has_run_out else {"mode": "resume"}) | {run.budget: 2 * run.steps}


def ending(run: Evidence) -> Overrides:
    cap = max(run.policy.lengths)
    longest = max(int(run.time_limit or 0), run.history.longest_episode)
    if not longest and run.learns and run.takes_a_time_limit:  # it seems never to end
        return {"env.max_episode_steps": cap}
    return {"mode": "eval", "eval_max_steps": longest if longest > cap else _LONGER * cap}


def _changes(run: Evidence, values: Mapping[str, Any]) -> Overrides:
    return {f"algo.{k}": value for k, value in values.items() if run.settings.get(k) != value}


def _without_the_parent(run: Evidence) -> Overrides:
    """Its weights would mean something else under another scaling."""
    return {"init_from": None} if run.has_a_parent else {}
