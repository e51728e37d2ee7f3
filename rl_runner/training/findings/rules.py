"""The findings. Each rule gives one sentence or nothing, and docs/findings.md has its thresholds.

Returns are only ever subtracted, and their differences set against each other, so neither an offset
nor a factor of the rewards changes a verdict.
"""

import math
from collections.abc import Sequence
from statistics import median

from rl_runner.core.digits import score_text
from rl_runner.training.findings import advice
from rl_runner.training.findings.advice import text_of
from rl_runner.training.findings.evidence import Evidence, Sample, Span

_FAR, _FAR_IF_IN_DOUBT = 100, 10
_ROUNDING = 1e-12
_STUCK = 0.99
_MUCH_OF_THE_GAIN = 1 / 3
_LATE_GAIN = 0.15
_MOST_NAMED = 3
_OVER_A_LIMIT = 0.1


def findings_of(run: Evidence) -> list[str]:
    """Causes come before their symptoms."""
    if not run.learns:
        return [finding for finding in (no_better_than_random(run), all_cut(run)) if finding]
    collapse = far_below_the_best(run)
    failures = [no_reward(run), stuck_action(run), no_better_than_random(run)]
    symptoms = [
        *failures,
        over_the_limit(run),
        collapse or greedy_below_training(run),
        still_rising(run),
        all_cut(run),
    ]
    far = _FAR_IF_IN_DOUBT if any(failures) and run.updates else _FAR
    causes = [unscaled_inputs(run, far), unscaled_rewards(run, far)]
    if any(causes + symptoms):
        causes.append(muted_inputs(run))
    return [finding for finding in causes + symptoms if finding]


def unscaled_inputs(run: Evidence, far: float) -> str:
    if run.settings.get("normalize_observations") is not False:
        return ""
    inputs = map(_joined, zip(*(play.inputs for play in run.plays), strict=True))
    # A good policy holds some inputs near 0, so smallness takes ten times more to count.
    if not (found := [each for each in inputs if _is_far(each, far, 0.1 / far)]):
        return ""
    ranges = _some([f"{each.name} {_range_of(each)}" for each in found])
    return f"Inputs are far from 1 and not scaled ({ranges}): try {text_of(advice.scaling(run))}."


def unscaled_rewards(run: Evidence, far: float) -> str:
    rewards = _joined([play.rewards for play in run.plays])
    if run.settings.get("normalize_rewards") is not False or not run.trains_as_evaluated:
        return ""
    if not _is_far(rewards, far, 1 / far):
        return ""
    return (
        f"Rewards are far from 1 and not scaled (a step's reward {_range_of(rewards)}): "
        f"try {text_of(advice.scaling(run))}."
    )


def muted_inputs(run: Evidence) -> str:
    if not run.muted:
        return ""
    return f"{muting_of(run.muted)}: if it needs that, try {text_of(advice.unmuting(run))}."


def muting_of(names: Sequence[str]) -> str:
    return f"The policy is not shown {_some(names)}, which only rose or only fell, as a clock does"


def no_reward(run: Evidence) -> str:
    """A reward that never changes does tell something if the episodes' lengths change."""
    rewards, history = _joined([play.rewards for play in run.plays]), run.history
    returns = {value for play in run.plays for value in play.returns}
    if rewards.low < rewards.high or len(returns) > 1:
        return ""
    if history.episodes and history.only_return is None:
        return ""
    if run.random is None and (run.has_a_parent or not history.episodes):  # it may be perfect
        return ""
    trained = f", and all {history.episodes:,} episodes of training had one return"
    return (
        f"No reward was ever seen that tells one action from another (each step of evaluation "
        f"paid {rewards.low:g}{trained * (history.episodes > 1)}): add a reward that guides, or "
        f"try {text_of(advice.exploring(run))}."
    )


def stuck_action(run: Evidence) -> str:
    """A bound may be the best action there is, so something else must have done better."""
    stuck = [bound for bound in run.policy.bounds if bound.share >= _STUCK]
    if not stuck or run.is_solved or run.costs:  # what did better may have broken a limit
        return ""
    pairs = zip(run.policy.returns, run.random.returns if run.random else (), strict=False)
    others = [*run.history.evaluations.values(), *_tenths_to_compare(run)]
    is_beaten = any(ours < randoms for ours, randoms in pairs)
    if not (is_beaten or any(_is_clearly_above(other, run.last) for other in others)):
        return ""
    where = _some([f"{b.name} is {b.value:g} in {b.share:.0%} of the steps" for b in stuck])
    return (
        f"An action is stuck at its bound ({where}), though other actions have done better: "
        f"try {text_of(advice.learning(run))}."
    )


def no_better_than_random(run: Evidence) -> str:
    if run.random is None or (lead := run.lead) is None or not run.random_keeps_limits:
        return ""
    if lead.episodes > 1 and min(run.policy.returns) > max(run.random.returns):
        return ""  # however widely random play's returns spread
    noise = 2 * lead.error if lead.episodes > 1 else 0
    if lead.mean > noise or _hides_what_training_shows(_with_a_noise(lead, run), run):
        return ""
    ours, randoms = _texts(run.last.mean, Sample.of(run.random.returns).mean)
    within = f", with a noise of {_texts(noise)[0]}" if lead.mean > 0 else ""
    return (
        f"The policy is no better than random play ({ours} against {randoms} on the same "
        f"{_episodes(lead.episodes)}{within}): try {text_of(advice.learning(run))}."
    )


