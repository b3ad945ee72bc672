# BipedalWalkerHardcore in half an hour: held actions, and falls that cost little at first.
env: BipedalWalkerHardcore-v3
target: 300
minutes: 28.5  # the last look, a rematch and the score take the rest
num_envs: 128
eval_every: 1_500_000
eval_episodes: 16
action_repeat: 2
rollout_steps: 64
spread_starts: true
gamma: 0.993  # for each decision, which is two steps
early_gamma: 0.985
early_gamma_steps: 2_500_000
gae_lambda: 0.85
critic_lambda: 0.9
critic_replay: 4
aid_steps: 3_000_000
reward_floor: 0.3  # deviations: a fall costs little at first, and 36 times as much after 18 million steps
noise_floor: 0.5
action_penalty: 0.02
normalize_observations: true
normalize_values: true
optimizer: muon
learning_rate: 2e-3
learning_rate_schedule: linear
schedule_steps: 18_000_000
schedule_end: 0.1
adaptive_kl: 0.035
weight_decay: 0.05
epochs: 4
critic_epochs: 2
minibatch_size: 1024
max_grad_norm: 0.5
average_weights: 0.95
hidden: [192, 192]
activation: silu
critic_activation: relu
layer_norm: rms
initialization: orthogonal
log_std: -0.4
log_std_min: -5.0
