"""A vector env's infos, in the forms of several versions of Gymnasium and of other libraries."""

import math
from typing import Any

import numpy as np

from rl_runner.envs.episodes import Episode, InfoReader, info_numbers, unpacked
from rl_runner.errors import RunError
from rl_runner.spaces import MASK_KEY, as_arrays

_FINAL_NAMES = ("final_obs", "final_observation", "terminal_observation")


class InfoTotals:
    """The sums and maxima of the numbers that `log_info` names, for all open episodes at once."""

    def __init__(self, reader: InfoReader, count: int) -> None:
        self.reader, self.count = reader, count
        self._at_first = {
            f"info_{name}_{kind}": number
            for name in reader.names
            for kind, number in (("sum", 0.0), ("max", -math.inf))
        }
        self.totals = {metric: np.full(count, first) for metric, first in self._at_first.items()}
        """By metric. NaN where the start of an episode is unknown."""

    def add(self, infos: dict[str, Any], lasts: dict[int, dict[str, Any]]) -> None:
        """`lasts` are the infos with which episodes end, by env."""
        for name in self.reader.names:
            sums, maxima = self.totals[f"info_{name}_sum"], self.totals[f"info_{name}_max"]
            numbers = self._numbers(infos, name)
            numbers[list(lasts)] = [_number(info, name) for info in lasts.values()]
            np.add(sums, numbers, out=sums, where=np.isfinite(numbers))
            np.maximum(maxima, numbers, out=maxima, where=np.isfinite(numbers))

    def extras(
        self, infos: dict[str, Any], lasts: dict[int, dict[str, Any]], skipped: np.ndarray | None
    ) -> np.ndarray:
        """[envs, keys] of what the algorithm reads. A step that is only a reset has zeros."""
        numbers = np.stack([self._numbers(infos, name) for name in self.reader.kept], axis=1)
        unsure = set(np.flatnonzero(~np.isfinite(numbers).all(axis=1)).tolist())
        arrays = as_arrays(infos) if unsure else {}
        for index in unsure | lasts.keys():
            own = own_info(lasts[index]) if index in lasts else _info_of(arrays, index, self.count)
            numbers[index] = self.reader.extras(own)
        if skipped is not None:
            numbers[skipped] = 0
        return numbers.astype(np.float32)

    def metrics(self, index: int, last_info: dict[str, Any]) -> Episode:
        totals = {metric: float(each[index]) for metric, each in self.totals.items()}
        return self.reader.finish(totals, last_info)

    def forget(self, envs: Any) -> None:
        for metric, each in self.totals.items():
            each[envs] = self._at_first[metric]

    def state_dict(self) -> dict[str, Any]:
        return {metric: each.tolist() for metric, each in self.totals.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for metric, each in self.totals.items():
            each[:] = state.get(metric, math.nan)

    def _numbers(self, infos: dict[str, Any], name: str) -> np.ndarray:
        key = name if name in infos else name.partition(".")[0]
        needed = as_arrays({each: infos[each] for each in (key, f"_{key}") if each in infos})
        values = needed.get(name)
        if not needed:
            return np.full(self.count, np.nan)
        is_numeric = type(values) is np.ndarray and values.dtype.kind in "biuf"
        if is_numeric and values.shape == (self.count,):
            return np.where(needed.get(f"_{name}", True), values.astype(float), np.nan)
        return np.array([_number(_info_of(needed, n, self.count), name) for n in range(self.count)])


def _number(info: dict[str, Any], name: str) -> float:
    return info_numbers(info, [name]).get(f"info_{name}", math.nan)


def with_one_info(result: Any, count: int) -> tuple[Any, ...]:
    """What `reset` or `step` gave, with its infos as a dict, also where they come as a list."""
    if isinstance(result, tuple) and isinstance(infos := result[-1], list):
        names = {name for info in infos for name in info}
        result = *result[:-1], {name: [info.get(name) for info in infos] for name in names}
    *values, infos = unpacked(result, count)
    return *values, infos or {}


def final_observations(infos: dict[str, Any]) -> Any:
    """A batch, or an item for each env, or None if there are none."""
    return as_arrays(next((infos[name] for name in _FINAL_NAMES if name in infos), None))


def last_infos(infos: dict[str, Any], envs: list[int], count: int) -> list[dict[str, Any]]:
    """Those with which the episodes of `envs` ended."""
    if not infos:
        return [{}] * len(envs)
    infos = as_arrays(infos)
    each = (_info_of(infos, index, count) for index in envs)
    return [info | as_arrays(info.get("final_info") or {}) for info in each]


def own_info(info: dict[str, Any]) -> dict[str, Any]:
    """One of `last_infos`, without what the vector env has added, or the next episode's reset."""
    if isinstance(final := info.get("final_info"), dict):
        info = final
    return {
        name: own_info(value) if isinstance(value, dict) else value
        for name, value in info.items()
        if name not in (*_FINAL_NAMES, "final_info")
        and not (str(name).startswith("_") and isinstance(value, np.bool_))
    }


def require_last_masks(infos: dict[str, Any], truncated: np.ndarray, count: int) -> None:
    """In the mode SAME_STEP, the mask in the info itself is already the next episode's."""
    own = as_arrays({"final_info": infos.get("final_info")})
    if not all(MASK_KEY in (_info_of(own, n, count).get("final_info") or {}) for n in truncated):
        raise RunError(
            "the vector env cut an episode short and began the next, without the mask of the last "
            f'observation. Give that in info["final_info"]["{MASK_KEY}"]'
        )


def _info_of(infos: dict[str, Any], index: int, count: int) -> dict[str, Any]:
    """`_NAME` says which envs have given NAME. What is not one for each env is left out."""
    return {
        name: _info_of(values, index, count) if isinstance(values, dict) else values[index]
        for name, values in infos.items()
        if (isinstance(values, dict) or _length(values) == count)
        and (f"_{name}" not in infos or infos[f"_{name}"][index])
    }


def _length(values: Any) -> int | None:
    return len(values) if getattr(values, "ndim", isinstance(values, list)) else None
