"""Envs in real units, on which the defaults may be tuned.

Each `tuning` is from a search for the controller's best mean return, rounded.
"""

import math

import numpy as np
from gymnasium.spaces import Dict, Discrete

from tests.benchmarks.first_runs.plant import Plant, box, clip


class Reactor(Plant):
    """An exothermic stirred tank, which yields most when hot and trips at 380 K.

    Sees mol/m3, K, the feed's K and a constant Pa; sets the feed in m3/s and the jacket in K;
    pays EUR.
    """

    observation_space = box((0, 1000), (270, 550), (280, 320), (0, 1e6))
    action_space = box((0, 0.03), (280, 370))
    length, tuning = 100, (0.02, 373, 13, 0.06)

    def start(self):
        self.reactant, self.kelvin = self.between(200, 500), self.between(335, 350)
        self.feed_kelvin = self.between(295, 305)

    def observe(self):
        return np.float32([self.reactant, self.kelvin, self.feed_kelvin, 250_000])

    def advance(self, action):
        renewed, jacket = float(action[0]) * 10, float(action[1])  # 10 s, in a tank of 1 m3
        rate = 0.1 * math.exp(6000 * (1 / 350 - 1 / self.kelvin))
        reacted = self.reactant * (1 - math.exp(-rate))
        self.reactant += renewed * (1000 - self.reactant) - reacted
        cooling = renewed * (self.kelvin - self.feed_kelvin) + 0.2 * (self.kelvin - jacket)
        self.kelvin += 0.18 * reacted - cooling + self.noise(0.5)
        self.feed_kelvin += 0.05 * (300 - self.feed_kelvin) + self.noise(0.7)
        trips = self.kelvin > 380
        return 0.5 * reacted - 120 * renewed - 200 * trips, trips

    def rule(self, observation):
        feed, aim, gain, foresight = self.tuning
        reactant, kelvin = observation[:2].tolist()
        jacket = 330 + gain * (aim - kelvin) - foresight * (reactant - 450)
        return np.float32([feed, clip(jacket, 280, 370)])


class Reservoir(Plant):
    """A hydroelectric dam, which must sell at good prices and leave room for storms.

    Sees m3, the inflow in m3/s, tomorrow's mm of rain (mostly 0) and EUR/MWh; runs 0 to 4
    turbines for a day; pays EUR. Overtopping ends it.
    """

    observation_space = box((8e8, 1.2e9), (0, 3000), (0, 100), (0, 300))
    action_space = Discrete(5)
    length, tuning = 120, (9.03e8, 7.5, 0.15, 7.4e5)

    def start(self):
        self.volume, self.inflow = self.between(8.5e8, 9.2e8), 130.0
        self.rain, self.price = 0.0, 80.0

    def observe(self):
        return np.float32([self.volume, self.inflow, self.rain, self.price])

    def advance(self, action):
        released = min(int(action) * 100 * 86_400, self.volume - 8e8)
        head = 60 + (self.volume - 8e8) * 1e-7
        earned = released * head * 2.45e-6 * self.price
        self.volume += self.inflow * 86_400 - released
        self.inflow += 0.4 * (130 - self.inflow) + 8 * self.rain
        self.rain = self.between(20, 60) if self.happens(0.06) else 0.0
        self.price = clip(80 + 0.3 * (self.price - 80) + self.noise(30), 0, 300)
        overtops = self.volume > 1e9
        return earned - 3e6 * overtops, overtops

    def rule(self, observation):
        aim, by_volume, by_price, by_rain = self.tuning
        volume, inflow, rain, price = observation.tolist()
        surplus = volume + by_rain * (rain + (inflow - 130) / 8) - aim
        return clip(round(2 + by_volume * surplus / 1e8 + by_price * (price - 80)), 0, 4)


class Autofocus(Plant):
    """A lens that follows an uneven wafer. Losing the focus by 3 micrometres ends it.

    Sees the defocus and its last change in m, and operating hours, which rise from episode to
    episode and mean nothing; moves the lens in m; pays the image's sharpness.
    """

    observation_space = box((-4e-6, 4e-6), (-1e-6, 1e-6), (0, 1e6))
    action_space = box((-2e-7, 2e-7))
    length, tuning = 80, (3, 0.7)

    def start(self):
        self.defocus, self.slope = self.between(-5e-7, 5e-7), self.noise(3e-8)
        self.speed = self.change = 0.0

    def observe(self):
        return np.float32([self.defocus, self.change, 12_000 + self.age / 60])

    def advance(self, action):
        self.speed += 0.5 * (float(action[0]) - self.speed)
        self.slope = 0.9 * self.slope + self.noise(1.5e-8)
        self.change = self.speed + self.slope
        self.defocus += self.change
        return 1 / (1 + (self.defocus / 1e-7) ** 2), abs(self.defocus) > 3e-6

    def rule(self, observation):
        gain, damping = self.tuning
        defocus, change, _ = observation.tolist()
        return np.float32([clip(-gain * defocus - damping * change, -2e-7, 2e-7)])


