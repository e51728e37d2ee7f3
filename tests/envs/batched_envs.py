"""One small env in every form in which envs can come."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from rl_runner import TensorEnv

SPACE, ACTIONS, LIMIT = spaces.Box(-99, 99, (2,)), spaces.Discrete(2), 5


class Ladder(gym.Env):
    """It shows the height and the episode's age. Action 1 climbs, and the top is at 3."""

    observation_space, action_space = SPACE, ACTIONS

    def __init__(self):
        self.top, self.shown = 3, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[:] = self.np_random.integers(2), 0
        return self.shown, {}

    def step(self, action):
        self.shown += (action, 1)
        height, age = self.shown.tolist()
        has_won = height >= self.top
        return self.shown, height / 4, has_won, age >= LIMIT, {"is_success": has_won}


class Copying(gym.ObservationWrapper):
    """Gymnasium's own vector envs do not copy a final observation."""

    def observation(self, observation):
        return observation.copy()


def synced(num_envs, mode="NextStep", wrapped=False, processes=False) -> VectorEnv:
    makers = [lambda: Copying(Ladder())] * num_envs
    env = (AsyncVectorEnv if processes else SyncVectorEnv)(makers, autoreset_mode=mode)
    return gym.vector.VectorWrapper(env) if wrapped else env


class Ladders(VectorEnv):
    """Written for a batch. Each autoreset mode is as Gymnasium defines it."""

    single_observation_space, single_action_space = SPACE, ACTIONS

    def __init__(self, num_envs, mode="NextStep", says=None):
        self.num_envs, self.mode, self.top = num_envs, AutoresetMode(mode), 3
        self.metadata = {"autoreset_mode": AutoresetMode(says or mode)}
        self.observation_space = batch_space(SPACE, num_envs)
        self.shown, self.ended = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.restart((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.shown, {}

    def restart(self, envs):
        self.shown[envs], self.ended[envs] = 0, False
        self.shown[envs, 0] = self.np_random.integers(2, size=envs.sum())

    def step(self, actions):
        self.shown += np.stack([actions, np.ones(self.num_envs)], axis=1)
        rewards, resetting = self.shown[:, 0] / 4, self.ended.copy()
        assert self.mode == AutoresetMode.NEXT_STEP or not resetting.any()
        self.restart(resetting)
        terminated, truncated = self.shown[:, 0] >= self.top, self.shown[:, 1] >= LIMIT
        self.ended, info = terminated | truncated, {"is_success": terminated}
        if self.mode == AutoresetMode.SAME_STEP:
            info = {"final_obs": self.shown.copy(), "final_info": info}
            self.restart(self.ended.copy())
        return self.shown, rewards * ~resetting, terminated, truncated, info


class Odd(Ladders):
    def __init__(self, num_envs, way):
        super().__init__(num_envs, "Disabled" if way == "resets all" else "NextStep")
        self.way = way

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)

    def step(self, actions):
        *values, info = super().step(actions)
        actions -= 7
        infos = {
            "no info": None,
            "shared info": info | {"goal": np.zeros(2)},
            "listed infos": [{"is_success": each} for each in info["is_success"]],
        }
        return (*values, infos.get(self.way, info))[self.way == "four values" :]


class SavedLadders(Ladders):
    def state_dict(self):
        return {"shown": self.shown, "ended": self.ended}

    def load_state_dict(self, state):
        vars(self).update(state)


class DictLadders(SavedLadders):
    """`batch_space` gives each of its spaces an unseeded generator."""

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.single_observation_space = spaces.Dict(shown=spaces.Box(-99, 99, (2,)))
        self.single_action_space = spaces.Dict(up=spaces.Discrete(2), idle=spaces.Box(-1, 1, (1,)))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, **arguments):
        shown, info = super().reset(**arguments)
        return {"shown": shown}, info

    def step(self, actions):
        shown, *others = super().step(actions["up"])
        return {"shown": shown}, *others


class Saving(gym.vector.VectorWrapper):
    def state_dict(self):
        return {"shown": self.env.shown, "ended": self.env.ended}

    def load_state_dict(self, state):
        vars(self.env).update(state)


def saved_by_a_wrapper(num_envs) -> VectorEnv:
    return Saving(Ladders(num_envs))


class TensorLadder(TensorEnv):
    observation_space, action_space, max_episode_steps, noise_size = SPACE, ACTIONS, LIMIT, 1

    def __init__(self, top=3):
        self.top = top

    def start(self, noise):
        return {"height": (noise[:, 0] * 2).long(), "age": torch.zeros(len(noise))}

    def transition(self, state, actions, noise):
        state["height"] += actions  # in place, which must not reach what was observed before
        state["age"] += 1
        return state, state["height"] / 4, state["height"] >= self.top

    def observe(self, state):
        return torch.stack([state["height"], state["age"]], dim=1)


class Faulty(TensorLadder):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def transition(self, state, actions, noise):
        state, rewards, terminated = super().transition(state, actions, noise)
        if self.fault == "branch" and terminated.any():
            rewards = rewards + 0
        return {
            "rewards": (state, rewards[:, None], terminated),
            "dtype": (state | {"height": state["height"].float()}, rewards, terminated),
            "values": (state, rewards),
        }.get(self.fault, (state, rewards, terminated))

    def observe(self, state):
        return super().observe(state)[:, : 1 if self.fault == "observation" else 2]


class Unfinished(TensorEnv):
    observation_space, action_space = SPACE, ACTIONS
