"""Saves a tracked env, and brings a new one to the same place. Copies of envs cannot be trusted."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rl_runner.envs.making.randomizing import Randomized
from rl_runner.envs.making.teams import seats_in, team_in
from rl_runner.envs.restoring.inner_state import (
    Start,
    describe,
    generator_states,
    held_by,
    numbers_in,
    own_states,
    plain_state_of_wrappers,
    restore,
    set_by_path,
)
from rl_runner.envs.restoring.tracking import Stretch, TrackedEnv
from rl_runner.spaces import ActionLayout
from rl_runner.system.object_graph import differing
from rl_runner.system.own_state import restored, stored


class Restored(NamedTuple):
    is_astray: bool = False
    changed: Sequence[str] = ()
    """The attributes that are not as they were, although the games came out the same."""
    hidden: Sequence[str] = ()
    """Those that last across episodes and cannot be compared."""


def state_of(tracked: TrackedEnv) -> dict[str, Any]:
    """How the latest games began and every action since, and what its layers save themselves."""
    stretches, first = tracked.stretches, tracked.stretches[0]
    checksums, hidden = describe(tracked.env, stretches[-1].opaque)
    direct = direct_state(tracked.env)
    offsets = accumulate((len(stretch.actions) for stretch in stretches), initial=0)
    return {
        "seed": tracked.seed,
        "is_seeded": first.is_seeded,
        "generators": json.dumps(first.start.generators),
        "emulator": np.frombuffer(first.start.emulator, np.uint8).copy(),
        "numbers": stored(first.start.numbers or {}, "numbers"),
        "own": first.start.own or {},
        "actions": np.frombuffer(b"".join(each.actions for each in stretches), np.uint8).copy(),
        "attributes": [
            (offset + place, name, value)
            for stretch, offset in zip(stretches, offsets, strict=False)
            for place, name, value in stretch.attributes
            if place >= 0 or stretch is first
        ]
        if tracked.needs_replay
        else [(-1, *pair) for pair in tracked.attributes.items()],
        "check": _scores_of(tracked),
        "fingerprint": checksums,
        "info_totals": dict(tracked.info_totals),
        "hidden": [] if first.is_seeded else hidden,
        "direct": direct and direct | {"game": [tracked.length, tracked.wrapped_score]},
    }


def bring_back(
    tracked: TrackedEnv, state: dict[str, Any], is_latest: Callable[[Any], bool]
) -> Restored:
    """`is_latest` tells whether an observation is the one at which `state` was saved."""

    def changed() -> list[str]:
        saved = state["fingerprint"]
        return differing(saved, describe(tracked.env, [])[0]) if saved else []

    was_replayable = "env" not in (state["direct"] or {}).get("own", ())
    if was_replayable and _replays_alike(tracked, state, is_latest):
        return Restored(False, changed(), state["hidden"])
    for _, name, value in state["attributes"]:
        tracked.set_attribute(name, value)
    if state["direct"] is None:
        return Restored(True)
    if isinstance(tracked.env, Randomized):  # for what the env's reset works out from them
        tracked.env.repeat(restored(state["direct"]["wrappers"]["Randomized._drawn"]))
    tracked.reset(state["seed"])
    load_directly(tracked.env, state["direct"])
    tracked.length, tracked.wrapped_score = state["direct"]["game"]
    tracked.info_totals = dict(state["info_totals"])
    # A wrapper may save the env below it too. Whether it does shows in that env.
    return Restored(was_replayable and bool(changed()), changed(), state["direct"]["hidden"])


def direct_state(env: Any, is_needed: bool = False) -> dict[str, Any] | None:
    """None if no layer saves itself, unless it `is_needed` all the same."""
    try:
        if not ((own := own_states(env)) or is_needed):
            return None
    except Exception as error:  # the rest of the run can still be saved
        warnings.warn(f"An env could not be saved, so a resume restarts it: {error}", stacklevel=1)
        return None
    held = held_by(env)
    return {
        "own": own,
        "wrappers": plain_state_of_wrappers(env),
        "generators": json.dumps(generator_states(held)),
        "hidden": describe(env, held)[1],
    }


def load_directly(env: Any, saved: dict[str, Any]) -> None:
    """Into an env that has been reset."""
    set_by_path(env, {path: restored(value) for path, value in saved["wrappers"].items()})
    restore(env, Start(json.loads(saved["generators"]), own=saved["own"]))


def _replays_alike(
    tracked: TrackedEnv, state: dict[str, Any], is_latest: Callable[[Any], bool]
) -> bool:
    def comes_out_alike(numbers: dict[str, Any]) -> bool:
        with suppress(Exception):  # it has changed, or refuses an action in another game
            latest = _play_again(tracked, state, numbers)
            return is_latest(latest) and _scores_of(tracked) == state["check"]
        return False

    if comes_out_alike({}):
        return True
    # A number may be handed on between games, as a sticky action is. But it may as well be a
    # handle of the process that saved it, so numbers are set only as a last resort.
    own = numbers_in(held_by(tracked.env))
    saved = tracked.first_numbers | restored(state["numbers"])
    if not state["is_seeded"] and comes_out_alike(saved):
        return True
    set_by_path(tracked.env, own)
    return False


def _play_again(tracked: TrackedEnv, state: dict[str, Any], numbers: dict[str, Any]) -> Any:
    env, seed, is_seeded = tracked.env, state["seed"], state["is_seeded"]
    generators, emulator = json.loads(state["generators"]), state["emulator"].tobytes()
    start = Start(generators, emulator, restored(state["numbers"]), state["own"])
    due = defaultdict(list)
    for place, *attribute in state["attributes"]:
        due[place].append(attribute)

    def set_attributes(place: int) -> None:
        for name, value in due.get(place, ()):
            tracked.set_attribute(name, value)

    tracked.seed, tracked.attributes = seed, {}
    if not is_seeded:
        env.reset(seed=seed)  # which makes the generators that are then set
        tracked.first_numbers = tracked.first_numbers or numbers_in(held_by(env))
    set_by_path(env, numbers)
    set_attributes(-1)
    restore(env, start)
    set_by_path(env, start.numbers if numbers else {})
    opaque = [item for item in held_by(env) if item.is_opaque]
    observation, _ = env.reset(seed=seed if is_seeded else None)
    tracked.first_numbers = tracked.first_numbers or numbers_in(held_by(env))
    tracked.begin(Stretch(start, is_seeded, opaque))
    set_attributes(0)
    layout, seats = ActionLayout(env.action_space), [seats_in(env)] if team_in(env) else []
    actions = state["actions"].view(layout.env_dtype).reshape(-1, *seats, *layout.env_shape)
    for count, action in enumerate(actions, start=1):
        observation, _, _, _, restart = tracked.step(action)
        observation = observation if restart is None else restart.observation
        set_attributes(count * action.nbytes)
    return observation


def _scores_of(tracked: TrackedEnv) -> list[Any]:
    return [tracked.score, tracked.wrapped_score, [each.scores for each in tracked.stretches]]
