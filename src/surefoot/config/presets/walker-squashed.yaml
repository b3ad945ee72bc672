# PPO on BipedalWalker: a tanh-squashed Gaussian, and separate 3 × 256 LayerNorm networks.
env: BipedalWalker-v3
target: 300
steps: 2_000_000  # the recipe leaves the budget open
num_envs: 8       # and fixes only the batch, 2048
rollout_steps: 256
minibatch_size: 64
epochs: 10
gamma: 0.99
gae_lambda: 0.95
clip: 0.2
value_weight: 0.5
hidden: [256, 256, 256]
layer_norm: layer
activation: relu
initialization: orthogonal
distribution: squashed
log_std: 0.0
log_std_min: -20.0
log_std_max: 2.0
adam_epsilon: 1e-5
learning_rate: 3e-4
critic_learning_rate: 1e-3
max_grad_norm: 0.5
critic_max_grad_norm: 0.5
normalize_observations: true
