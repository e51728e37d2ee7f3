"""Envs in real units, on which no default may be tuned: they show how well the defaults carry over.

Each `tuning` is from a search for the controller's best mean return, rounded.
"""

import numpy as np
from gymnasium.spaces import Dict, Discrete

from tests.benchmarks.first_runs.plant import Plant, box, clip


class Cropland(Plant):
    """A season's irrigation, where the harvest and the water bill both come at the end.

    Sees the soil's water in m3/m3, the coming mm of rain (mostly 0), the crop in kg, the water
    used in m3 and the day of the year; gives 0 to 45 mm every four days; pays EUR.
    """

    observation_space = box((0.1, 0.4), (0, 60), (0, 1e6), (0, 1e6), (120, 240))
    action_space = Discrete(4)
    length, tuning = 30, (0.27, 1.0)

    def start(self):
        self.moisture, self.rain = self.between(0.16, 0.3), 0.0
        self.crop = self.used = 0.0

    def observe(self):
        return np.float32([self.moisture, self.rain, self.crop, self.used, 120 + 4 * self.steps])

    def advance(self, action):
        millimetres = 15 * int(action)
        self.used += 500 * millimetres  # on 50 ha
        self.moisture = min(self.moisture + (millimetres + self.rain) / 300, 0.4)
        vigour = clip((self.moisture - 0.14) / 0.12, 0, 1)
        drowning = clip((self.moisture - 0.3) / 0.1, 0, 1)
        self.crop += 20_000 * vigour * (1 - drowning)
        drained = 0.5 * max(self.moisture - 0.3, 0)
        self.moisture -= vigour * self.between(8, 32) / 300 + drained
        self.rain = self.between(20, 60) if self.happens(0.12) else 0.0
        is_harvest = self.steps == self.length
        return is_harvest * (0.2 * self.crop - 0.15 * self.used), is_harvest

    def rule(self, observation):
        aim, trust = self.tuning
        moisture, rain = observation[:2].tolist()
        return clip(round(((aim - moisture) * 300 - trust * rain) / 15), 0, 3)


class Uplink(Plant):
    """A sender on a radio link, whose capacity follows its modulation and others' traffic.

    Sees a Dict of the queue in bytes, others' bit/s, the modulation, and the uptime in s, which
    rises from episode to episode and means nothing; sends bit/s for 10 ms; pays the bits
    delivered, less those that wait or are lost.
    """

    observation_space = Dict(
        meters=box((0, 2e6), (0, 2e8)), modulation=Discrete(3), uptime=box((0, 1e8))
    )
    action_space = box((0, 1e9))
    capacities = (3e8, 6e8, 9e8)
    length, tuning = 100, (2.3e4, 1.0)

    def start(self):
        self.queue, self.others = self.between(0, 5e5), self.between(5e7, 1.5e8)
        self.modulation = int(self.np_random.integers(3))

    def observe(self):
        return {
            "meters": np.float32([self.queue, self.others]),
            "modulation": self.modulation,
            "uptime": np.float32([86_400 + 0.01 * self.age]),
        }

    def advance(self, action):
        self.others = clip(1e8 + 0.8 * (self.others - 1e8) + self.noise(2.5e7), 0, 2e8)
        offered = 8 * self.queue + 0.01 * float(action[0])
        delivered = min(offered, 0.01 * (self.capacities[self.modulation] - self.others))
        waiting = min(offered - delivered, 8 * 2e6)
        lost, self.queue = offered - delivered - waiting, waiting / 8
        if self.happens(0.1):
            self.modulation = int(self.np_random.integers(3))
        return delivered - 0.3 * waiting - lost, False

    def rule(self, observation):
        aim, gain = self.tuning
        queue, others = observation["meters"].tolist()
        free = self.capacities[observation["modulation"]] - (2e7 + 0.8 * others)
        return np.float32([clip(free + gain * 800 * (aim - queue), 0, 1e9)])


class Dealer(Plant):
    """A currency desk, which earns on clients' trades and is closed if it passes its limit.

    Sees its position and its constant limit in EUR, the clients' net flow in EUR and the cost of
    hedging in USD/EUR; sets its half spread in USD/EUR and hedges in EUR; pays USD.
    """

    observation_space = box((-4e7, 4e7), (0, 1e8), (-1e7, 1e7), (0, 3e-4))
    action_space = box((0, 4e-4), (-5e6, 5e6))
    length, tuning = 60, (1.1e-4, 1.0, 0.38, 0.4)

    def start(self):
        self.position, self.flow = self.between(-5e6, 5e6), self.noise(2e6)
        self.cost = self.between(3e-5, 1.2e-4)

    def observe(self):
        return np.float32([self.position, 2e7, self.flow, self.cost])

    def advance(self, action):
        spread, hedge = float(action[0]), float(action[1])
        won = clip(1 - spread / (2e-4 + 2 * self.cost), 0, 1)
        earned = spread * won * 1e7 - self.cost * abs(hedge)
        self.position += won * (self.flow + self.noise(1e6)) + hedge
        self.flow = clip(0.9 * self.flow + self.noise(9e5), -1e7, 1e7)
        self.cost = clip(self.cost + self.noise(1e-5), 2e-5, 1.5e-4)
        is_closed = abs(self.position) > 2e7
        return earned - 8e-12 * self.position**2 - 5000 * is_closed, is_closed

    def rule(self, observation):
        margin, by_cost, by_position, by_flow = self.tuning
        position, _, flow, cost = observation.tolist()
        hedge = clip(-by_position * position - by_flow * flow, -5e6, 5e6)
        return np.float32([clip(margin + by_cost * cost, 0, 4e-4), hedge])


ENVS = (Cropland, Uplink, Dealer)
