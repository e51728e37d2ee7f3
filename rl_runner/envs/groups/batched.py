"""What the groups share whose envs are all one object: scores, attributes and saved state."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from rl_runner.envs.episodes import Episode, InfoReader, RewardKeeper, score_of
from rl_runner.envs.groups.goals import Judge
from rl_runner.envs.groups.stepping import EnvGroup, drawn_globals, global_states, set_globals
from rl_runner.envs.making.adapters import Masks
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.randomizing import ranges_for
from rl_runner.envs.restoring.inner_state import describe, set_in_layers
from rl_runner.envs.restoring.outside import Outside
from rl_runner.envs.restoring.replaying import Restored, direct_state, load_directly
from rl_runner.errors import RunError
from rl_runner.spaces import UnfitObservationError
from rl_runner.system.object_graph import differing
from rl_runner.system.own_state import restored, stored


class BatchedEnvs(EnvGroup):
    """They are reset all together, or not at all."""

    keeper: RewardKeeper | None = None
    paid: np.ndarray
    """What the last step added to the scores."""
    resets_without_a_seed = False
    """Whether later episodes begin with `reset(seed=None)`."""

    def __init__(self, recipe: Recipe, read_info: InfoReader) -> None:
        self.recipe, self.read_info, self.count = recipe, read_info, recipe.count
        self.scores, self.lengths = np.zeros(self.count), np.zeros(self.count, np.int64)
        self.attributes: dict[str, Any] = {}
        self.seeds: list[int] = list(range(self.count))
        """Those of the last reset."""
        self._opened = ExitStack()

    def open(self) -> None:
        self.env: Any = self._opened.enter_context(self.recipe.opened())
        self.layout, self.actions = self.recipe.layouts_of(self.env)
        self.ranges = ranges_for(self.env, self.recipe)
        self.masks, self._judge = Masks(self.env), Judge(self.env)
        self._outside = Outside(self.env, [self.recipe.creator()], trusting=True)
        self._outside.start_watching()
        self._first_globals = global_states()

    @property
    def time_limit(self) -> int | None:
        limit = getattr(getattr(self.env, "unwrapped", self.env), "max_episode_steps", None)
        return limit if limit is not None and limit > 0 else None

    def close(self) -> None:
        self._opened.close()

    def reset(self, seeds: Sequence[Any]) -> np.ndarray:
        self.scores[:], self.lengths[:], self.seeds = 0, 0, list(seeds)
        observations, infos = self._start(seeds)
        self.offers_masks = self.masks.is_offered(observations, infos)
        return self._rows(observations, infos)

    def infos_of(self, envs: list[int]) -> list[dict[str, Any]]:
        """Those of the last step, as plain envs would have given them."""
        return [{}] * len(envs)

    def info_so_far(self, index: int) -> Episode:
        """The metrics from the infos of an episode that is cut short."""
        return {}

    def set_attribute(self, name: str, value: Any) -> None:
        self._set(name, restored(value))
        self.attributes[name] = value

    def state_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("scores", "lengths", "seeds")}
        state = {
            "progress": stored(own | self._progress(), "the envs' state"),
            "attributes": self.attributes,
            "direct": direct_state(self.env, is_needed=self.tensor_env is not None),
            "fingerprint": describe(self.env, [])[0],
            "outside": self._outside.changes(),
        }
        return {"envs": [state], "globals": [drawn_globals(self._first_globals)]}

    def load_state_dict(self, state: dict[str, Any], rows: np.ndarray) -> list[Restored]:
        (saved,) = state["envs"]
        for name, value in saved["attributes"].items():
            self.set_attribute(name, value)
        if saved["direct"] is None:
            return [Restored(True)] * self.count
        progress = restored(saved["progress"])
        self.reset(progress["seeds"])  # an env may keep its seed, or what it has built from it
        load_directly(self.env, saved["direct"])
        self._take_up(progress)
        set_globals(state["globals"])
        changed = differing(saved["fingerprint"], describe(self.env, [])[0])
        # A wrapper may save the env below it too. Whether it does shows in that env.
        is_whole = self.tensor_env is not None or "env" in saved["direct"]["own"] or not changed
        changed += self._outside.unlike(saved["outside"])
        return [Restored(not is_whole, changed, saved["direct"]["hidden"])] * self.count

    def _start(self, seeds: Sequence[int]) -> Any:
        """The first observations, as a batch in the space's structure, and their infos."""
        raise NotImplementedError

    def _progress(self) -> dict[str, Any]:
        """The other attributes that change with the steps."""
        raise NotImplementedError

    def _take_up(self, progress: dict[str, Any]) -> None:
        vars(self).update(progress)

    def _set(self, name: str, value: Any) -> None:
        set_in_layers(self.env, name, value)

    def _rows(self, observations: Any, infos: Any = None, turns: int = 1) -> np.ndarray:
        count = turns * self.count
        if self.layout.is_masked:
            observations = observations, self.masks.read(observations, infos, count)
        try:
            return self.layout.from_batch(observations, count)
        except UnfitObservationError as error:
            raise RunError(f"env {error.index % self.count} gave {error}") from None

    def _finish(self, ended: np.ndarray) -> list[Episode]:
        scores, lengths = self.scores[ended].tolist(), self.lengths[ended].tolist()
        self.scores[ended], self.lengths[ended] = 0, 0
        return list(map(score_of, scores, lengths))
