"""An env that a test can hold up, or break, without changing anything that a run learns."""

import ctypes
import os
import resource
import sys
import time
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np
import torch


class Gated(gym.Env):
    """Pays for guessing the sign of what it shows.

    While the current folder has a file `hold-GATE`, it crawls from its 20th step on, and says so
    with a file `held-GATE-PID`. `fault` is what goes wrong at its 5th step.
    """

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)
    max_episode_steps = 4  # or planning would play it to find out, and meet its gate or its fault

    def __init__(self, gate="none", fault="none"):
        self.gate, self.fault, self.steps = gate, fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.draw(), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        if self.steps == 5:
            self.go_wrong()
        if self.steps >= 20 and Path(f"hold-{self.gate}").exists():
            Path(f"held-{self.gate}-{os.getpid()}").touch()
            time.sleep(1.5)
        reward = float(self.shown[0]) * (2 * int(action) - 1)
        return self.draw(), reward, self.age == 4, False, {"threads": torch.get_num_threads()}

    def state_dict(self):  # so that a resume plays nothing again, and is not held up in that
        return {"steps": self.steps, "age": self.age, "shown": self.shown}

    def load_state_dict(self, state):
        vars(self).update(state)

    def draw(self):
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown

    def go_wrong(self):
        if self.fault == "print":
            print("chatter of the env, whose loky is", joblib.parallel.BACKENDS["loky"].__name__)
        elif self.fault == "raise" or (self.fault == "if_down" and Path("down").exists()):
            raise RuntimeError("the floor gave way")
        elif self.fault == "sys_exit":
            sys.exit(0)
        elif self.fault == "os_exit":
            os._exit(0)
        elif self.fault == "hang":
            Path("hanging").touch()
            time.sleep(1000)
        elif self.fault == "hang_in_c":  # which keeps the interpreter's lock, and minds no signal
            library, lock = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
            library.pthread_mutex_lock(lock)
            Path("hanging").touch()
            library.pthread_mutex_lock(lock)
        elif self.fault == "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)


class Dial(Gated):
    """Whatever the agent does, an episode pays less the further `angle` is from 0.3."""

    def __init__(self, angle=0.0, **others):
        super().__init__(**others)
        self.angle = angle

    def step(self, action):
        observation, _, ended, cut, info = super().step(action)
        return observation, -abs(self.angle - 0.3) / 4, ended, cut, info
