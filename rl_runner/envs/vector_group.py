"""A gymnasium.vector.VectorEnv as a group of envs, in any of its autoreset modes."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode

from rl_runner.envs.adapters import OF_PLAIN_ENVS
from rl_runner.envs.batched import BatchedEnvs
from rl_runner.envs.contract import unpacked
from rl_runner.envs.episodes import RewardKeeper
from rl_runner.envs.goals import Judge
from rl_runner.envs.inner_state import layers_of
from rl_runner.envs.stepping import Step
from rl_runner.errors import InputError, RunError
from rl_runner.spaces import UnfitObservationError


class VectorEnvs(BatchedEnvs):
    """In the mode NEXT_STEP, an env whose episode has ended spends its next step on a reset.

    Gymnasium's own two classes can reset such an env at once. With others that step is skipped.
    """

    def open(self) -> None:
        super().open()
        env, base = self.env, self.env.unwrapped
        self._judge = Judge(env)
        # The attribute first: vector envs of one plain class may share their metadata.
        said = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = _mode_named(said or AutoresetMode.NEXT_STEP)
        if self.mode == AutoresetMode.NEXT_STEP and type(env) in OF_PLAIN_ENVS:
            self.mode = AutoresetMode.DISABLED
        self.keeper = next((w for _, w in layers_of(env) if isinstance(w, RewardKeeper)), None)
        self.skipped: np.ndarray | None = None
        if self.layout.is_masked and self.masks.method and self.mode == AutoresetMode.SAME_STEP:
            raise InputError(
                "algo.action_mask: in the mode SAME_STEP, action_masks() cannot give the mask of "
                "an episode's last observation. Put the mask into the info or the observation."
            )

    def step(self, actions: np.ndarray) -> Step:
        own = self.actions.structured(self.actions.split(actions.copy()))  # it may write to them
        observations, rewards, terminated, truncated, infos = _checked(self.env.step(own), 5)
        rows, rewards = self._rows(observations, infos), self._each(rewards, np.float64, "rewards")
        terminated = self._each(terminated, bool, "terminations")
        truncated = self._each(truncated, bool, "truncations")
        self.scores += rewards if self.keeper is None else self.keeper.rewards
        self.lengths += 1
        ended, rewards = terminated | truncated, rewards.astype(np.float32)
        skipped, self.skipped = self.skipped, None
        if skipped is not None:
            if (ended & skipped).any():
                raise RunError(_wrong_mode("ended an episode in the very step that resets it"))
            self._finish(skipped)
            rewards[skipped], terminated[skipped] = 0, True
        elif not ended.any():
            return Step(rows, rewards, terminated, truncated, rows)
        if self.mode != AutoresetMode.SAME_STEP and "final_obs" in infos:
            raise RunError(_wrong_mode("gave `final_obs`, as SAME_STEP does"))
        envs, episodes = np.flatnonzero(ended).tolist(), self._finish(ended)
        for index, episode in zip(envs, episodes, strict=True) if infos else ():
            episode |= self.read_info(self._last_info(infos, index))
        after = rows.copy()
        if self.mode == AutoresetMode.SAME_STEP:
            after[ended] = self._final_rows(infos, envs)
        elif self.mode == AutoresetMode.DISABLED:
            fresh = self._rows(*_checked(self.env.reset(options={"reset_mask": ended.copy()}), 2))
            if (masks := self.layout.masks_in(fresh)) is not None:  # an info is only of those reset
                masks[~ended] = cast(np.ndarray, self.layout.masks_in(rows))[~ended]
            if fresh[~ended].tobytes() != rows[~ended].tobytes():
                raise RunError(
                    'the vector env changed envs that options["reset_mask"] left out. Its reset '
                    "must give their observations as they were"
                )
            rows = fresh
        elif envs:
            self.skipped = ended
            if (masks := self.layout.masks_in(rows)) is not None:
                masks[ended] = True  # whatever is chosen there is ignored
        return Step(after, rewards, terminated, truncated, rows, episodes, skipped)

    def _start(self, seeds: Sequence[int]) -> Any:
        self.skipped = None
        takes_a_list = isinstance(self.env.unwrapped, OF_PLAIN_ENVS)
        return _checked(self.env.reset(seed=list(seeds) if takes_a_list else seeds[0]), 2)

    def _progress(self) -> dict[str, Any]:
        return {"skipped": self.skipped}

    def _set(self, name: str, value: Any) -> None:
        base = self.env.unwrapped
        if not isinstance(base, OF_PLAIN_ENVS) or any(
            hasattr(w, name) for _, w in layers_of(self.env)
        ):
            return super()._set(name, value)
        if not all(base.call("has_wrapper_attr", name)):
            raise RunError(f"set_env_attr: neither the env nor a wrapper has the attribute {name}")
        base.set_attr(name, [value] * self.count)

    def _each(self, values: Any, dtype: type, name: str) -> np.ndarray:
        array: np.ndarray = np.asarray(values).astype(dtype)
        if array.shape != (self.count,):
            raise RunError(
                f"the vector env gave {name} of the shape {array.shape}, not one for each of its "
                f"{self.count} envs"
            )
        return array

    def _last_info(self, infos: dict[str, Any], index: int) -> dict[str, Any]:
        info = _info_of(infos, index, self.count)
        return info | (info.get("final_info") or {})

    def _final_rows(self, infos: dict[str, Any], envs: list[int]) -> np.ndarray:
        if "final_obs" not in infos:
            raise RunError(_wrong_mode("ended an episode without `final_obs` in its info"))
        final, last_infos = infos["final_obs"], infos.get("final_info", {})
        if not (isinstance(final, list) or getattr(final, "dtype", None) == np.object_):
            return self._rows(final, infos | (last_infos if isinstance(last_infos, dict) else {}))[
                envs
            ]
        seen = [final[index] for index in envs]
        if self.layout.is_masked:
            masks = (self.masks.find(final[n], self._last_info(infos, n)) for n in envs)
            anything = np.ones(sum(self.actions.counts), bool)
            seen = [(o, anything if m is None else m) for o, m in zip(seen, masks, strict=True)]
        try:
            return self.layout.stack(seen)
        except UnfitObservationError as error:
            raise RunError(f"env {envs[error.index]} ended an episode with {error}") from None


def _wrong_mode(sign: str) -> str:
    return f'the vector env {sign}. Its metadata["autoreset_mode"] must say how it resets'


def _mode_named(said: Any) -> AutoresetMode:
    for mode in AutoresetMode:
        if said in (mode, mode.name, mode.value):
            return mode
    raise InputError(f"The vector env's autoreset_mode is {said!r}, which is no AutoresetMode.")


def _checked(result: Any, count: int) -> tuple[Any, ...]:
    """With its infos as a dict, also where they come as a list with a dict for each env."""
    if isinstance(result, tuple) and isinstance(infos := result[-1], list):
        names = {name for info in infos for name in info}
        result = *result[:-1], {name: [info.get(name) for info in infos] for name in names}
    *values, infos = unpacked(result, count)
    return *values, infos or {}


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
