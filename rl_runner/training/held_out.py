"""Without an env, a policy is judged by recorded steps that it has not learned from."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from statistics import fmean
from typing import Any

import numpy as np

from rl_runner.algorithms.bc import BC
from rl_runner.config.report_settings import ACTION_ERROR
from rl_runner.core.randomness import Stream, seeded_globals
from rl_runner.core.tensors import to_array
from rl_runner.data.dataset import Dataset
from rl_runner.data.replay import NSteps
from rl_runner.data.samplers import UniformSampler
from rl_runner.models.reward_scale import RewardScale
from rl_runner.spaces import ActionLayout
from rl_runner.storage.folder import RunFolder
from rl_runner.training.learners import for_an_update

_MOST_BATCHES = 16
_HARDLY_BETTER = 0.9


class HeldOut:
    """Stands in for a `Review`. Every evaluation has the same steps, spread evenly over all."""

    harm = None

    def __init__(self, algorithm: Any, dataset: Dataset, scale: RewardScale | None) -> None:
        self.algorithm, settings, store = algorithm, algorithm.settings, dataset.store()
        sampler = UniformSampler(store, Stream(0, "held out"), settings.batch_size)
        self.steps = NSteps(store, sampler, settings.gamma, settings.n_step)
        self.steps.scale, rows = scale, np.flatnonzero(dataset.valid)
        count = min(max(-(-len(rows) // settings.batch_size), 2), _MOST_BATCHES)
        places = np.arange(count * settings.batch_size) * len(rows) // (count * settings.batch_size)
        self.batches = rows[places].reshape(-1, count).T
        self.count = min(len(rows), len(places))

    def evaluate(self, may_be_last: bool) -> dict[str, float]:
        """The losses are those of a copy's updates, at a learning rate of 0."""
        losses, chosen, taken = defaultdict[str, list[float]](list), [], []
        copy, is_by_priority = deepcopy(self.algorithm), self.algorithm.settings.prioritization()
        copy.learning_rate.fill_(0)
        with seeded_globals(0, "held out"):
            for slots in self.batches:
                weights = np.ones(len(slots), np.float32) if is_by_priority else None
                batch = for_an_update(copy, self.steps.scaled(self.steps.take(slots, weights)))
                with self.algorithm.policy.frozen():
                    chosen.append(to_array(self.algorithm.policy.network.act(batch.observations)))
                taken.append(to_array(batch.actions))
                for name, value in copy.update(batch).metrics.items():
                    if name.endswith("loss"):
                        losses[f"eval_{name}"].append(float(value))
        error = action_error(np.concatenate(chosen), np.concatenate(taken), copy.action_layout)
        means = {name: fmean(values) for name, values in losses.items()}
        finite = {name: mean for name, mean in means.items() if np.isfinite(mean)}
        return {ACTION_ERROR: error, **finite, "eval_steps": self.count}

    def conclude(self, folder: RunFolder, best: Any, note: Callable[[str], None]) -> list[str]:
        error = folder.record["metrics"][ACTION_ERROR]
        if error > _HARDLY_BETTER and isinstance(self.algorithm, BC):
            note(
                "The policy matches the held-out actions hardly better than a constant does. They "
                "may depend on something that its observation lacks."
            )
        folder.record |= {"findings": [], "random_play": None}
        folder.write_record(at_any_cost=True)
        return []


def action_error(chosen: np.ndarray, taken: np.ndarray, layout: ActionLayout) -> float:
    """As a share of the best constant action's: of wrong choices, or of the root mean square."""
    parts = layout.parts or [layout]
    are_choices = [bool(part.counts) for part in parts for _ in range(part.size)]
    columns = (each.reshape(len(each), -1).T.astype(float) for each in (chosen, taken))
    shares = []
    for is_a_choice, ours, theirs in zip(are_choices, *columns, strict=True):
        if is_a_choice:
            error, most = np.mean(ours != theirs), np.bincount(theirs.astype(int)).max()
            least = 1 - most / len(theirs)
        else:
            error, least = np.sqrt(np.mean((ours.clip(-1, 1) - theirs) ** 2)), theirs.std()
        shares.append(error / least if least > 1e-6 else error)
    return fmean(shares)
