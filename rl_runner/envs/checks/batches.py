"""One look at a vector or tensor env, and experiments on how a vector env resets."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.lib.recfunctions import structured_to_unstructured

from rl_runner.core.randomness import seeded_globals
from rl_runner.envs.checks.contract import Objection, doubts, naming_the_fault, require_a_choice
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.choosing import take_step
from rl_runner.envs.groups.stepping import Step
from rl_runner.envs.groups.vector import VectorEnvs, no_reset
from rl_runner.envs.making.atari_vector import HIDDEN_POINTS, hides_points
from rl_runner.errors import RunError

_STEPS, _STEPS_WHERE_REWARDS_TELL = 1100, 32
_ENOUGH_RESETS = 3
_STARTS, _REPEATS = 64, 6


def check_batch(envs: BatchedEnvs, name: str) -> Iterator[str]:
    with naming_the_fault(envs.env, name):
        first, again = (envs.reset(range(envs.count)) for _ in range(2))
        require_a_choice(envs.layout, again)
        take_step(envs, envs.actions.trial(envs.count, envs.layout.masks_in(again)))
    if hides_points(envs.env):
        yield Objection(HIDDEN_POINTS.format(name))
    try:
        _require_true_resets(envs)
    except RunError as error:
        yield Objection(f"{name}: {error}.")
    yield from doubts(first, again, envs.offers_masks, envs.layout, name)


def _require_true_resets(envs: Any) -> None:
    """That the steps which it is taken to spend on resets are resets.

    The group notices a reward or an end in such a step. Where first steps pay nothing, it takes two
    more experiments.
    """
    if not envs.may_skip or envs.is_trusted or not envs.is_learned_from:
        return
    ends, following, first_reset = list[np.ndarray](), list[np.ndarray](), 0
    before, rewards_tell = None, False
    for age, step in enumerate(islice(_play(envs), _STEPS)):
        if age == 0:
            rewards_tell = envs.checks_reset_rewards and bool(envs.raw_rewards.any())
        if step.skipped is not None and before is not None:
            first_reset = first_reset or age
            ends += list(before[step.skipped])
            following += list(step.next_observations[step.skipped])
        before = step.next_observations
        is_settled = rewards_tell and age >= _STEPS_WHERE_REWARDS_TELL
        if is_settled or len(ends) >= _ENOUGH_RESETS or envs.mode != AutoresetMode.NEXT_STEP:
            break
    if rewards_tell or not ends:
        return
    if _heeds_the_action(envs, first_reset):
        raise RunError(no_reset("gave an observation that depends on that step's action"))
    if len(ends) >= _ENOUGH_RESETS and _had_begun(envs, np.array(ends), np.array(following)):
        raise RunError(no_reset("had begun the next episode one step before"))


def forgets_its_seed(envs: Any) -> bool:
    """Whether a seed fixes only the first episodes, as where `reset` calls `random.seed(seed)`."""

    def is_repeatable(resets_again: bool) -> bool:
        return len({_opening(envs, resets_again) for _ in range(_REPEATS)}) == 1

    return envs.resets_without_a_seed and not is_repeatable(True) and is_repeatable(False)


def doubts_about_later_seeds(envs: Any, name: str) -> Iterator[str]:
    """Of one that forgets its seed. Only where rl_runner does the resetting can it give more."""
    if envs.mode != AutoresetMode.DISABLED:
        yield (
            f"A seed fixes only the first episodes of {name}, so it does not fix this run. In "
            "reset, seed your generators only if the seed is not None."
        )


def _opening(envs: VectorEnvs, resets_again: bool) -> bytes:
    with seeded_globals(0, "probe"):
        rows = envs.reset(range(envs.count))
        rows = envs.reset_without_a_seed() if resets_again else rows
        step = envs.step(envs.actions.trial(envs.count, envs.layout.masks_in(rows)))
    return rows.tobytes() + step.next_observations.tobytes() + step.rewards.tobytes()


def _play(envs: VectorEnvs, differs: bool = False) -> Iterator[Step]:
    """The same random actions each time. With `differs`, the envs that reset get others."""
    generator, rows = np.random.default_rng(0), envs.reset(range(envs.count))
    while True:
        actions = envs.actions.trial(envs.count, envs.layout.masks_in(rows), generator)
        if differs and (resetting := envs.skipped) is not None:
            others = (envs.actions.trial(envs.count, None, generator)[resetting] for _ in range(20))
            usual = actions[resetting]
            actions[resetting] = next((each for each in others if (each != usual).any()), usual)
        step = envs.step(actions)
        rows = step.observations
        yield step


def _heeds_the_action(envs: VectorEnvs, age: int) -> bool:
    def outcome(differs: bool) -> bytes:
        step = next(islice(_play(envs, differs), age, None))
        return step.next_observations[step.skipped].tobytes()

    usual, other = outcome(False), outcome(True)
    # Unless they come again, the difference may be an unseeded generator's.
    return usual != other and all(
        (outcome(False), outcome(True)) == (usual, other) for _ in range(3)
    )


def _had_begun(envs: VectorEnvs, ends: np.ndarray, following: np.ndarray) -> bool:
    """Whether the supposed last observations look like starts, and the supposed starts do not."""
    seeds = range(0, max(_STARTS, 2 * envs.count), envs.count)
    starts = _numbers(np.concatenate([envs.reset(range(n, n + envs.count)) for n in seeds]))
    sample, held_out = np.array_split(starts, 2)
    low, high = sample.min(0), sample.max(0)

    def look_like_starts(rows: np.ndarray) -> np.ndarray:
        return np.asarray(((rows >= 2 * low - high) & (rows <= 2 * high - low)).all(1))

    return bool(
        look_like_starts(held_out).all()
        and look_like_starts(_numbers(ends)).all()
        and not look_like_starts(_numbers(following)).any()
    )


def _numbers(rows: np.ndarray) -> np.ndarray:
    plain = structured_to_unstructured(rows) if rows.dtype.names else rows
    return plain.reshape(len(rows), -1).astype(np.float32)
