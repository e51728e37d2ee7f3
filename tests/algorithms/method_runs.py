"""Short runs of a class that a test defines."""

from rl_runner import TrainConfig
from rl_runner.algorithms import MinibatchAlgorithm, OnPolicyAlgorithm
from tests.algorithms import method_envs


def config(kind, env="Metered", env_kwargs=(), settings=(), **fields):
    """For a class that is registered as `mine`, under the paper's settings."""
    own = {"learning_starts": 12, "batch_size": 8, "train_frequency": 6}
    if issubclass(kind, OnPolicyAlgorithm):
        own = {"num_steps": 8}
    if issubclass(kind, MinibatchAlgorithm):
        own |= {"minibatch_size": 8, "update_epochs": 1}
    env = "Masked" if dict(settings).get("action_mask") else env
    usual = {"num_envs": 3, "total_timesteps": 48, "eval_interval": 0, "eval_episodes": 1}
    return TrainConfig(
        algo_kwargs={"hidden_sizes": [8], **own, **dict(settings)},
        env_id=env if ":" in env or "-v" in env else f"{method_envs.__name__}:{env}",
        env_kwargs=dict(env_kwargs),
        **{"algo": "mine", "preset": "paper", "eval_random": False, **usual, **fields},
    )
