"""A vector env that spends a step on each reset. Earlier commits import this file too."""

import gymnasium as gym

from tests.resume.envs import Walk

LENGTH = 36


class LongWalk(Walk):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = LENGTH
        return self.observe(), {}


class Skipping(gym.vector.SyncVectorEnv):
    """Only Gymnasium's own class, and no subclass, is trusted to reset one env at once."""

    def __init__(self, num_envs, **arguments):
        super().__init__([lambda: LongWalk(**arguments)] * num_envs)
