"""What a PettingZoo env's agents see and do, as the one policy that they share has it."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rl_runner.envs.layers import layers_in
from rl_runner.envs.making.scenario import Scenario
from rl_runner.errors import InputError, RunError
from rl_runner.spaces import (
    AGENT_KEY,
    MASK_KEY,
    OWN_KEY,
    STATE_KEY,
    ActionLayout,
    joined_mask,
)


class View:
    """An agent's observation, with its seat, the env's state and its mask if the run asks."""

    def __init__(
        self, own: gym.Space, actions: gym.Space, added: Mapping[str, gym.Space], is_masked: bool
    ) -> None:
        self.is_a_dict, self.added, self.is_masked = (
            isinstance(own, spaces.Dict),
            dict(added),
            is_masked,
        )
        self.actions = ActionLayout(actions)
        parts = own.spaces if isinstance(own, spaces.Dict) else {OWN_KEY: own}
        if clash := [key for key in added if key in parts]:
            raise InputError(f"The observation has a key {clash[0]}, which this run would add.")
        self.space = spaces.Dict([*parts.items(), *added.items()]) if added else own

    def seen(self, observation: Any, info: Any, seat: int, state: Any, is_over: bool) -> Any:
        """Nothing is chosen once it `is_over`, and the env may then have no mask to give."""
        mask = mask_in(observation, info) if self.is_masked else None
        if self.added:
            more = {AGENT_KEY: seat, STATE_KEY: state}
            own = observation if self.is_a_dict else {OWN_KEY: observation}
            observation = {**own, **{key: more[key] for key in self.added}}
        if not self.is_masked:
            return observation
        if mask is not None:
            mask = joined_mask(self.actions.space, mask)
        if is_over and (mask is None or not np.any(mask)):
            return observation, np.ones(sum(self.actions.counts), bool)
        if mask is None:
            raise RunError(
                'algo.action_mask=true, but the env gave no "action_mask" in an agent\'s '
                "observation or info"
            )
        return observation, mask

    def done(self, action: np.ndarray) -> Any:
        """Mixed actions come flat."""
        if not (layout := self.actions).parts:
            return action
        return layout.structured(part[0] for part in layout.split(action[None]))


def mask_in(observation: Any, info: Any) -> Any:
    holders = (each for each in (info, observation) if isinstance(each, Mapping))
    return next((holder[MASK_KEY] for holder in holders if MASK_KEY in holder), None)


class Agents(gym.Wrapper):
    """A PettingZoo env as a plain one, which is then checked, replayed and filmed as any other.

    Its spaces are those of one agent.
    """

    env: Any
    spec = None
    offers_masks = False
    """Known after a reset."""

    def __init__(self, env: Any, scenario: Scenario) -> None:
        super().__init__(gym.Env())  # it takes nothing else
        self.env, self.metadata, name = env, getattr(env, "metadata", {}), scenario.id
        if not (agents := list(getattr(env, "possible_agents", None) or ())):
            raise InputError(f"{name} needs possible_agents, a list of all who may take part.")
        self.names, self.seats = agents, {agent: seat for seat, agent in enumerate(agents)}
        self.own_space, self.action_space = (
            _shared_space(env, role, name) for role in ("observation", "action")
        )
        self.has_state = scenario.has_state
        state = {STATE_KEY: self._state_space(name)} if scenario.has_state else {}
        self.view = self.view_with(scenario.has_agent_ids, state, scenario.is_masked)
        self.observation_space = self.view.space

    def view_with(self, has_ids: bool, state: Mapping[str, gym.Space], is_masked: bool) -> View:
        ids = {AGENT_KEY: spaces.Discrete(len(self.names))} if has_ids else {}
        return View(self.own_space, self.action_space, {**ids, **state}, is_masked)

    def state(self) -> Any:
        """A copy, since the env may go on writing to its own."""
        return np.array(self.env.state()) if self.has_state else None

    def seat_of(self, agent: Any) -> int:
        if agent not in self.seats:
            raise RunError(f"the env has the agent {agent!r}, which its possible_agents lack")
        return self.seats[agent]

    def _state_space(self, name: str) -> gym.Space:
        self.env.reset(seed=0)
        try:  # the base class fails in its own way if there is no metadata
            state = np.asarray(self.env.state(), np.float32)
        except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"algo.central_critic needs the env's state() as an array, and that of {name} "
                f"raised {error!r}."
            ) from None
        return spaces.Box(-np.inf, np.inf, state.shape)


def agents_in(env: Any) -> Agents:
    return next(layer for layer in layers_in(env) if isinstance(layer, Agents))


def _shared_space(env: Any, role: str, name: str) -> gym.Space:
    method = getattr(env, f"{role}_space")
    if not callable(method):
        raise InputError(f"{name} needs a method {role}_space(agent), and has {method!r}.")
    first, *others = agents = env.possible_agents
    found = dict(zip(agents, map(method, agents), strict=True))
    if not isinstance(space := found[first], gym.Space):
        raise InputError(f"{name} needs an {role}_space from gymnasium.spaces, and has {space!r}.")
    for other in others:
        if found[other] != space:
            raise InputError(
                f"All agents share one policy, so they need one {role} space. In {name}, {first} "
                f"has {space} and {other} has {found[other]}. Pad them to one space in a wrapper, "
                "and set agent_ids=true so that the policy can tell them apart."
            )
    return space
