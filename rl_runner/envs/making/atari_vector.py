"""ALE's own vector env, made so that the scores are the points of whole games.

Left to itself it clips the rewards, and ends an episode at a lost life, where no one can see the
game's points any more. So it is made to do neither, and a wrapper does both for learning.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from rl_runner.envs.layers import layers_in
from rl_runner.envs.making.scenario import Scenario

_DEFAULTS = {"reward_clipping": True, "episodic_life": False, "life_loss_info": False}
HIDDEN_POINTS = (
    "{} gives ALE's vector env, which hides the game's points unless it is made by "
    "gymnasium.make_vec(..., reward_clipping=False), without episodic_life and life_loss_info. "
    "Make it so, or write env.id=ALE/NAME-v5 vectorized=true, under which those three change only "
    "what is learned from."
)


class AtariGames(VectorWrapper):
    def __init__(self, env: Any, clips: bool, counts_lives: bool) -> None:
        super().__init__(env)
        self.clips, self.counts_lives = clips, counts_lives
        self.points = np.zeros(env.num_envs)
        self.lost_lives = np.zeros(env.num_envs, bool)
        """Of the last step. They end episodes for learning, and their games go on."""

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.lives = infos["lives"].copy()
        return observations, infos

    def step(self, actions: Any) -> Any:
        observations, self.points, terminated, truncated, infos = self.env.step(actions)
        before, self.lives = self.lives, infos["lives"].copy()
        # Some games show 0 lives for a while before they end: that end is the episode's.
        is_lost = (self.lives > 0) & (self.lives < before) & ~(terminated | truncated)
        self.lost_lives = is_lost & self.counts_lives
        rewards = np.sign(self.points) if self.clips else self.points
        return observations, rewards, terminated, truncated, infos


def with_whole_scores(
    make: Callable[..., Any], creator: Any, source: Any, kwargs: dict[str, Any], scenario: Scenario
) -> Any:
    """The vector env that `make(**kwargs)` gives. `creator` is the class behind `source`."""
    if not _is_ales(creator):
        env = make(**kwargs)
        if not (_is_ales(type(env)) and env.spec is not None and hides_points(env)):
            return env
        # The user's own code has made it with make_vec, which records how.
        kwargs = {"num_envs": env.num_envs} | env.spec.kwargs
        del kwargs["vectorization_mode"]
        make = type(env)
    neither = dict.fromkeys(_DEFAULTS, False)
    if scenario.phase == "evaluation":  # which is changed only by what is said of it alone
        unsaid = {name: False for name in _DEFAULTS if name not in scenario.own_keys}
        return AtariGames(make(**kwargs | unsaid), False, False)
    asked = _DEFAULTS | getattr(source, "kwargs", {}) | kwargs
    counts_lives = asked["episodic_life"] or asked["life_loss_info"]
    return AtariGames(make(**kwargs | neither), asked["reward_clipping"], bool(counts_lives))


def _is_ales(creator: Any) -> bool:
    return getattr(creator, "__module__", None) == "ale_py.vector_env"


def hides_points(env: Any) -> bool:
    """As one does that the user's own code has made and wrapped, or made without `make_vec`."""
    *wrappers, base = layers_in(env)
    if not _is_ales(type(base)) or any(isinstance(each, AtariGames) for each in wrappers):
        return False
    made_with = _DEFAULTS | getattr(base.spec, "kwargs", {})
    return any(made_with[key] for key in _DEFAULTS)
