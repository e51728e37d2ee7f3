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
    "renorm_warmup_steps": ["renorm_warm_up"],
    "dropout_rate": ["critic_dropout"],
    "normalize": ["normalize_observations"],
    "n_timesteps": ["total_timesteps"],
    "n_envs": ["num_envs"],
    "eval_freq": ["eval_interval"],
    "n_eval_episodes": ["eval_episodes"],
    "save_freq": ["checkpoint_interval"],
    "callback": ["callbacks"],
}
_WITHOUT_A_KEY = """
    normalize_advantage target_kl clip_range_vf use_rms_prop rms_prop_eps optimizer_class
    optimizer_kwargs target_entropy use_sde sde_sample_freq use_sde_at_warmup full_std use_expln
    squash_output clip_mean features_extractor_kwargs share_features_extractor normalize_images
    batch_norm batch_norm_momentum batch_norm_eps n_lstm_layers shared_lstm enable_critic_lstm
    lstm_kwargs replay_buffer_class replay_buffer_kwargs rollout_buffer_class rollout_buffer_kwargs
    optimize_memory_usage verbose tensorboard_log stats_window_size
"""


def advice_from_sb3(key: str, known: Collection[str], prefix: str = "") -> str:
    if key in _WITHOUT_A_KEY.split():
        return f"Stable-Baselines3's {key} has no counterpart here. {SEE_THE_MANUAL}"
    ours = next((name for name in OUR_KEYS.get(key, ()) if name in known), None)
    if ours is None:
        return ""
    return f"What Stable-Baselines3 calls {key} is {prefix}{ours} here. {SEE_THE_MANUAL}"
