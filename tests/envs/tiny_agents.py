"""Tiny PettingZoo envs, whose every step can be worked out by hand."""

from functools import cache

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv

from rl_runner import Controller


class Relay(ParallelEnv):
    """a is terminated after 1 step, and b cut after 3. c joins after 1 and is cut after 3.

    An agent sees [the step, 10 times its number], and is paid the step plus its action over 10.
    What is given for an absent one is `junk`.
    """

    possible_agents = ("a", "b", "c")

    def __init__(self, junk=None, slip=None, render_mode=None):
        self.junk, self.slip, self.render_mode, self.bonus = junk, slip, render_mode, 0.0

    def observation_space(self, agent):
        return Box(-99, 99, (3 if self.slip == "spaces" and agent == "c" else 2,))

    def action_space(self, agent):
        return Discrete(2)

    def state(self):
        return np.float32([self.steps, len(self.agents)])

    def render(self):
        return np.full((16, 16, 3), 50 * self.steps, np.uint8)

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, ["a", "b"]
        return self.seen_by(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == [agent for agent in self.agents if not self.steps or agent != "a"]
        if self.slip == "insists":
            actions = {agent: actions[agent] for agent in self.agents}
        self.steps += 1
        rewards = {agent: self.steps + own / 10 + self.bonus for agent, own in actions.items()}
        ended = {agent: agent == "a" and self.slip != "vanishes" for agent in actions}
        cut = dict.fromkeys(actions, self.steps == 3)
        if self.slip == "rivals":
            rewards = dict(zip(actions, (1, -1), strict=True))
        self.agents = [*"a" * (self.slip in ("lingers", "insists")), "b", "c"] * (self.steps < 3)
        ended |= {"a": True} if "a" in self.agents else {}
        infos = {agent: {"cost": 1.0, "is_success": agent == "b"} for agent in actions}
        return self.seen_by({*actions, *self.agents}), rewards, ended, cut, infos

    def seen_by(self, agents):
        seen = {each: np.float32([self.steps, 10 * "abc".index(each)]) for each in agents}
        if self.junk is None:
            return seen
        return dict.fromkeys(self.possible_agents, np.float32([self.junk] * 2)) | seen


class Apart(ParallelEnv):
    """Each is paid 1 if the two choose differently. They see the same, and a mask forbids 2."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.draws = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        return self.each(np.float32([self.draws.random()])), self.infos()

    def step(self, actions):
        assert 2 not in actions.values()
        self.steps += 1
        paid, is_over = float(actions["left"] != actions["right"]), self.draws.random() < 0.3
        seen = np.float32([self.draws.random()])
        results = *map(self.each, (seen, paid, is_over, self.steps == 4)), self.infos()
        self.agents = [] if is_over or self.steps == 4 else self.agents
        return results

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def infos(self):
        return self.each({"action_mask": np.int8([1, 1, 0])})


class Alone(ParallelEnv):
    """A plain env as a team of one."""

    possible_agents = ("only",)

    def __init__(self, plain):
        self.plain = plain

    def observation_space(self, agent):
        return self.plain.observation_space

    def action_space(self, agent):
        return self.plain.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["only"]
        return tuple({"only": each} for each in self.plain.reset(seed=seed))

    def step(self, actions):
        _, _, terminated, truncated, _ = results = self.plain.step(actions["only"])
        self.agents = [] if terminated or truncated else self.agents
        return tuple({"only": each} for each in results)


class Nim(AECEnv):
    """Take one stone or two, as action 0 or 1. Whoever takes the last is paid 1, and the other -1.

    Leaving a multiple of three wins. Each move also pays `toll` to the other player.
    """

    possible_agents = ("first", "second")

    def __init__(self, stones=4, toll=0.0, players=2, slip=None, render_mode=None):
        self.slip, self.moves = slip, 0  # a name that our adapter has too
        self.first_stones, self.toll, self.render_mode = stones, toll, render_mode
        self.possible_agents = ["first", "second", "third"][:players]

    def observation_space(self, agent):
        return Dict(observation=Discrete(self.first_stones + 1), action_mask=Box(0, 1, (2,), "i1"))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        stones = max(self.stones, 0)
        return {"observation": stones, "action_mask": np.int8(np.array(stones) >= [1, 2])}

    def render(self):
        return np.full((16, 16, 3), 40 * self.stones, np.uint8)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.stones = self.first_stones
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.stones -= int(action) + 1
        assert self.stones >= 0 or self.slip == "lenient"
        other, is_over = "second" if mover == "first" else "first", self.stones <= 0
        self._cumulative_rewards[mover] *= self.slip == "hoards"
        self.rewards = {mover: float(is_over), other: self.toll + self.moves - is_over}
        self.terminations, self.agent_selection = dict.fromkeys(self.agents, is_over), other
        if self.slip != "forgets":
            self._accumulate_rewards()


class SavedNim(Nim):
    """It shows one array again and again."""

    def observation_space(self, agent):
        return Dict(observation=Box(0, 9, (1,)), action_mask=Box(0, 1, (2,), "i1"))

    def observe(self, agent):
        self.shown = vars(self).get("shown", np.zeros(1, np.float32))
        self.shown[:] = self.stones
        return super().observe(agent) | {"observation": self.shown}

    def state_dict(self):
        return {k: v for k, v in vars(self).items() if k not in ("shown", "_np_random")}

    def load_state_dict(self, state):
        vars(self).update(state)


class TakesTwo(Controller):
    def act(self, observation):
        return 1


class TakesOne(Controller):
    def act(self, observation):
        return 0


class PlaysNimWell(Controller):
    def act(self, observation, action_mask):
        return int(observation["observation"] % 3 == 2)


_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@cache
def _value(own, others):
    """Of tic-tac-toe for the one who is to move."""
    if any(others.issuperset(line) for line in _LINES):
        return -1
    return max((-_value(others, own | {cell}) for cell in {*range(9)} - own - others), default=0)


class PerfectTicTacToe(Controller):
    """It draws among all the best moves."""

    def act(self, observation):
        board = observation["observation"].reshape(9, 2)
        own, others = (frozenset(np.flatnonzero(side).tolist()) for side in board.T)
        values = {cell: -_value(others, own | {cell}) for cell in {*range(9)} - own - others}
        return np.random.choice([cell for cell in values if values[cell] == max(values.values())])
