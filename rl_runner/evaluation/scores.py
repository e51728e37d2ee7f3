"""An evaluation's metrics, and what a run decides by them."""

import math
from statistics import fmean

import numpy as np

from rl_runner.config.costs import Limits, cost_in, excess
from rl_runner.config.report_settings import ACTION_ERROR
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.digits import score_text
from rl_runner.envs.episodes import Episode, success_rate


def summarize(episodes: list[Episode]) -> dict[str, float]:
    returns = [episode["return"] for episode in episodes]
    metrics = {
        "eval_return_mean": float(np.mean(returns)),
        "eval_return_std": float(np.std(returns)),
        "eval_length_mean": fmean(episode["length"] for episode in episodes),
        "eval_episodes": len(episodes),
    }
    if cut := sum(episode["cut"] for episode in episodes):
        metrics["eval_episodes_cut"] = cut
    if (rate := success_rate(episodes)) is not None:
        metrics["eval_success_rate"] = rate
    for name in ("win", "draw", "loss") if "win" in episodes[0] else ():
        metrics[f"eval_{name}_rate"] = fmean(episode[name] for episode in episodes)
    for name in sorted({key for episode in episodes for key in episode if key.startswith("info_")}):
        metrics[f"eval_{name}_mean"] = fmean(e[name] for e in episodes if name in e)
    return metrics


def describe_evaluation(metrics: dict[str, float], limits: Limits | None = None) -> str:
    if ACTION_ERROR in metrics:
        return _describe_held_out(metrics)
    count, scenarios = metrics["eval_episodes"], metrics_by_scenario(metrics)
    main = {name: n for name, n in metrics.items() if name.rpartition("/")[2] not in scenarios}
    text = f"evaluation return {_returns(main)} over {count} episode{'s' * (count != 1)}"
    for key, limit in (limits or {}).items():
        text += f", {key} {cost_in(metrics, key):.4g} (limit {limit:g})"
    others = [f"{name}: {_returns(own)}{_remarks(own)}" for name, own in scenarios.items()]
    return text + _remarks(main) + f" ({'; '.join(others)})" * bool(others)


def _describe_held_out(metrics: dict[str, float]) -> str:
    losses = [name for name in metrics if name.startswith("eval_") and name.endswith("loss")]
    own = "".join(f", {name.removeprefix('eval_')} {metrics[name]:.3g}" for name in losses)
    return (
        f"held-out action error {metrics[ACTION_ERROR]:.3g} (a constant action has 1){own}, over "
        f"{metrics['eval_steps']:,} steps"
    )


def metrics_by_scenario(metrics: dict[str, float]) -> dict[str, dict[str, float]]:
    """Those of a row that end in /NAME, without that ending."""
    parts = [(*name.rpartition("/")[::2], value) for name, value in metrics.items()]
    names = [name for metric, name, _ in parts if metric == "eval_return_mean"]
    return {
        name: {metric: n for metric, own, n in parts if metric and own == name} for name in names
    }


def _returns(metrics: dict[str, float]) -> str:
    both = metrics["eval_return_mean"], metrics["eval_return_std"]
    return " ± ".join(score_text(each, both) for each in both)


def _remarks(metrics: dict[str, float]) -> str:
    text = ""
    if "eval_success_rate" in metrics:
        text += f", success {100 * metrics['eval_success_rate']:.4g}%"
    if "eval_win_rate" in metrics:
        for name, word in (("win", "won"), ("draw", "drawn"), ("loss", "lost")):
            text += f", {100 * metrics[f'eval_{name}_rate']:.4g}% {word}"
    if "eval_episodes_cut" in metrics:
        text += f", {metrics['eval_episodes_cut']} cut at the step cap (eval_max_steps)"
    for name in metrics:  # a misspelt name must not pass for a cost of 0
        stem = name.removesuffix("_sum_mean")
        if stem != name and not {f"{stem}_max_mean", f"{stem}_sum_max_mean"} & metrics.keys():
            text += f", {stem.removeprefix('eval_info_')} was in no info"
    return text


def merit(metrics: dict[str, float], config: TrainConfig, limits: Limits) -> tuple[float, ...]:
    """What best.pt has most of: keeping the limits, then `best_by`, and then the return."""
    name, sign = config.best_by.removeprefix("-"), -1 if config.best_by[0] == "-" else 1
    chosen = sign * metrics[name] if name in metrics else -math.inf
    return -excess(metrics, limits), chosen, metrics.get("eval_return_mean", 0)


def goal_reached(metrics: dict[str, float], config: TrainConfig, limits: Limits) -> str:
    """In words, if every goal of `stop_at` is, within the limits."""
    if excess(metrics, limits):
        return ""
    if all(metrics.get(name, -math.inf) >= goal for name, goal in config.stop_at.items()):
        return ", ".join(f"{name} reached {goal:g}" for name, goal in config.stop_at.items())
    return ""


def metrics_relied_on(config: TrainConfig) -> set[str]:
    of_success = ["eval_success_rate"] * (config.success_key != TrainConfig.success_key)
    names = {*config.stop_at, config.best_by.removeprefix("-"), *of_success}
    return names - {"eval_return_mean"}
