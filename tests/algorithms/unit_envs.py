"""The same few tasks in any units."""

from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete

from rl_runner import TensorEnv

READINGS, PUSHES, LENGTH = 9, 2, 8
LOW, HIGH = np.float32([-1, 0]), np.float32([1, 3])


class Units:
    """A drawn power of two for each reading, for each push and for the reward, to the `power`.

    A `seed` of None gives 2^30 for all. Offsets are in these units.
    """

    def __init__(self, seed, power, has_offsets=False):
        random, count = np.random.default_rng(seed or 0), READINGS + PUSHES + 1
        exponents = np.full(count, 30) if seed is None else random.integers(-30, 31, count)
        factors = np.float32(2.0 ** (power * exponents))
        self.readings, self.pushes = factors[:READINGS], factors[READINGS:-1]
        self.reward = float(factors[-1])
        offsets = np.float32(random.uniform(-9, 9, count) * power * has_offsets)
        self.reading_offsets, self.push_offsets = offsets[:READINGS], offsets[READINGS:-1]

    def shown(self, readings):
        return (np.float32(readings) + self.reading_offsets) * self.readings

    def meant(self, action):
        """An action of the env's in plain units. A choice has none."""
        is_a_choice = np.asarray(action).dtype.kind == "i"
        return action if is_a_choice else action / self.pushes - self.push_offsets

    def action_space(self, kind):
        bounds = ((bound + self.push_offsets) * self.pushes for bound in (LOW, HIGH))
        return Discrete(3) if kind == "discrete" else Box(*bounds)

    def bounds(self):
        """Of the readings."""
        return self.shown(np.full(READINGS, -9)), self.shown(np.full(READINGS, 999))


class Cart(gym.Env):
    """It is to stay near a mark. Its readings are of every awkward sort."""

    def __init__(self, units, kind):
        self.units = Units(*units)
        self.observation_space = Box(*self.units.bounds())
        self.action_space = self.units.action_space(kind)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = self.clock if seed is None else 0
        self.place, self.mark = self.np_random.uniform(-1, 1, 2)
        self.speed, self.age = 0.0, 0
        return self.show(), {}

    def step(self, action):
        self.move(action)
        has_fallen = bool(abs(self.place) > 1.3)
        reward = -abs(self.place - self.mark) - 20 * has_fallen
        info = {"cost": abs(self.speed) * self.units.reward}
        return self.show(), reward * self.units.reward, has_fallen, self.age == LENGTH, info

    def move(self, action):
        meant = self.units.meant(action)
        push, brake = (meant - 1, 1) if np.ndim(meant) == 0 else meant
        self.speed = (self.speed + 0.3 * float(push)) / (1 + float(brake))
        self.place, self.age, self.clock = self.place + self.speed, self.age + 1, self.clock + 1

    def show(self):
        constant, seldom, sides = 3, self.clock % 23 == 22, (self.place < 0, self.place >= 0)
        readings = self.place, self.speed, self.mark, constant, seldom, *sides, self.age, self.clock
        return self.observation(self.units.shown(readings))

    def observation(self, shown):
        return shown


class CartInParts(Cart):
    def __init__(self, units, kind):
        super().__init__(units, kind)
        low, high = self.units.bounds()
        motion = Box(np.float64(low[:2]), np.float64(high[:2]), dtype=np.float64)
        self.observation_space = Dict(motion=motion, rest=Box(low[2:], high[2:]), gear=Discrete(2))

    def observation(self, shown):
        gear = int(shown[1] > 0)
        return {"motion": np.float64(shown[:2]), "rest": shown[2:], "gear": gear}


class CartOnAGrid(Cart):
    def __init__(self, units, kind):
        super().__init__(units, kind)
        self.observation_space = Box(*map(self.observation, self.units.bounds()))

    def observation(self, shown):
        return shown.reshape(3, 3)


class CartWithGoals(Cart):
    """It pays 1 near the goal, which lies `beyond` the mark, and `missed` elsewhere."""

    def __init__(self, units, kind, beyond=0, missed=0):
        super().__init__(units, kind)
        self.beyond, self.missed = beyond, missed
        self.units.readings[2] = self.units.readings[0]  # the mark is a place
        low, high = self.units.bounds()
        places = {key: Box(low[:1], high[:1]) for key in ("achieved_goal", "desired_goal")}
        self.observation_space = Dict(places | {"observation": Box(low, high)})

    def step(self, action):
        self.move(action)
        seen = self.show()
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, self.age == LENGTH, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        is_near = abs(achieved_goal - desired_goal)[..., 0] < 0.2 * self.units.readings[0]
        return np.where(is_near, 1, self.missed) * self.units.reward

    def observation(self, shown):
        goal = shown[2:3] + self.beyond * self.units.readings[:1]
        return {"observation": shown, "achieved_goal": shown[:1].copy(), "desired_goal": goal}


class Carts(gym.vector.SyncVectorEnv):
    def __init__(self, num_envs, units, kind):
        super().__init__([partial(Cart, units, kind)] * num_envs)


class TensorCart(TensorEnv):
    max_episode_steps, noise_size = LENGTH, READINGS

    def __init__(self, units, kind):
        units = Units(*units)
        self.observation_space, self.action_space = Box(*units.bounds()), units.action_space(kind)
        self.readings, self.pushes = torch.tensor(units.readings), torch.tensor(units.pushes)
        self.reward = torch.tensor(units.reward)

    def start(self, noise):
        return noise - 0.5

    def transition(self, state, actions, noise):
        push = actions[:, None] - 1 if actions.ndim == 1 else (actions / self.pushes)[:, :1]
        state = state + 0.3 * push * noise
        return state, -state[:, 0].abs() * self.reward, state[:, 1].abs() > 1

    def observe(self, state):
        return state * self.readings
