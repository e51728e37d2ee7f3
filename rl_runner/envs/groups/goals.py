"""Asks a goal env what a step would have given under another goal."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import SyncVectorEnv

from rl_runner.envs.layers import all_have, layers_in
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.errors import InputError, RunError

GOAL_KEYS = ("achieved_goal", "desired_goal")
_FEWEST_ROWS_TO_TELL = 8


def require_a_goal_env(space: Space, judge: Callable[..., Any], name: str) -> None:
    parts: Any = space.spaces if isinstance(space, spaces.Dict) else {}
    shapes: Any = {getattr(parts.get(key), "shape", None) for key in GOAL_KEYS}
    if None in shapes or len(shapes) > 1:
        raise InputError(
            "algo.her needs a Dict observation whose achieved_goal and desired_goal are arrays of "
            f"one shape, and {name} has {space}."
        )
    zeros = np.zeros((2, *shapes.pop()), parts["achieved_goal"].dtype)
    try:
        if judge("compute_reward", zeros, zeros) is None:
            raise InputError(f"algo.her needs the method compute_reward, which {name} lacks.")
        judge("compute_terminated", zeros, zeros)
    except RunError as error:
        raise InputError(f"{error}.") from None


class Judge:
    """Calls a method with a whole batch, while that gives what it gives a row at a time."""

    def __init__(self, env: Any) -> None:
        self.methods = {
            name: _method_of(env, name) for name in ("compute_reward", "compute_terminated")
        }
        self.takes_tensors = isinstance(env, TensorEnv)
        self.takes_batches: dict[str, bool] = {}
        self.batches: Counter[str] = Counter()

    def __call__(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """None if the env has no such method."""
        if (method := self.methods[name]) is None:
            return None
        infos, can_tell = np.full(len(achieved), {}), len(achieved) >= _FEWEST_ROWS_TO_TELL
        self.batches[name] += can_tell
        if can_tell and self.batches[name].bit_count() == 1 and self.takes_batches.get(name):
            del self.takes_batches[name]  # to be shown again, ever more seldom
        try:
            if self.takes_tensors:  # and only batches
                from torch import from_numpy  # which a worker process does without

                found = method(from_numpy(achieved), from_numpy(desired), {})
            elif self.takes_batches.get(name):
                found = method(achieved, desired, infos)
            else:
                found = list(map(method, achieved, desired, infos))
                # Rows that all agree could not tell one result for all from one for each.
                if can_tell and name not in self.takes_batches and len(np.unique(found)) > 1:
                    self.takes_batches[name] = False
                    with suppress(Exception):
                        together = np.asarray(method(achieved, desired, infos), np.float32)
                        apart = np.array(found, np.float32)
                        self.takes_batches[name] = np.array_equal(together, apart)
        except KeyError as error:
            raise RunError(
                f"algo.her: {name} reads info[{error}], and replay keeps no infos"
            ) from None
        results = np.asarray(found).astype(np.float32)
        if results.size != len(achieved):
            raise RunError(
                f"algo.her: {name} gave {results.size} numbers for {len(achieved)} goals"
            )
        return results.reshape(-1)


def _method_of(env: Any, name: str) -> Any:
    *_, base = layers = layers_in(env)
    if holders := [layer for layer in layers if hasattr(layer, name)]:
        method = getattr(holders[0], name)
        return None if getattr(method, "__isabstractmethod__", False) else method
    if isinstance(base, SyncVectorEnv):
        return _method_of(base.envs[0], name)
    if all_have(base, name):
        return lambda *arguments: base.call(name, *arguments)[0]
    return None
