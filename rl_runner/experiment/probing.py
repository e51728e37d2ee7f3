"""One look at each env before a run: its spaces, and whether they fit the run's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gymnasium import Env, Space

from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import seeded_globals
from rl_runner.envs.factory import make_env
from rl_runner.envs.scenario import Phase, scenario_for
from rl_runner.envs.wrappers import frame_stack_of
from rl_runner.errors import InputError
from rl_runner.spaces import ActionLayout, ObservationLayout, space_from_data, space_to_data


@dataclass(frozen=True)
class Probe:
    observations: ObservationLayout
    actions: ActionLayout
    frame_stack: int = 1

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any]) -> "Probe":
        return cls(
            ObservationLayout(space_from_data(checkpoint["observation_space"])),
            ActionLayout(space_from_data(checkpoint["action_space"])),
        )


def probe_training_env(config: TrainConfig) -> Probe:
    with _opened(config, "training") as env:
        layouts = ObservationLayout(env.observation_space), ActionLayout(env.action_space)
        return Probe(*layouts, frame_stack_of(env))


def require_evaluation_fits(
    config: TrainConfig, trained: Probe, takes_a_step: bool = False
) -> None:
    """A bad value may fail only in a step: better now than at the first evaluation, hours in."""
    with _opened(config, "evaluation") as env:
        # Observation bounds may follow the scenario, as they do with a pendulum's top speed.
        pairs = {
            "observation": (trained.observations.space, env.observation_space, shapes_of),
            "action": (trained.actions.space, ActionLayout(env.action_space).space, space_to_data),
        }
        for name, (expected, found, essence) in pairs.items():
            if essence(expected) != essence(found):
                raise InputError(
                    f"The evaluation env's {name} space is {found}, but the agent is trained for "
                    f"{expected}. Change env.evaluation or env.training so that they agree."
                )
        if takes_a_step:
            env.reset(seed=0)
            env.action_space.seed(0)
            env.step(env.action_space.sample())


def require_spaces_unchanged(env: Probe, checkpoint: Mapping[str, Any]) -> None:
    spaces = {"observation_space": env.observations.space, "action_space": env.actions.space}
    for name, space in spaces.items():
        if space_to_data(space) != checkpoint[name]:
            raise InputError(
                f"The env's {name} is now {space}, and the run was trained with "
                f"{space_from_data(checkpoint[name])}. Put the env back as it was."
            )


@contextmanager
def _opened(config: TrainConfig, phase: Phase) -> Iterator[Env]:
    with seeded_globals(config.seed, "probe"), make_env(scenario_for(config, phase)) as env:
        yield env


def shapes_of(space: Space) -> list[Any]:
    """All that a network depends on: a space without its bounds."""
    return [
        (leaf.path, leaf.dtype, leaf.space.shape, leaf.is_categorical and space_to_data(leaf.space))
        for leaf in ObservationLayout(space).leaves
    ]
