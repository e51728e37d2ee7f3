"""One look at a vector or tensor env before a run."""

from collections.abc import Iterator
from typing import Any

from gymnasium.vector import AutoresetMode

from rl_runner.core.tensors import to_array, to_tensors
from rl_runner.envs.checks.batches import forgets_its_seed, require_true_resets
from rl_runner.envs.checks.contract import (
    doubts_about_masks,
    doubts_about_seeding,
    naming_the_fault,
    require_a_choice,
)
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.vector import VectorEnvs
from rl_runner.envs.making.atari_vector import HIDDEN_POINTS, hides_points
from rl_runner.errors import RunError
from rl_runner.native.trace.nesting import mapped


class Objection(str):
    """Among a probe's warnings, one for which a run is refused unless it has begun already."""


def check_batch(envs: BatchedEnvs, name: str) -> Iterator[str]:
    with naming_the_fault(envs.env, name):
        first, again = (envs.reset(range(envs.count)) for _ in range(2))
        require_a_choice(envs.layout, again)
        actions = to_tensors(envs.actions.harmless(envs.count, envs.layout.masks_in(again)))
        envs.step(mapped(to_array, envs.begin_step(actions)))
    if isinstance(envs, VectorEnvs):
        if hides_points(envs.env):
            yield Objection(HIDDEN_POINTS.format(name))
        try:
            require_true_resets(envs)
        except RunError as error:
            yield Objection(f"{name}: {error}.")
    yield from doubts_about_masks(envs.offers_masks, envs.layout, name)
    yield from doubts_about_seeding(first, again, name)


def needs_seeds(envs: BatchedEnvs) -> bool:
    return isinstance(envs, VectorEnvs) and forgets_its_seed(envs)


def doubts_about_later_seeds(envs: Any, name: str) -> Iterator[str]:
    """Of one that `needs_seeds`. Only where rl_runner does the resetting can it give them."""
    if envs.mode != AutoresetMode.DISABLED:
        yield (
            f"A seed fixes only the first episodes of {name}, so it does not fix this run. In "
            "reset, seed your generators only if the seed is not None."
        )
