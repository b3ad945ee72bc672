"""What Stable-Baselines3 and PyTorch tutorials call our settings.

These names are refused, since some differ a little in meaning. But the nearest spelling would mislead: `n_steps` is
not `steps`.
"""

OTHER_NAMES = {
    "activation_fn": "activation",
    "anneal_lr": "learning_rate_schedule",
    "batch_size": "minibatch_size",
    "cg_max_steps": "cg_iterations",
    "clip_coef": "clip",
    "clip_range": "clip",
    "clip_range_vf": "value_clip",
    "clip_ratio": "clip",
    "clip_vloss": "value_loss",
    "ent_coef": "entropy",
    "eps_clip": "clip",
    "eval_freq": "eval_every",
    "lam": "gae_lambda",
    "log_std_init": "log_std",
    "lr": "learning_rate",
    "n_envs": "num_envs",
    "n_epochs": "epochs",
    "n_eval_episodes": "eval_episodes",
    "n_steps": "rollout_steps",
    "net_arch": "hidden",
    "norm_adv": "standardize",
    "norm_obs": "normalize_observations",
    "normalize_advantage": "standardize",
    "num_steps": "rollout_steps",
    "ortho_init": "initialization",
    "tensorboard_log": "tensorboard",
    "total_timesteps": "steps",
    "update_epochs": "epochs",
    "vf_coef": "value_weight",
}
