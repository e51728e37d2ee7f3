"""Spaces as plain data, so that a checkpoint opens without its env and without pickles."""

from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces


def space_to_data(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[k, space_to_data(s)] for k, s in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_data(part) for part in space.spaces]}
    data = {"shape": [int(side) for side in space.shape], "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": _compact(space.low), "high": _compact(space.high), **data}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", **data}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **data}
    counts, start = space.nvec.tolist(), space.start.tolist()
    return {"type": "MultiDiscrete", "n": counts, "start": start, **data}


def space_from_data(data: dict[str, Any]) -> spaces.Space:
    kind = data["type"]
    if kind == "Dict":  # from pairs, which keep their order; a dict would be sorted
        return spaces.Dict([(key, space_from_data(part)) for key, part in data["parts"]])
    if kind == "Tuple":
        return spaces.Tuple([space_from_data(part) for part in data["parts"]])
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"]).type
    if kind == "Box":
        low, high = (np.full(shape, data[side], dtype) for side in ("low", "high"))
        return spaces.Box(low, high, shape, dtype)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind == "Discrete":
        return spaces.Discrete(data["n"], start=data["start"], dtype=dtype)
    return spaces.MultiDiscrete(data["n"], start=data["start"], dtype=dtype)


def without_generators(space: Any) -> Any:
    """A copy for a policy to hold. The generators that `sample` draws from are the env's own, and
    Gymnasium gives unseeded ones to the spaces of a vector env.
    """
    bare = copy(space)
    bare._np_random = None
    if isinstance(space, spaces.Dict):
        bare.spaces = type(space.spaces)(
            (key, without_generators(part)) for key, part in space.spaces.items()
        )
    elif isinstance(space, spaces.Tuple):
        bare.spaces = tuple(map(without_generators, space.spaces))
    return bare


def _compact(bounds: np.ndarray) -> Any:
    is_uniform = bounds.size and bounds.min() == bounds.max()
    return bounds.flat[0].item() if is_uniform else bounds.tolist()
