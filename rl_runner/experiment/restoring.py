"""A stored policy's algorithm, also where the files that its training read are gone."""

import warnings
from dataclasses import replace
from typing import Any

from rl_runner.algorithms.base import Algorithm
from rl_runner.errors import InputError, cause_of
from rl_runner.experiment.planning import Plan
from rl_runner.models.modules import is_shipped
from rl_runner.training.snapshots import load_algorithm, load_policy, policy_fingerprint

_OF_A_MISSING_FILE = (OSError, InputError)


def with_its_policy(plan: Plan, checkpoint: dict[str, Any]) -> Algorithm:
    try:
        algorithm = plan.build_algorithm(only_acts=True)
    except _OF_A_MISSING_FILE as error:
        if "policy_fingerprint" not in checkpoint:
            raise
        if (plain := _without_the_users_build(plan, checkpoint)) is not None:
            return plain
        raise InputError(
            f"{plan.spec.name} cannot be built: {cause_of(error).rstrip('.')}. If only training "
            "needs that, move it from `build` to `build_for_training`, and try again."
        ) from error
    load_policy(algorithm, checkpoint)
    return algorithm


def with_all_that_is_stored(plan: Plan, checkpoint: dict[str, Any]) -> Algorithm:
    """From a last.pt, also its critics, targets and optimisers."""
    if "trainer" not in checkpoint:
        return with_its_policy(plan, checkpoint)
    try:
        algorithm = plan.build_algorithm()
    except _OF_A_MISSING_FILE as error:
        algorithm = with_its_policy(plan, checkpoint)
        warnings.warn(
            f"Only the policy was loaded, and no other network: {cause_of(error)}", stacklevel=1
        )
        return algorithm
    load_algorithm(algorithm, checkpoint)
    return algorithm


def _without_the_users_build(plan: Plan, checkpoint: dict[str, Any]) -> Algorithm | None:
    """If that of the nearest class of ours gives the very policy that was saved."""
    own = plan.spec.algorithm
    ours: Any = next(
        base for base in own.__mro__ if is_shipped(base) and issubclass(base, Algorithm)
    )
    spec = replace(plan.spec, algorithm=type(own.__name__, (own,), {"build": ours.build}))
    try:
        algorithm = replace(plan, spec=spec).build_algorithm(only_acts=True)
        load_policy(algorithm, checkpoint)
    except Exception:  # the user's other methods may rely on their `build` in any way
        return None
    return algorithm if policy_fingerprint(algorithm) == checkpoint["policy_fingerprint"] else None
