"""What is timed: one set of settings for each row, and the same in Stable-Baselines3's names."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Workload:
    algo: str
    env_id: str
    settings: dict
    num_envs: int = 1
    env_kwargs: dict = field(default_factory=dict)
    total_timesteps: int = 10_000_000
    vectorized: bool = False
    tensor_env: str = ""
    """What we train on in the env's place."""
    peers: tuple = ()

    @property
    def is_atari(self):
        return "atari" in self.env_kwargs.get("wrappers", {})


def continuous(algo, width, batch_size, env_id="Pendulum-v1", **others):
    own = {"exploration_noise": 0.1} if algo == "td3" else {"alpha": "auto"}
    settings = {"hidden_sizes": [width, width], "batch_size": batch_size, "learning_rate": 1e-3}
    return Workload(algo, env_id, {**settings, "learning_starts": 300, **own, **others})


ZOO_PPO = {
    "num_steps": 32,
    "minibatch_size": 256,
    "update_epochs": 20,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": 1e-3,
    "learning_rate_schedule": "linear",
    "clip_coef_schedule": "linear",
}
WIDE_PPO = {"num_steps": 64, "minibatch_size": 1024, "update_epochs": 4, "learning_rate": 1e-3}
LONG_PPO = {"num_steps": 1024, "minibatch_size": 256, "update_epochs": 2, "activation": "relu"}
OF_TENSORS = {"tensor_env": "rl_runner.envs.classic_tensors:CartPole", "peers": ("rejax",)}
PENDULUM = "rl_runner.envs.classic_tensors:Pendulum"
ZOO_DQN = {
    "hidden_sizes": [256, 256],
    "learning_rate": 2.3e-3,
    "target_update_interval": 10,
    "train_frequency": 256,
    "gradient_steps": 128,
    "epsilon_end": 0.04,
    # The last epsilon from the start, as in 84% of the zoo's run: the sides advance unevenly.
    "exploration_fraction": 1e-6,
}

ATARI = {
    "wrappers": {
        "atari": {"clip_reward": True, "terminal_on_life_loss": True, "fire_on_reset": True}
    }
}
NATURE = {"hidden_sizes": [512], "activation": "relu"}
ATARI_PPO = {
    **NATURE,
    "num_steps": 128,
    "minibatch_size": 256,
    "update_epochs": 4,
    "learning_rate": 2.5e-4,
    "clip_coef": 0.1,
    "ent_coef": 0.01,
}
ATARI_DQN = {
    **NATURE,
    "learning_rate": 1e-4,
    "batch_size": 32,
    "buffer_capacity": 10_000,
    "learning_starts": 10_000,  # a full buffer, for the peak memory to show it
    "target_update_interval": 1000,
    "epsilon_end": 0.01,
    "exploration_fraction": 1e-6,
}
MINATAR_DQN = {
    "encoder": "cnn",
    "hidden_sizes": [128],
    "batch_size": 32,
    "train_frequency": 1,
    "exploration_fraction": 1e-6,
}

HINDSIGHT = continuous("sac", 64, 128).settings | {"her": "future", "learning_starts": 400}

WORKLOADS = {
    "td3-64": continuous("td3", 64, 128),
    "sac-64": replace(continuous("sac", 64, 128), peers=("rejax", "rltools")),
    "tqc-64": continuous("tqc", 64, 128),
    "crossq-64": continuous("crossq", 64, 128, critic_hidden_sizes=[64, 64]),
    "droq-64": continuous("droq", 64, 128),
    "td3-256": continuous("td3", 256, 256),
    "sac-256": continuous("sac", 256, 256),
    "ppo": Workload("ppo", "CartPole-v1", ZOO_PPO, num_envs=8),
    "ppo-tensor": Workload("ppo", "CartPole-v1", ZOO_PPO, 8, **OF_TENSORS),
    "ppo-wide-vector": Workload("ppo", "CartPole-v1", WIDE_PPO, 64, vectorized=True),
    "ppo-wide-tensor": Workload(
        "ppo", "CartPole-v1", WIDE_PPO, 64, total_timesteps=10**8, **OF_TENSORS
    ),
    "ppo-long-tensor": Workload(
        "ppo", "Pendulum-v1", LONG_PPO, 4, total_timesteps=10**8, tensor_env=PENDULUM
    ),
    "a2c": Workload("a2c", "CartPole-v1", {}, num_envs=8),
    "dqn": Workload("dqn", "CartPole-v1", ZOO_DQN),
    "sac-halfcheetah": continuous("sac", 256, 256, "HalfCheetah-v5"),
    "ppo-masked": Workload("ppo", "Taxi-v4", ZOO_PPO | {"action_mask": True}, 8),
    "ppo-lstm": Workload(
        "ppo", "CartPole-v1", ZOO_PPO | {"recurrent": "lstm", "hidden_sizes": [64]}, 8
    ),
    "sac-her": Workload("sac", "gymnasium_robotics:PointMaze_UMaze-v3", HINDSIGHT),
    "dqn-minatar": Workload("dqn", "minatar.gym:BaseEnv", MINATAR_DQN, 1, {"game": "breakout"}),
    "ppo-pong": Workload("ppo", "PongNoFrameskip-v4", ATARI_PPO, 8, ATARI),
    "dqn-pong": Workload("dqn", "PongNoFrameskip-v4", ATARI_DQN, 1, ATARI),
}


def baseline_arguments(algo, settings):
    """Our resolved settings as keyword arguments of Stable-Baselines3's class."""
    import numpy as np
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.noise import NormalActionNoise

    def scheduled(name):
        value, is_linear = settings[name], settings[f"{name}_schedule"] == "linear"
        return (lambda remaining: value * remaining) if is_linear else value

    names = {
        "gamma": "gamma",
        "num_steps": "n_steps",
        "gae_lambda": "gae_lambda",
        "ent_coef": "ent_coef",
        "vf_coef": "vf_coef",
        "update_epochs": "n_epochs",
        "minibatch_size": "batch_size",
        "batch_size": "batch_size",
        "buffer_capacity": "buffer_size",
        "learning_starts": "learning_starts",
        "train_frequency": "train_freq",
        "gradient_steps": "gradient_steps",
        "tau": "tau",
        "target_update_interval": "target_update_interval",
        "epsilon_end": "exploration_final_eps",
        "exploration_fraction": "exploration_fraction",
        "alpha": "ent_coef",
    }
    arguments = {theirs: settings[ours] for ours, theirs in names.items() if ours in settings}
    arguments["learning_rate"] = scheduled("learning_rate")
    arguments["policy_kwargs"] = {"net_arch": settings["hidden_sizes"]}
    if algo in ("crossq", "droq"):
        arguments["policy_delay"] = settings["policy_delay"]
    if algo == "crossq":
        del arguments["tau"]
        sizes = {"pi": settings["hidden_sizes"], "qf": settings["critic_hidden_sizes"]}
        arguments["policy_kwargs"]["net_arch"] = sizes
    if algo == "ppo":
        arguments["clip_range"] = scheduled("clip_coef")
    if settings.get("recurrent"):
        arguments["policy_kwargs"]["lstm_hidden_size"] = settings["recurrent_size"]
    if settings.get("her"):
        arguments["replay_buffer_class"] = HerReplayBuffer
    if algo == "td3":
        deviation = np.full(1, settings["exploration_noise"])
        arguments["action_noise"] = NormalActionNoise(np.zeros(1), deviation)
    return arguments
