"""What Stable-Baselines3 and its zoo call our settings, for the hints in error messages."""

from collections.abc import Collection

SEE_THE_MANUAL = "docs/from-sb3.md has its calls and keys beside ours."

OUR_KEYS = {
    "net_arch": ["hidden_sizes"],
    "policy_kwargs": ["hidden_sizes"],
    "activation_fn": ["activation"],
    "features_extractor_class": ["encoder"],
    "policy": ["encoder"],
    "ent_coef": ["alpha"],
    "n_steps": ["num_steps", "n_step"],
    "lstm_hidden_size": ["recurrent_size"],
    "goal_selection_strategy": ["her"],
    "n_sampled_goal": ["her_goals"],
    "n_epochs": ["update_epochs"],
    "batch_size": ["minibatch_size"],
    "clip_range": ["clip_coef"],
    "ortho_init": ["orthogonal_init"],
    "buffer_size": ["buffer_capacity"],
    "train_freq": ["train_frequency"],
    "exploration_initial_eps": ["epsilon_start"],
    "exploration_final_eps": ["epsilon_end"],
    "action_noise": ["exploration_noise"],
    "noise_std": ["exploration_noise"],
    "target_noise_clip": ["target_policy_noise_clip"],
    "top_quantiles_to_drop_per_net": ["dropped_quantiles"],
    "dropout_rate": ["critic_dropout"],
    "normalize": ["normalize_observations"],
    "n_timesteps": ["total_timesteps"],
    "n_envs": ["num_envs"],
    "eval_freq": ["eval_interval"],
    "n_eval_episodes": ["eval_episodes"],
    "save_freq": ["checkpoint_interval"],
    "callback": ["callbacks"],
}


def advice_from_sb3(key: str, known: Collection[str], prefix: str = "") -> str:
    ours = next((name for name in OUR_KEYS.get(key, ()) if name in known), None)
    if ours is None:
        return ""
    return f"What Stable-Baselines3 calls {key} is {prefix}{ours} here. {SEE_THE_MANUAL}"
