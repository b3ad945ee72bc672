# REINFORCE on the corridor: reward-to-go, one step for each 12 whole episodes, no critic.
env: surefoot/Corridor-v0
algorithm: reinforce
iterations: 90
num_envs: 12
whole_episodes: true
rollout_steps: 40
gamma: 0.97
entropy: 0.02
objective: policy_gradient
advantage: reward_to_go
critic: false
epochs: 1
minibatch_size: null
hidden: [128]        # the recipe leaves the width open
learning_rate: 1e-2  # and the rate