def over_the_limit(run: Evidence) -> str:
    """A policy that makes full use of its limit ends a little to either side of it."""
    over = [
        f"{key} is {cost:.4g} against {limit:g}"
        for key, (cost, limit) in run.costs.items()
        if cost - limit > _OVER_A_LIMIT * abs(limit)
    ]
    if not over:
        return ""
    best = "use `mode=eval checkpoint=best`, which kept it, or " * run.best_keeps_limits
    return (
        f"The last policy breaks its limit (an episode's {_some(over)}): "
        f"{best}try {text_of(advice.longer(run))}."
    )


def far_below_the_best(run: Evidence) -> str:
    best = run.history.evaluations.get(run.best_step)
    if best is None or not _is_far_above_the_last(best, run):
        return ""
    last, top = _texts(run.last.mean, best.mean)
    return (
        f"The last policy is far below the best ({last} against {top} at step {run.best_step:,}): "
        f"use `mode=eval checkpoint=best`, or try {text_of(advice.steadying(run))}."
    )


def greedy_below_training(run: Evidence) -> str:
    training = run.history.tenths[-1]
    if not (training and run.is_greedy and run.trains_as_evaluated) or run.policy.cut or run.costs:
        return ""
    if not _is_far_above_the_last(training, run):
        return ""
    greedy, trained = _texts(run.last.mean, training.mean)
    return (
        f"Greedy play is far below training ({greedy} against {trained} in the last tenth of the "
        f"run): try {text_of(advice.sampling(run))}, to see whether it leans on its noise."
    )


def still_rising(run: Evidence) -> str:
    """By training's episodes, which are many. Evaluations, where there are any, must agree."""
    tenths = [tenth for tenth in run.history.tenths if tenth]
    if run.is_solved or run.stopped_early or not all(run.history.tenths[-3:]):
        return ""
    before, between, end = tenths[-3:]
    enough = _LATE_GAIN * (end.mean - min(tenth.mean for tenth in tenths))
    if end.mean - before.mean < enough or end.mean - between.mean < enough / 3:
        return ""
    if not _is_clearly_above(end, before) or end.mean < max(tenth.mean for tenth in tenths):
        return ""
    # Training also gains as its exploration fades, while the greedy policy stays as it is.
    earlier = [e for step, e in run.history.evaluations.items() if step <= 0.85 * run.steps]
    if earlier and run.last.mean - max(each.mean for each in earlier) <= enough / 2:
        return ""
    low, high = _texts(before.mean, end.mean)
    return (
        f"The return was still rising at the end (from {low} to {high} in training, over the last "
        f"fifth of the run): try {text_of(advice.going_on(run))}."
    )


def all_cut(run: Evidence) -> str:
    if run.policy.cut < len(run.policy.returns):
        return ""
    return (
        f"Every evaluation episode was cut at {max(run.policy.lengths):,} steps, so the return is "
        f"that of unfinished episodes: try {text_of(advice.ending(run))}."
    )


def _hides_what_training_shows(lead: Sample, run: Evidence) -> bool:
    """Training's many episodes have risen, and the evaluation's few are too noisy to deny it."""
    first, last = run.history.tenths[0], run.history.tenths[-1]
    if not (first and last and run.trains_as_evaluated):
        return False
    noise, rise = math.hypot(first.error, last.error), last.mean - first.mean
    return 2 * noise < rise <= lead.mean + 2 * lead.error + 2 * noise


def _is_far_above_the_last(other: Sample, run: Evidence) -> bool:
    """The last policy lacks much of what `other` had gained over the poorest play known."""
    if run.random is None:
        poorest = min([run.last, *run.history.evaluations.values(), *_tenths_to_compare(run)])
    else:
        poorest = Sample.of(run.random.returns)
    other, last, poorest = (_with_a_noise(each, run) for each in (other, run.last, poorest))
    is_clear = _is_clearly_above(other, last) and _is_clearly_above(other, poorest)
    lost, gained = other.mean - last.mean, other.mean - poorest.mean
    return is_clear and lost > _MUCH_OF_THE_GAIN * gained and not run.is_solved


def _with_a_noise(sample: Sample, run: Evidence) -> Sample:
    """A single episode is taken to vary as those of training do."""
    deviations = [tenth.deviation for tenth in _tenths_to_compare(run) if tenth.episodes > 2]
    if sample.episodes > 1 or not deviations:
        return sample
    return Sample(sample.mean, median(deviations), 2)  # whose error is that deviation


def _is_clearly_above(high: Sample, low: Sample) -> bool:
    """By three standard errors, and by more where few episodes leave those uncertain."""
    caution = 3 + 8 / min(high.episodes, low.episodes) ** 2
    return high.mean - low.mean > caution * math.hypot(high.error, low.error)


def _tenths_to_compare(run: Evidence) -> list[Sample]:
    return [tenth for tenth in run.history.tenths if tenth and run.trains_as_evaluated]


def _is_far(span: Span, large: float, small: float) -> bool:
    return span.size > large or (span.low < span.high and _ROUNDING < span.peak < small)


def _joined(spans: Sequence[Span]) -> Span:
    names, lows, highs, sizes = zip(*spans, strict=True)
    return Span(names[0], min(lows), max(highs), max(sizes))


def _range_of(span: Span) -> str:
    low, high = (f"{float(f'{value:.3g}') + 0.0:g}" for value in (span.low, span.high))
    return f"is {low}" if low == high else f"runs from {low} to {high}"


def _texts(*scores: float) -> list[str]:
    return [score_text(score, scores) for score in scores]


def _episodes(count: int) -> str:
    return "episode" if count == 1 else f"{count:,} episodes"


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
