import pytest

from rl_runner.api.agent import Agent
from tests.spaces.space_envs import Strict
from tests.tiny_envs import is_on_policy, tiny_config


@pytest.fixture
def strict_agent(tmp_path, monkeypatch):
    """Makes an agent that trains for 24 steps on Strict, over the given spaces."""
    monkeypatch.setattr(Strict, "received", [])

    def make(algo, observations, actions, algo_kwargs=(), **overrides):
        monkeypatch.setattr(Strict, "spaces", (observations, actions), raising=False)
        replay = {
            "learning_starts": 12,
            "train_frequency": 4,
            "batch_size": 4,
            "buffer_capacity": 9,
        }
        own = {"num_steps": 6} if is_on_policy(algo) else replay
        fields = {
            "env_id": "tests.spaces.space_envs:Strict",
            "env_kwargs": {"disable_env_checker": True},
            "total_timesteps": 24,
            "num_envs": 2,
            "eval_episodes": 1,
            "threads": 1,
            **overrides,
        }
        settings = {"hidden_sizes": [4], **own, **dict(algo_kwargs)}
        return Agent(tiny_config(algo, tmp_path, None, settings, **fields))

    return make
