"""A store and its picker, fed by hand as a trainer feeds them."""

import numpy as np

from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import mapped, to_tensors
from rl_runner.data.replay import NSteps, SingleSteps, replay_store
from rl_runner.data.samplers import UniformSampler


def block(before, rewards, after, terminated, truncated, **others):
    return {
        "observations": before,
        "actions": np.zeros(len(before), np.int64),
        "rewards": np.float32(rewards),
        "next_observations": after,
        "terminated": np.array(terminated, bool),
        "truncated": np.array(truncated, bool),
        **others,
    }


def as_tensors(batch):
    return mapped(to_tensors, batch)


class Fed:
    def __init__(self, picker):
        self.picker, self.store = picker, picker.store
        self.capacity, self.num_envs = self.store.capacity, self.store.num_envs

    def add(self, steps):
        self.picker.notice(steps, self.store.add(steps))

    def truncate(self, envs, **ending):
        self.store.truncate(envs, ending)
        self.picker.truncate(envs)

    def take(self, slots):
        return as_tensors(self.picker.take(slots))

    def sample(self, count):
        self.picker.sampler.count = count
        return as_tensors(self.picker.pick())

    def state_dict(self):
        return {"store": self.store.state_dict(), "picker": self.picker.state_dict()}

    def load_state_dict(self, state):
        self.store.load_state_dict(state["store"])
        self.picker.load_state_dict(state["picker"])


def replay_parts(layout, capacity, num_envs, stack=1, seed=0):
    store = replay_store(capacity, num_envs, layout, stack)
    return store, UniformSampler(store, Stream(seed, "replay"), 1)


def fed_replay(layout, capacity, num_envs, gamma=0.5, stack=1, n_step=1, seed=0):
    parts = replay_parts(layout, capacity, num_envs, stack, seed)
    return Fed(NSteps(*parts, gamma, n_step) if n_step > 1 else SingleSteps(*parts, gamma))
