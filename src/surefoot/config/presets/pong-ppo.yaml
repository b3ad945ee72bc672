# PPO on Pong with no critic: two 80×80 frames, two actions, and returns standardized across 8 games.
env: PongNoFrameskip-v4
wrappers:
  - Atari: {size: [210, 160], stack: 1}
  - Crop: {top: 34, bottom: 194, every: 2}
  - RemoveBackground: {color: 87}
  - ActionSubset: {actions: [4, 5]}  # right and left, each with fire
history: 2
iterations: 1000  # the recipe leaves the budget open
num_envs: 8
whole_episodes: true
rollout_steps: 320
critic: false
advantage: reward_to_go
gamma: 0.995
standardize: timestep
epochs: 4
minibatch_size: null
learning_rate: 2e-4
clip: 0.1
entropy: 0.01
convolutions: 4:4:4,8:4:4
first_convolution_bias: false
hidden: [256]
activation: relu
