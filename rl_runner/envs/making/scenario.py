"""The `env` section: a shared base, and what training and evaluation each change in it.

An item of `scenarios` changes evaluation's once more.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal

from rl_runner.config.keys import merge
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError, cause_of

Phase = Literal["training", "evaluation"]
PHASES: tuple[Phase, ...] = ("training", "evaluation")
SECTION_KEYS = ("id", "wrappers", *PHASES)


@dataclass(frozen=True)
class Scenario:
    """One phase's env. `own_keys` are the keys that came from the phase's own section."""

    phase: Phase
    id: str
    kwargs: dict[str, Any]
    wrappers: dict[str, Any]
    own_keys: frozenset[str]
    count: int = 1
    """How many envs play at once."""
    is_vectorized: bool = False
    is_masked: bool = False
    has_goals: bool = False
    ranges: Mapping[str, Any] = field(default_factory=dict)
    """`randomize`, in training."""
    has_agent_ids: bool = False
    has_state: bool = False
    """These two are for several agents."""
    name: str = ""
    """In `scenarios`, from where the `named_keys` came."""
    named_keys: frozenset[str] = frozenset()

    def key(self, name: str) -> str:
        """`name` as the user wrote it on the command line."""
        if name in self.named_keys:
            return f"scenarios.{self.name}.{name}"
        return f"env.{self.phase}.{name}" if name in self.own_keys else f"env.{name}"


def scenario_for(config: TrainConfig, phase: Phase) -> Scenario:
    base = {key: value for key, value in config.env_kwargs.items() if key not in PHASES}
    own = section_of(config.env_kwargs.get(phase), f"env.{phase}")
    for nested in PHASES:
        if nested in own:
            raise InputError(f"env.{phase}.{nested} is nested too deep. Write env.{nested}.")
    for key, value in base.items():
        # An env that takes **kwargs would swallow a misspelt section without a word.
        near = get_close_matches(str(key), ("wrappers", *PHASES), n=1, cutoff=0.8)
        if near and key != near[0] and isinstance(value, Mapping):
            raise InputError(f"env.{key} is not a section. Did you mean env.{near[0]}?")
    kwargs = merge({"id": config.env_id, **base}, own)
    env_id, wrappers = kwargs.pop("id"), section_of(kwargs.pop("wrappers", None), "env.wrappers")
    if not isinstance(env_id, str):
        raise InputError(f"env.{phase}.id must be text, not {env_id!r}.")
    is_training = phase == "training"
    count = config.num_envs if is_training else min(config.num_envs, config.eval_episodes)
    is_vectorized = config.vectorized and (is_training or "id" not in own)
    return Scenario(
        phase,
        env_id,
        kwargs,
        wrappers,
        frozenset(own),
        count,
        is_vectorized,
        config.algo_kwargs.get("action_mask") is True,
        is_training and config.algo_kwargs.get("her") is not None,
        config.randomize if is_training else {},
        config.agent_ids,
        config.algo_kwargs.get("central_critic") is True,
    )


def named_scenario(config: TrainConfig, name: str) -> Scenario:
    """Evaluation's, with the keys of `scenarios.NAME` changed."""
    base, own, place = (
        scenario_for(config, "evaluation"),
        config.scenarios[name],
        f"scenarios.{name}",
    )
    for key, value in own.items():
        if key in (*PHASES, "env") and isinstance(value, Mapping):
            raise InputError(f"{place}.{key} is nested too deep. Write {place}.KEY=VALUE.")
        near = get_close_matches(str(key), ["wrappers"], cutoff=0.8)
        if near and key != "wrappers" and isinstance(value, Mapping):
            raise InputError(f"{place}.{key} is not a section. Did you mean {place}.wrappers?")
    kwargs = merge({"id": base.id, "wrappers": base.wrappers, **base.kwargs}, own)
    env_id, wrappers = kwargs.pop("id"), section_of(kwargs.pop("wrappers"), f"{place}.wrappers")
    if not isinstance(env_id, str):
        raise InputError(f"{place}.id must be text, not {env_id!r}.")
    return replace(
        base,
        id=env_id,
        kwargs=kwargs,
        wrappers=wrappers,
        own_keys=base.own_keys.union(own),
        is_vectorized=base.is_vectorized and "id" not in own,
        name=name,
        named_keys=frozenset(own),
    )


@contextmanager
def naming_the_scenario(name: str) -> Iterator[None]:
    """For what is tried once the evaluation env has passed: a fault then lies in these keys."""
    place = f"scenarios.{name}"
    try:
        yield
    except InputError as error:
        text = str(error).replace("env.wrappers", f"{place}.wrappers")
        raise InputError(text if text.startswith(place) else f"{place}: {text}") from None
    except Exception as error:
        raise InputError(f"{place}: with these keys, the env raised {cause_of(error)}") from error


def scenarios_are_alike(config: TrainConfig) -> bool:
    return not any(scenario_for(config, phase).own_keys for phase in PHASES)


def section_of(value: Any, key: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{key} must be a mapping, as in {key}.NAME=VALUE, not {value!r}.")
    return dict(value or {})
