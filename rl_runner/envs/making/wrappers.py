"""The `wrappers` section: the Atari pipeline, then the user's own wrappers in their order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from rl_runner.config.keys import merge
from rl_runner.config.train_config import TrainConfig
from rl_runner.envs.making.atari import AtariSettings
from rl_runner.envs.making.keyword_arguments import as_declared
from rl_runner.envs.making.scenario import PHASES, scenario_for
from rl_runner.errors import InputError, did_you_mean
from rl_runner.system.imports import import_listed

_KEEP_OBSERVATIONS = (gym.RewardWrapper, gym.ActionWrapper, gym.wrappers.TimeLimit)


@dataclass(frozen=True)
class Wrappers:
    atari: AtariSettings | None
    custom: list[tuple[Any, dict[str, Any]]]

    @classmethod
    def from_section(cls, section: Mapping[str, Any], base: type = gym.Wrapper) -> "Wrappers":
        for key in section:
            if key not in ("atari", "custom"):
                advice = did_you_mean(key, ("atari", "custom"), "env.wrappers.")
                raise InputError(f"env.wrappers.{key} is not a setting. {advice}")
        custom: Any = section.get("custom") or []
        return cls(atari_settings(section), import_listed(custom, base, "env.wrappers.custom", 1))

    def apply(self, env: Any, max_episode_steps: int | None) -> Any:
        if self.atari is not None:
            env = self.atari.wrap(env, max_episode_steps)
        for wrapper, kwargs in self.custom:
            env = wrapper(env, **as_declared(wrapper, kwargs))
        return env


def atari_settings(section: Mapping[str, Any]) -> AtariSettings | None:
    values = section.get("atari")
    if values is not None and not isinstance(values, Mapping):
        raise InputError(f"env.wrappers.atari must be a mapping, {{}} or null, not {values!r}.")
    return None if values is None else AtariSettings.from_mapping(values)


def with_wrapper_defaults(config: TrainConfig) -> dict[str, Any]:
    """`env_kwargs` with every Atari setting written out, so that config.yaml records them."""
    own = {phase: atari_settings(scenario_for(config, phase).wrappers) for phase in PHASES}
    shared = atari_settings(config.env_kwargs.get("wrappers") or {})
    if shared is not None:
        return merge(config.env_kwargs, {"wrappers": {"atari": shared.to_mapping()}})
    sections: dict[str, Any] = {
        phase: {"wrappers": {"atari": s.to_mapping()}} for phase, s in own.items() if s
    }
    return merge(config.env_kwargs, sections)


def frame_stack_of(env: gym.Env) -> int:
    """How many frames an observation holds, if each is certain to be the last one moved on."""
    while isinstance(env, _KEEP_OBSERVATIONS):
        env = env.env
    if type(env) is not gym.wrappers.FrameStackObservation or env.padding_type != "reset":
        return 1
    return env.stack_size if isinstance(env.observation_space, gym.spaces.Box) else 1
