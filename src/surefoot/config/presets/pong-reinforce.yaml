# REINFORCE on Pong: two 80×80 frames, two actions, and returns standardized across 8 games.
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
algorithm: reinforce
objective: policy_gradient
epochs: 1
minibatch_size: null
learning_rate: 1e-4
entropy: 0.05
convolutions: 4:6:2,16:6:4
first_convolution_bias: false
hidden: [256]
activation: relu
