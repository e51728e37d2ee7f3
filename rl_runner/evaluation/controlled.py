"""A controller, or random play, in the place where a run has its algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any, ClassVar, get_args

from gymnasium import Space
from torch import Tensor

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.settings import MASK_MEANING, AlgorithmSettings, Reasons
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.config.train_config import TrainConfig
from rl_runner.envs.making.keyword_arguments import as_declared, parameters_of
from rl_runner.errors import InputError, did_you_mean
from rl_runner.evaluation.actors import Actor
from rl_runner.evaluation.controllers import Controller, ControllerActor, RandomActor
from rl_runner.models.policy import ActingNetwork
from rl_runner.spaces import MASK_KEY, ActionKind, ActionLayout, ObservationLayout

_OUR_KEYS = ("name", MASK_KEY)


@dataclass(frozen=True, kw_only=True)
class ControllerSettings(AlgorithmSettings):
    """As a mapping it is the constructor's arguments, and `action_mask` once that is decided."""

    controller: ClassVar[type[Controller] | None] = None
    """None plays at random."""

    arguments: dict[str, Any] = setting({}, "")
    action_mask: bool | None = setting(None, MASK_MEANING)

    @classmethod
    def mask_parameter(cls) -> Parameter | None:
        if cls.controller is None:
            return Parameter(MASK_KEY, Parameter.KEYWORD_ONLY, default=None)
        return parameters_of(cls.controller.act).get(MASK_KEY)

    @classmethod
    def keys(cls) -> set[str] | None:
        if cls._takes_any_key():
            return None
        return {*cls._parameters(), *[MASK_KEY] * bool(cls.mask_parameter())}

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "ControllerSettings":
        given, parameters = cls.checked_values(values), cls._parameters().items()
        is_masked, mask = given.pop(MASK_KEY, None), cls.mask_parameter()
        needed = [n for n, each in parameters if each.default is each.empty and n not in given]
        if needed:
            raise InputError(f"{cls._name()} needs {' '.join(f'algo.{n}=...' for n in needed)}.")
        if is_masked is False and mask and mask.default is mask.empty:
            raise InputError(f"{cls._name()}.act needs a mask. Leave algo.action_mask out.")
        plain = (bool, int, float, str, type(None))
        defaults = {name: each.default for name, each in parameters if type(each.default) in plain}
        return cls(arguments=defaults | given, action_mask=is_masked)

    @classmethod
    def checked_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        parameters = cls._parameters()
        for key, value in values.items():
            is_taken = key in parameters or cls._takes_any_key()
            if not (cls.mask_parameter() if key == MASK_KEY else is_taken):
                raise InputError(cls.objection_to_name(key))
            default = parameters[key].default if key in parameters else None
            if isinstance(value, str) and type(default) in (bool, int, float):
                kind = "true or false" if type(default) is bool else "a number"
                raise InputError(f"algo.{key} must be {kind}, as its default is, not {value!r}.")
        return dict(values)

    @classmethod
    def objection_to_name(cls, key: str) -> str:
        if key == MASK_KEY:
            return f"algo.action_mask needs the keyword action_mask in {cls._name()}.act."
        names = list(cls._parameters())
        advice = did_you_mean(key, names, cls.prefix) if names else "It takes none."
        return f"algo.{key} is not an argument of {cls._name()}. {advice}"

    def to_mapping(self) -> dict[str, Any]:
        return self.arguments | ({} if self.action_mask is None else {MASK_KEY: self.action_mask})

    def search_space(self) -> SearchSpace:
        raise InputError(
            f"Say which arguments of {self._name()} to search, as in 'algo.NAME=interval(0,10)'."
        )

    def rows_in_a_gradient_step(self, num_envs: int) -> int:
        return 0

    def count_gradient_steps(self, total_timesteps: int, num_envs: int) -> float:
        return 0

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        return {}

    @classmethod
    def _name(cls) -> str:
        return cls.controller.__name__ if cls.controller else "random play"

    @classmethod
    def _parameters(cls) -> dict[str, Parameter]:
        named = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        declared = parameters_of(cls.controller or Controller).items()
        return {n: each for n, each in declared if each.kind in named and n not in _OUR_KEYS}

    @classmethod
    def _takes_any_key(cls) -> bool:
        declared = parameters_of(cls.controller or Controller).values()
        return any(each.kind == each.VAR_KEYWORD for each in declared)


def settings_for(controller: type[Controller], name: str) -> type[ControllerSettings]:
    if controller.act is Controller.act:
        raise InputError(f"{name} lacks the method act(self, observation).")
    own = {"controller": controller, "__module__": __name__}
    return type(ControllerSettings.__name__, (ControllerSettings,), own)


class _NoNetwork(ActingNetwork):
    def act(self, observations: Any, noise: Tensor | None = None) -> Tensor:
        raise InputError("This agent has no network to ask. A controller's own `act` does that.")


class Controlled(Algorithm[ControllerSettings]):
    """Its run takes no step, and is evaluated, saved and reported as any other."""

    settings_class = ControllerSettings
    action_kinds = get_args(ActionKind)
    learns = False

    def __init__(self, observations: Space, actions: Space, settings: ControllerSettings) -> None:
        super().__init__(observations, actions, action_mask=settings.action_mask)
        self.settings = settings

    def build(self) -> ActingNetwork:
        return _NoNetwork()

    def scheduled_values(self) -> dict[str, float]:
        return {}

    def actor(self, config: TrainConfig) -> Actor:
        spaces, controller = (self.observation_layout, self.action_layout), self.settings.controller
        if controller is None:
            return RandomActor(*spaces, config.seed)
        make = partial(_made, controller, self.settings.arguments)
        return ControllerActor(*spaces, config.seed, make, config.eval_epsilon)


def _made(controller: type[Controller], arguments: dict[str, Any]) -> Controller:
    return controller(**as_declared(controller, arguments))