class Junction(Plant):
    """Traffic lights for two roads, where a change of the lights wastes most of a step.

    Sees a Dict of the queues in m, the flows in vehicles an hour, and which road has green;
    gives green to one for 6 s; pays seconds of waiting.
    """

    observation_space = Dict(
        queues=box((0, 210), (0, 210)), flows=box((0, 1000), (0, 1000)), green=Discrete(2)
    )
    action_space = Discrete(2)
    length, tuning = 150, (5, 2)

    def start(self):
        self.flows = [self.between(250, 550), self.between(150, 400)]
        self.waiting, self.green = [self.between(0, 4), self.between(0, 4)], 0

    def observe(self):
        queues = np.float32([7 * vehicles for vehicles in self.waiting])
        return {"queues": queues, "flows": np.float32(self.flows), "green": self.green}

    def advance(self, action):
        passing, self.green = 3.5 if action == self.green else 1.0, int(action)
        for road, flow in enumerate(self.flows):
            vehicles = self.waiting[road] + self.np_random.poisson(flow / 600)
            self.waiting[road] = clip(vehicles - passing * (road == self.green), 0, 30)
        return -6 * sum(self.waiting), False

    def rule(self, observation):
        cleared, lead = self.tuning
        green, queues = observation["green"], observation["queues"].tolist()
        changes = queues[green] < cleared and queues[1 - green] > queues[green] + lead
        return 1 - green if changes else green


class Anaesthesia(Plant):
    """An infusion that holds the depth of anaesthesia at 50, in patients who differ.

    Sees the depth index, and mol/L in the plasma and the brain; infuses kg/s; pays the index's
    error.
    """

    observation_space = box((0, 130), (0, 5e-4), (0, 5e-4))
    action_space = box((0, 8e-7))
    length, tuning = 120, (4.7e-8, 0.011, 0.077)

    def start(self):
        self.plasma = self.brain = self.stimulus = 0.0
        self.half_effect, self.depth = self.between(1e-5, 2.4e-5), 98.0

    def observe(self):
        return np.float32([self.depth, self.plasma, self.brain])

    def advance(self, action):
        self.plasma += float(action[0]) * 30 / (0.178 * 16) - 0.12 * self.plasma  # 30 s, 16 L
        self.brain += 0.3 * (self.plasma - self.brain)
        self.stimulus = clip(0.97 * self.stimulus + self.noise(1.2), -15, 15)
        self.depth = 98 / (1 + (self.brain / self.half_effect) ** 2) * (1 + self.stimulus / 50)
        return -abs(self.depth - 50), False

    def rule(self, observation):
        gain, upkeep, damping = self.tuning
        depth, plasma, brain = observation.tolist()
        rate = gain * (depth - 50) + upkeep * brain - damping * (plasma - brain)
        return np.float32([clip(rate, 0, 8e-7)])


class Docking(Plant):
    """A spacecraft's last metres. Only a contact below 0.1 m/s pays, and any contact ends it.

    Sees the gap in m, the closing speed in m/s and its mass in kg; brakes, coasts or thrusts
    for 5 s.
    """

    observation_space = box((-10, 50), (-3, 3), (11_000, 13_000))
    action_space = Discrete(3)
    length, tuning = 50, (0.05, 0.025)

    def start(self):
        self.gap, self.speed = self.between(4, 16), self.between(0, 0.15)
        self.mass = self.between(11_500, 12_500)

    def observe(self):
        return np.float32([self.gap, self.speed, self.mass])

    def advance(self, action):
        newtons = 100 * (int(action) - 1)
        self.speed += 5 * (newtons / self.mass - 6e-4) + self.noise(0.003)  # the orbit pulls back
        self.mass -= abs(newtons) * 5 / 2900
        self.gap -= 5 * self.speed
        return self.gap <= 0 and self.speed < 0.1, not 0 < self.gap < 40

    def rule(self, observation):
        at_contact, slope = self.tuning
        gap, speed, _ = observation.tolist()
        lack = at_contact + slope * gap - speed
        return 1 + (lack > 0.02) - (lack < -0.02)


ENVS = (Reactor, Reservoir, Autofocus, Junction, Anaesthesia, Docking)
