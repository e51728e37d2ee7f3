"""The part that every checkpoint has: enough to rebuild the policy without its env."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rl_runner.algorithms.base import Algorithm, attributes_in
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError, RunError
from rl_runner.models.modules import evaluating, is_shipped
from rl_runner.spaces import space_to_data
from rl_runner.system.object_graph import fingerprint, opened, walk

# An encoder's copy of a space has a generator that nobody seeds, and nobody draws from.
_GENERATOR_OF_A_SPACE = re.compile(r"space.*\._np_random$")


def policy_snapshot(algorithm: Algorithm, config: TrainConfig, global_step: int) -> dict[str, Any]:
    for name, weight in algorithm.policy.named_parameters():
        if weight.isnan().any():
            raise RunError(f"the weights in policy.{name} hold NaN: training diverged")
    is_ours = is_shipped(type(algorithm).build)
    return {
        **({} if is_ours else {"policy_fingerprint": policy_fingerprint(algorithm)}),
        "config": config.to_keys(),
        "global_step": global_step,
        "observation_space": space_to_data(algorithm.observation_layout.space),
        "action_space": space_to_data(algorithm.action_layout.space),
        "policy": algorithm.policy.state_dict(),
    }


def config_of(checkpoint: Mapping[str, Any], **changes: Any) -> TrainConfig:
    return TrainConfig.from_keys({**checkpoint["config"], **changes})


def load_policy(algorithm: Algorithm, checkpoint: dict[str, Any]) -> None:
    with _refusing_unfit_weights():
        algorithm.policy.load_state_dict(checkpoint["policy"])


def load_algorithm(algorithm: Algorithm, checkpoint: dict[str, Any]) -> None:
    """The policy, and from a last.pt also the critics, targets, optimisers and counters."""
    load_policy(algorithm, checkpoint)
    if "trainer" not in checkpoint:
        return
    saved = checkpoint["trainer"]["algorithm"]
    built, added = algorithm.state_dict(), parts_added_since(checkpoint, algorithm)
    gone = saved.keys() - built.keys()
    if added and gone:  # starting it afresh would lose what it had learned
        raise InputError(
            f"The checkpoint has {', '.join(sorted(gone))} where the algorithm now has "
            f"{', '.join(added)}. State is saved by attribute name: put the old name back."
        )
    with _refusing_unfit_weights():
        algorithm.load_state_dict(built | saved)


def algorithm_fingerprint(algorithm: Algorithm) -> dict[str, int]:
    """Of all that it holds, saved or not, so that a resume can tell if it has it all back."""
    return _fingerprint(dict(sorted(attributes_in(algorithm).items())), algorithm)


def policy_fingerprint(algorithm: Algorithm) -> dict[str, int]:
    """Of its modules' classes, attributes and weights."""
    with evaluating(policy := algorithm.policy):
        kinds = [type(module) for module in policy.modules()]
        return _fingerprint({"kinds": kinds, "policy": policy}, algorithm)


def _fingerprint(attributes: dict[str, Any], algorithm: Algorithm) -> dict[str, int]:
    # The layouts hold only the spaces, and caches of what follows from those.
    skipped: list[Any] = [algorithm, algorithm.observation_layout, algorithm.action_layout]
    skipped += [algorithm.observation_space, algorithm.action_space]
    held = [opened(item) for item in walk(attributes, skipped)]
    held = [i._replace(value=None) if _GENERATOR_OF_A_SPACE.search(i.path) else i for i in held]
    unknown = {item.attribute: secrets.randbits(32) for item in held if item.is_opaque}
    return fingerprint(held) | unknown


def parts_added_since(checkpoint: dict[str, Any], algorithm: Algorithm) -> list[str]:
    return sorted(algorithm.state_dict().keys() - checkpoint["trainer"]["algorithm"].keys())


@contextmanager
def _refusing_unfit_weights() -> Iterator[None]:
    try:
        yield
    except (KeyError, RuntimeError) as error:
        detail = f"It lacks {error}." if isinstance(error, KeyError) else str(error)
        raise InputError(
            "The checkpoint's weights do not fit the networks that its config builds. If you "
            f"have changed a network of your own, put it back. {detail.splitlines()[-1].strip()}"
        ) from None
