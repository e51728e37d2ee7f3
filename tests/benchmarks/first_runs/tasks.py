"""The benchmark's envs, in their groups, and what each is held against."""

from dataclasses import dataclass, field
from importlib import import_module

import gymnasium as gym

from tests.benchmarks.first_runs import plants, seen, unseen


@dataclass(frozen=True)
class Task:
    group: str
    env_id: str
    keywords: dict = field(default_factory=dict)
    steps: int = 100_000
    episodes: int = 50
    goal: float | None = None
    """A preset's goal, or on MuJoCo the published return of SAC at 100,000 steps."""
    flash_sac: float | None = None
    """The published return of FlashSAC at 100,000 steps."""

    @property
    def has_a_controller(self):
        return ":" in self.env_id

    def make(self):
        if not self.has_a_controller:
            return gym.make(self.env_id, **self.keywords)
        module, name = self.env_id.split(":")
        return getattr(import_module(module), name)(**self.keywords)


def own(group, env, **keywords):
    return Task(group, f"{env.__module__}:{env.__name__}", keywords)


def mujoco(name, sac=None, flash_sac=None, **keywords):
    return Task("mujoco", f"{name}-v5", keywords, episodes=10, goal=sac, flash_sac=flash_sac)


TASKS = {
    "Battery": own("seen", plants.Battery),
    "BatteryDiscrete": own("seen", plants.Battery, discrete=True),
    "Servo": own("seen", plants.Servo),
    "Inventory": own("seen", plants.Inventory),
    "Room": own("seen", plants.Room),
    **{env.__name__: own("seen", env) for env in seen.ENVS},
    **{env.__name__: own("unseen", env) for env in unseen.ENVS},
    "CartPole": Task("gymnasium", "CartPole-v1", goal=475),
    "Acrobot": Task("gymnasium", "Acrobot-v1", goal=-90),
    "Pendulum": Task("gymnasium", "Pendulum-v1", goal=-180),
    "LunarLander": Task("gymnasium", "LunarLander-v3", steps=500_000, goal=200),
    "InvertedPendulum": Task("gymnasium", "InvertedPendulum-v5", goal=950),
    "HalfCheetah": mujoco("HalfCheetah", 6156, 9815),
    "Hopper": mujoco("Hopper", 1103, 2121),
    "Walker2d": mujoco("Walker2d", 690, 3299),
    # The published returns are from v4, whose Ant does not see its contact forces.
    "Ant": mujoco("Ant", 747, 3196, include_cfrc_ext_in_observation=False),
    "AntWithContacts": mujoco("Ant"),
    "Humanoid": mujoco("Humanoid", 632, 6138),
}
GROUPS = ("seen", "unseen", "gymnasium", "mujoco")


def names_in(*asked):
    """Each is a task's name or a group's."""
    return [name for word in asked for name, task in TASKS.items() if word in (name, task.group)]
