"""A gymnasium.vector.VectorEnv as a group of envs, in any of its autoreset modes."""

import warnings
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from gymnasium.vector import (
    AutoresetMode,
    SyncVectorEnv,
    VectorObservationWrapper,
    VectorRewardWrapper,
)

from rl_runner.envs.episodes import Episode, RewardKeeper
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.stepping import Step
from rl_runner.envs.groups.vector_infos import (
    InfoTotals,
    final_observations,
    last_infos,
    own_info,
    require_last_masks,
    with_one_info,
)
from rl_runner.envs.layers import OF_PLAIN_ENVS, all_have, layers_in, layers_of
from rl_runner.envs.making.atari_vector import HIDDEN_POINTS, AtariGames, hides_points
from rl_runner.envs.restoring.replaying import Restored
from rl_runner.errors import InputError, RunError
from rl_runner.spaces import MASK_KEY, UnfitObservationError, as_arrays, joined_mask

_MOST_ECHOES = 5
_LATE_MASKS = (
    "algo.action_mask: in the mode SAME_STEP, action_masks() cannot give the mask of an episode's "
    "last observation. Put the mask into the info or the observation"
)


class VectorEnvs(BatchedEnvs):
    """In the mode NEXT_STEP, an env whose episode has ended spends its next step on a reset.

    Gymnasium's own two classes can reset such an env at once. With others that step is skipped.
    An env that gives an episode's last observation in its info is in the mode SAME_STEP, whatever
    it says.
    """

    def open(self) -> None:
        super().open()
        env, base, layers = self.env, self.env.unwrapped, layers_in(self.env)
        self.is_trusted = type(base).__module__.startswith(("gymnasium.", "ale_py."))
        """To reset as it says."""
        # The attribute first: vector envs of one plain class may share their metadata.
        said = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = _mode_named(said or AutoresetMode.NEXT_STEP)
        if self.mode == AutoresetMode.NEXT_STEP and type(env) in OF_PLAIN_ENVS:
            self.mode = AutoresetMode.DISABLED
        if self.mode == AutoresetMode.SAME_STEP and type(env) is SyncVectorEnv:
            # It does not copy a last observation, over which its env's reset may write.
            self._opened.callback(setattr, env, "autoreset_mode", self.mode)
            self.mode = env.autoreset_mode = AutoresetMode.DISABLED
        self.games = next((w for w in layers if isinstance(w, AtariGames)), None)
        self.keeper = self._below = next((w for w in layers if isinstance(w, RewardKeeper)), None)
        inner = layers[layers.index(self.keeper) :] if self.keeper else layers
        # Evaluation counts only first episodes, which are whole however the env resets.
        self.is_learned_from = self.recipe.scenario.phase == "training"
        if not (self.is_learned_from or self.recipe.is_for_a_check) and hides_points(env):
            warnings.warn(HIDDEN_POINTS.format(self.recipe.scenario.id), stacklevel=1)
        self.checks_reset_rewards = self.is_learned_from and not (
            self.is_trusted or any(isinstance(w, VectorRewardWrapper) for w in inner)
        )
        self.is_strict = True
        """A run that began before there was a check goes on, with the probe's warning."""
        self.may_skip = self.mode == AutoresetMode.NEXT_STEP
        self.resets_without_a_seed = self.mode == AutoresetMode.DISABLED or isinstance(
            base, OF_PLAIN_ENVS
        )
        self.skipped: np.ndarray | None = None
        self.totals, self._echoes = InfoTotals(self.read_info, self.count), 0
        self._has_late_masks = self.layout.is_masked and self.masks.method is not None
        if self.mode == AutoresetMode.SAME_STEP and self._has_late_masks:
            raise InputError(f"{_LATE_MASKS}.")

    def step(self, actions: np.ndarray) -> Step:
        own = self.actions.structured(self.actions.split(actions.copy()))  # it may write to them
        observations, rewards, terminated, truncated, infos = with_one_info(self.env.step(own), 5)
        rows, rewards = self._rows(observations, infos), self._each(rewards, np.float64, "rewards")
        terminated = self._each(terminated, bool, "terminations")
        truncated = self._each(truncated, bool, "truncations")
        self.raw_rewards = rewards if self._below is None else self._below.rewards
        if self.games is not None:
            self.paid = self.games.points
        else:
            self.paid = rewards if self.keeper is None else self.keeper.rewards
        self.scores += self.paid
        self.lengths += 1
        ended, rewards = terminated | truncated, rewards.astype(np.float32)
        skipped, self.skipped, self._infos = self.skipped, None, infos
        envs = ended.nonzero()[0].tolist()
        lasts = last_infos(infos, envs, self.count) if envs else []
        extras = None
        if self.read_info.names:
            self.totals.add(infos, endings := dict(zip(envs, lasts, strict=True)))
            extras = self.totals.extras(infos, endings, skipped) if self.read_info.kept else None
        if self.games is not None and self.games.lost_lives.any():
            terminated |= self.games.lost_lives
        elif skipped is None and not envs:
            return Step(rows, rewards, terminated, truncated, rows, False, (), None, extras)
        if skipped is not None:
            self._require_a_reset(skipped, ended)
            self._finish(skipped)
            rewards[skipped], terminated[skipped] = 0, True
        episodes = self._finish(ended)
        if infos or self.read_info.names:
            for index, episode, info in zip(envs, episodes, lasts, strict=True):
                episode |= self.totals.metrics(index, info)
            self.totals.forget(ended if skipped is None else ended | skipped)
        after = rows.copy()
        if envs and (final := self._final_observations(infos)) is not None:
            after[ended] = self._final_rows(final, infos, envs, lasts)
            if self.is_learned_from:
                self._require_true_ends(final, observations, truncated, after[ended], rows[ended])
                if self.layout.is_masked and MASK_KEY in infos:
                    require_last_masks(infos, np.flatnonzero(truncated & ~terminated), self.count)
        elif envs and self.mode == AutoresetMode.DISABLED:
            rows = self._reset_only(ended, rows)
        elif envs:
            self.skipped = ended
            if (masks := self.layout.masks_in(rows)) is not None:
                masks[ended] = True  # whatever is chosen there is ignored
        return Step(after, rewards, terminated, truncated, rows, True, episodes, skipped, extras)

    def reset(self, seeds: Sequence[Any]) -> np.ndarray:
        self.totals.forget(slice(None))
        self._first_rows = super().reset(seeds)
        return self._first_rows

    def infos_of(self, envs: list[int]) -> list[dict[str, Any]]:
        return [own_info(info) for info in last_infos(self._infos, envs, self.count)]

    def info_so_far(self, index: int) -> Episode:
        return self.totals.metrics(index, last_infos(self._infos, [index], self.count)[0])

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        own = {"info_totals": self.totals.state_dict(), "is_strict": self.is_strict}
        state["envs"][0] |= own
        return state

    def load_state_dict(self, state: dict[str, Any], rows: np.ndarray) -> list[Restored]:
        found = super().load_state_dict(state, rows)
        (saved,) = state["envs"]
        self.totals.load_state_dict(saved["info_totals"])
        self.is_strict = saved["is_strict"]
        return found

    def reset_without_a_seed(self) -> np.ndarray:
        """As the episodes after the first begin."""
        self.skipped = None
        return self._rows(*with_one_info(self.env.reset(), 2))

    def _start(self, seeds: Sequence[int]) -> Any:
        self.skipped, self.partial_resets = None, 0
        return with_one_info(self.env.reset(seed=self._as_it_takes(seeds)), 2)

    def _as_it_takes(self, seeds: Sequence[int]) -> Any:
        return list(seeds) if isinstance(self.env.unwrapped, OF_PLAIN_ENVS) else seeds[0]

    def _progress(self) -> dict[str, Any]:
        return {"skipped": self.skipped, "partial_resets": self.partial_resets}

    def _set(self, name: str, value: Any) -> None:
        base = self.env.unwrapped
        if any(hasattr(layer, name) for layer in layers_in(self.env)) or not all_have(base, name):
            return super()._set(name, value)
        base.set_attr(name, [value] * self.count)

    def _each(self, values: Any, dtype: type, name: str) -> np.ndarray:
        given = values if type(values) is np.ndarray else np.asarray(as_arrays(values))
        if given.shape != (self.count,):
            raise RunError(
                f"the vector env gave {name} of the shape {given.shape}, not one for each of its "
                f"{self.count} envs"
            )
        return given.astype(dtype)

    def _reset_only(self, ended: np.ndarray, rows: np.ndarray) -> np.ndarray:
        arguments: dict[str, Any] = {"options": {"reset_mask": ended.copy()}}
        if self.recipe.borrowed is not None:  # it would take no seed for one from the system
            self.partial_resets += 1
            seeds = np.random.default_rng([self.seeds[0], self.partial_resets])
            arguments["seed"] = self._as_it_takes(seeds.integers(2**31, size=self.count).tolist())
        fresh = self._rows(*with_one_info(self.env.reset(**arguments), 2))
        if (masks := self.layout.masks_in(fresh)) is not None:  # an info is only of those reset
            masks[~ended] = cast(np.ndarray, self.layout.masks_in(rows))[~ended]
        if fresh[~ended].tobytes() != rows[~ended].tobytes():
            raise RunError(
                'the vector env changed envs that options["reset_mask"] left out. Its reset '
                "must give their observations as they were"
            )
        return fresh

    def _require_a_reset(self, skipped: np.ndarray, ended: np.ndarray) -> None:
        if (ended & skipped).any():
            raise RunError(no_reset("ended an episode in it"))
        paid = self.raw_rewards[skipped]
        if self.checks_reset_rewards and self.is_strict and paid.any():
            raise RunError(no_reset(f"paid {paid[paid != 0][0]:g} for it"))

    def _final_observations(self, infos: dict[str, Any]) -> Any:
        """Of a step in which episodes ended. None if the env has not reset them."""
        is_known = self.mode == AutoresetMode.SAME_STEP
        final = final_observations(infos) if is_known or not self.is_trusted else None
        if final is None and is_known:
            raise RunError(
                'the vector env ended an episode without info["final_obs"], which the mode '
                "SAME_STEP needs. Give the last observations there, or mend its "
                'metadata["autoreset_mode"]'
            )
        if final is None or (is_known and "final_obs" in infos) or not self.is_learned_from:
            return final
        if self._has_late_masks:
            raise RunError(_LATE_MASKS)
        for name, layer in layers_of(self.env):
            # A subclass with a step of its own may see to the last observations.
            is_gymnasiums = type(layer).step.__module__.startswith("gymnasium.")
            if is_gymnasiums and isinstance(layer, VectorObservationWrapper):
                raise RunError(
                    f"the vector env gives an episode's last observation in its info, where {name} "
                    "does not change it. Do without that wrapper, or change observations in the env"
                )
        return final

    def _final_rows(
        self, final: Any, infos: dict[str, Any], envs: list[int], lasts: list[dict[str, Any]]
    ) -> np.ndarray:
        if not (isinstance(final, list) or getattr(final, "dtype", None) == np.object_):
            own = infos.get("final_info")
            return self._rows(final, infos | (own if isinstance(own, dict) else {}))[envs]
        seen = [final[index] for index in envs]
        if self.layout.is_masked:
            masks = map(self.masks.find, seen, lasts)
            space = self.actions.space
            seen = [(o, joined_mask(space, mask)) for o, mask in zip(seen, masks, strict=True)]
        try:
            return self.layout.stack(seen)
        except UnfitObservationError as error:
            raise RunError(f"env {envs[error.index]} ended an episode with {error}") from None

    def _require_true_ends(
        self, final: Any, given: Any, truncated: np.ndarray, last: np.ndarray, first: np.ndarray
    ) -> None:
        """That the last observations of the episodes are not just the first ones of the next."""
        if last.tobytes() != first.tobytes():
            self.mode = AutoresetMode.SAME_STEP
        elif truncated.any() and _share_memory(final, as_arrays(given)):
            raise RunError(
                "the vector env gave one array as its observations and as the last observations "
                "in its info, so the reset has written over those. Give a copy from before it"
            )
        elif self.mode != AutoresetMode.SAME_STEP:
            starts = {row.tobytes() for row in self._first_rows}
            self._echoes += sum(row.tobytes() not in starts for row in first)
            if self._echoes >= _MOST_ECHOES:
                raise RunError(
                    "the vector env gives an episode's last observation in its info, as if it had "
                    "begun the next, and as its observation too. If it has, set its "
                    'metadata["autoreset_mode"] to SAME_STEP. If not, leave that out of the info'
                )


def no_reset(sign: str) -> str:
    return (
        "in the mode NEXT_STEP, the step after an episode's end is only a reset, and the vector "
        f"env {sign}. If it resets in the step that ends an episode, give the last observations "
        'in info["final_obs"]. If it does not reset itself, set its metadata["autoreset_mode"] to '
        "DISABLED. If that step is its reset, let it ignore the action, pay 0 and end nothing"
    )


def _mode_named(said: Any) -> AutoresetMode:
    for mode in AutoresetMode:
        if said in (mode, mode.name, mode.value):
            return mode
    raise InputError(f"The vector env's autoreset_mode is {said!r}, which is no AutoresetMode.")


def _share_memory(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_share_memory(part, other.get(key)) for key, part in one.items())
    return isinstance(one, np.ndarray) and np.may_share_memory(one, other)
