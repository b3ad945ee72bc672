# Dual-clip PPO on LunarLander: a shared split-cascade trunk, PReLU, AMSGrad on a cosine schedule.
env: LunarLander-v3
steps: 600_000  # about 2000 episodes
num_envs: 4     # the recipe fixes only the batch, 1024
rollout_steps: 256
minibatch_size: 64
epochs: 10
objective: dual_clipped
clip: 0.2
dual_clip: 3.0
gamma: 0.995
value_weight: 0.5
entropy: 0.01
max_grad_norm: 0.5
optimizer: amsgrad
adam_epsilon: 1e-5
learning_rate: 5e-4
learning_rate_schedule: cosine
schedule_end: 0.1
shared: true
update: joint
trunk: cascade
hidden: [256, 128, 64, 32]
actor_head: [64]
critic_head: [32]
activation: prelu
precision: auto  # mixed on a GPU
