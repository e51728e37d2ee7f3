"""A gymnasium.vector.VectorEnv as a group of envs, in any of its autoreset modes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rl_runner.envs.batched import BatchedEnvs
from rl_runner.envs.episodes import RewardKeeper
from rl_runner.envs.inner_state import layers_of
from rl_runner.envs.stepping import Step
from rl_runner.errors import RunError
from rl_runner.spaces import ObservationLayout, UnfitObservationError

_OF_PLAIN_ENVS = (SyncVectorEnv, AsyncVectorEnv)


class VectorEnvs(BatchedEnvs):
    """In the mode NEXT_STEP, an env whose episode has ended spends its next step on a reset.

    Gymnasium's own two classes can reset such an env at once. With others that step is skipped.
    """

    def open(self) -> None:
        super().open()
        env, base = self.env, self.env.unwrapped
        self.layout = ObservationLayout(env.single_observation_space)
        self.action_space = env.single_action_space
        self.time_limit = getattr(base, "max_episode_steps", None)
        # The attribute first: vector envs of one plain class may share their metadata.
        said = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(said or AutoresetMode.NEXT_STEP)
        if self.mode == AutoresetMode.NEXT_STEP and type(env) in _OF_PLAIN_ENVS:
            self.mode = AutoresetMode.DISABLED
        self.keeper = next((w for _, w in layers_of(env) if isinstance(w, RewardKeeper)), None)
        self.skipped: np.ndarray | None = None

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        rows, rewards = self._rows(observations), self._each(rewards, np.float64, "rewards")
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
        last_infos = infos.get("final_info", {}) if self.mode == AutoresetMode.SAME_STEP else infos
        for index, episode in zip(envs, episodes, strict=True) if last_infos else ():
            episode |= self.read_info(_info_of(last_infos, index))
        after = rows.copy()
        if self.mode == AutoresetMode.SAME_STEP:
            after[ended] = self._final_rows(infos, envs)
        elif self.mode == AutoresetMode.DISABLED:
            rows[ended] = self._rows(self.env.reset(options={"reset_mask": ended})[0])[ended]
        elif envs:
            self.skipped = ended
        return Step(after, rewards, terminated, truncated, rows, episodes, skipped)

    def _start(self, seeds: Sequence[int]) -> Any:
        self.skipped = None
        takes_a_list = isinstance(self.env.unwrapped, _OF_PLAIN_ENVS)
        return self.env.reset(seed=list(seeds) if takes_a_list else seeds[0])[0]

    def _progress(self) -> dict[str, Any]:
        return {"skipped": self.skipped}

    def _set(self, name: str, value: Any) -> None:
        base = self.env.unwrapped
        if not isinstance(base, _OF_PLAIN_ENVS) or any(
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

    def _final_rows(self, infos: dict[str, Any], envs: list[int]) -> np.ndarray:
        if "final_obs" not in infos:
            raise RunError(_wrong_mode("ended an episode without `final_obs` in its info"))
        final = infos["final_obs"]
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            return self._rows(final)[envs]
        try:
            return self.layout.stack([final[index] for index in envs])
        except UnfitObservationError as error:
            raise RunError(f"env {envs[error.index]} ended an episode with {error}") from None


def _wrong_mode(sign: str) -> str:
    return f'the vector env {sign}. Its metadata["autoreset_mode"] must say how it resets'


def _info_of(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """`_NAME` says which envs have given NAME."""
    return {
        name: _info_of(values, index) if isinstance(values, dict) else values[index]
        for name, values in infos.items()
        if (isinstance(values, dict) or getattr(values, "ndim", isinstance(values, list)))
        and (f"_{name}" not in infos or infos[f"_{name}"][index])
    }
