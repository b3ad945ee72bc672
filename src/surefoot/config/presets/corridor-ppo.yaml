# PPO on the corridor: one shared tanh layer, 90 iterations of 12 whole episodes.
env: surefoot/Corridor-v0
iterations: 90
num_envs: 12
whole_episodes: true
rollout_steps: 40
gamma: 0.97
gae_lambda: 0.95
entropy: 0.02
clip: 0.2
epochs: 4
minibatch_size: null
value_weight: 0.5
max_grad_norm: 1.0
shared: true
update: joint
hidden: [128]        # the recipe leaves the width open
learning_rate: 1e-2  # and the rate
