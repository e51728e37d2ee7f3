"""Wrappers whose observations or rewards depend on the episodes that they have seen.

Each copy learns for itself, and an evaluation's copy starts from nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from gymnasium.wrappers import TransformObservation, TransformReward

from rl_runner.envs.checks.playing import Player, Script, without_a_trace
from rl_runner.envs.episodes import RewardKeeper, ScoreKeeper
from rl_runner.envs.layers import all_have, layers_in
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.restoring.outside import mark_of_name
from rl_runner.system.object_graph import fingerprint, walk

_STATISTICS = {"obs_rms": "observations", "return_rms": "rewards"}
_EPISODE = Script(0, 4)
# As many episodes in each, so that a wrapper which only counts them is not taken to learn. Both
# end alike, as a wrapper may remember the last step.
_PASTS = (
    [Script(seed, 4) for seed in (1, 2, 3)] + [_EPISODE] * 2,
    [Script(seed, 12) for seed in (4, 5, 6)] + [_EPISODE] * 2,
)


class Learner(NamedTuple):
    name: str
    changes: str
    """"observations" or "rewards"."""
    is_configured: bool
    """It is one of `wrappers.custom`, so training's returns are summed below it."""
    keeps_statistics: bool = False


def objection_to(in_training: Sequence[Learner], in_evaluation: Sequence[Learner]) -> str | None:
    """Training alone may have a wrapper that learns, such as a bonus for exploring."""
    for learner in (*in_evaluation, *in_training):
        name, is_evaluated = learner.name, learner in in_evaluation
        if learner.changes == "observations" and (is_evaluated or learner.keeps_statistics):
            return (
                f"The wrapper {name} learns from the observations that it sees, and is not saved "
                "with the policy. So evaluation, load and export do not observe as training did.\n"
                "Take it out. algo.normalize_observations=true keeps statistics in the policy."
            )
        if learner.changes == "rewards" and (is_evaluated or not learner.is_configured):
            return (
                f"The wrapper {name} learns from the episodes that it sees, so the returns that "
                "are reported are not the env's own.\nList it under env.training.wrappers.custom, "
                "and nowhere else. PPO and A2C also have algo.normalize_rewards=true."
            )
    return None


def normalizers_in(env: Any) -> list[Learner]:
    """Gymnasium's and their like, unless they are frozen."""
    found = [
        Learner(type(layer).__name__, changes, is_configured, True)
        for layer, is_configured in _wrappers_of(env)
        for attribute, changes in _STATISTICS.items()
        if attribute in vars(layer) and getattr(layer, "update_running_mean", False)
    ]
    base = layers_in(env)[-1]
    if all_have(base, "update_running_mean") and any(base.get_attr("update_running_mean")):
        found += [
            Learner(f"Normalize{changes.title()[:-1]}", changes, False, True)
            for attribute, changes in _STATISTICS.items()
            if any(base.call("has_wrapper_attr", attribute))
        ]
    return found


def may_learn(player: Player) -> bool:
    """Whether a wrapper gives one episode in two ways, while what lies below it does not."""
    if not any(_is_unknown(layer) for layer, _ in _wrappers_of(player.env)):
        return False
    first = _outputs_after(player, [_EPISODE])
    return _innermost_to_differ(player, first, _outputs_after(player, _PASTS[1][2:4])) is not None


def find_learner(recipe: Recipe) -> Learner | None:
    """On new copies, with one past twice, which tells learning from noise, and then another."""
    outputs = []
    for past in (_PASTS[0], *_PASTS):
        with without_a_trace(recipe) as (player, _):
            outputs.append(_outputs_after(player, past))
    return _innermost_to_differ(player, *outputs[1:]) if outputs[0] == outputs[1] else None


def _wrappers_of(env: Any) -> Iterator[tuple[Any, bool]]:
    layers = layers_in(env)
    keepers = (n for n, each in enumerate(layers) if isinstance(each, ScoreKeeper | RewardKeeper))
    keeper = next(keepers, 0)
    return ((layer, depth < keeper) for depth, layer in enumerate(layers[:-1]))


def _is_unknown(layer: Any) -> bool:
    calls_a_function = type(layer) in (TransformObservation, TransformReward)
    known = ("gymnasium.", "pettingzoo.", "rl_runner.")
    return calls_a_function or not type(layer).__module__.startswith(known)


def _outputs_after(player: Player, scripts: Sequence[Script]) -> list[list[dict[str, int]]]:
    """For each layer, checksums of what it gave at each step of the last of these episodes."""
    *past, last = scripts
    for script in past:
        player.play(script)
    layers = layers_in(player.env)
    taps: list[list[dict[str, int]]] = [[] for _ in layers]
    with ExitStack() as stack:
        for layer, outputs in zip(layers, taps, strict=True):
            stack.callback(mark_of_name((layer, "step")))
            vars(layer)["step"] = partial(_tapped, layer.step, outputs)
        player.play(last)
    return taps


def _tapped(step: Any, outputs: list[dict[str, int]], action: Any) -> Any:
    seen, paid, *_ = outcome = step(action)
    outputs.append(fingerprint(walk({"observations": seen, "rewards": paid})))
    return outcome


def _innermost_to_differ(player: Player, one: list[Any], other: list[Any]) -> Learner | None:
    if one[-1] != other[-1]:  # the env itself
        return None
    wrappers = list(zip(_wrappers_of(player.env), one, other, strict=False))
    for (layer, is_configured), mine, theirs in reversed(wrappers):
        for changes in _STATISTICS.values():
            if [step.get(changes) for step in mine] != [step.get(changes) for step in theirs]:
                return Learner(type(layer).__name__, changes, is_configured)
    return None
