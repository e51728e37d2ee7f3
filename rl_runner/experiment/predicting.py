"""A trained policy's action for an observation as a user has it."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Dict

from rl_runner.algorithms.base import Algorithm
from rl_runner.core.randomness import Stream
from rl_runner.errors import InputError
from rl_runner.spaces import MASK_KEY, OWN_KEY, UnfitMaskError, joined_mask


def act_on(
    algorithm: Algorithm,
    observation: Any,
    state: Any,
    mask: Any,
    stream: Stream,
    deterministic: bool,
) -> tuple[Any, Any]:
    """One observation gives one action and one state, and a batch gives batches."""
    policy, actions = algorithm.policy, algorithm.action_layout
    rows, single = _rows_of(algorithm, observation, mask)
    first = policy.first_state(len(rows))
    if state is not None:
        expected = None if first is None else first.shape[single:]
        if np.shape(state) != expected:
            wanted = "None" if first is None else f"None, or of the shape {expected}"
            raise InputError(f"state has the shape {np.shape(state)}, and must be {wanted}.")
        first = np.array(state, np.float32).reshape(len(rows), -1)
    with policy.frozen():
        chosen, state = policy.choose(rows, first, stream, deterministic)
    action = actions.structured(part[0] if single else part for part in actions.split(chosen))
    return action, state[0] if single and state is not None else state


def _rows_of(algorithm: Algorithm, observation: Any, mask: Any) -> tuple[np.ndarray, bool]:
    layout = algorithm.observation_layout
    if algorithm.preprocessor.critic_only_size:
        observation = _with_blanks_for_critics(algorithm, observation)
    if not layout.is_masked:
        if mask is not None:
            raise InputError("action_mask is for an agent that has algo.action_mask=true.")
        return layout.to_batch(observation)
    if mask is None and isinstance(observation, Mapping):
        mask = observation.get(MASK_KEY)
    if mask is None:
        raise InputError("This agent has algo.action_mask=true, so pass action_mask=...")
    plain, is_single = layout.plain.to_batch(observation)
    try:
        mask = joined_mask(algorithm.action_space, mask, None if is_single else len(plain))
    except UnfitMaskError as error:
        raise InputError(f"action_mask: {error}.") from None
    if not np.isin(mask, (0, 1)).all():
        raise InputError("action_mask must hold only True or 1 for allowed, and False or 0.")
    rows, single = layout.to_batch((observation, mask))
    if layout.find_dead_end(rows) is not None:
        raise InputError("action_mask allows no action.")
    return rows, single


def _with_blanks_for_critics(algorithm: Algorithm, observation: Any) -> dict[str, Any]:
    layout, seen = algorithm.observation_layout.plain, algorithm.actor_layout()
    if not isinstance(observation, Mapping):  # which a central critic's state has made one
        observation = {OWN_KEY: observation}
    rows, is_single = seen.to_batch(observation)
    blank = layout.lowest(len(rows))
    blanks = layout.join([blank[name][0 if is_single else ...] for name in blank.dtype.names or ()])
    hidden = {key: part for key, part in blanks.items() if key not in cast(Dict, seen.space).spaces}
    return {**observation, **hidden}
