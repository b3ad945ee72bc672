# PPO on the continuous lander: up to 80 full-batch actor steps, stopped once the KL passes 0.01.
env: LunarLanderContinuous-v3
iterations: 2000
target: 200
num_envs: 8  # the recipe fixes only the batch, 4000
rollout_steps: 500
gamma: 0.99
gae_lambda: 0.97
clip: 0.2
shared: true
update: separate
hidden: [64, 64]
log_std: -0.5
minibatch_size: null
learning_rate: 3e-4
epochs: 80
target_kl: 0.01
critic_learning_rate: 1e-3
critic_epochs: 80
value_weight: 1.0
