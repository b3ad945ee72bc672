"""Training on a JAX environment, where a rollout and each update are compiled programs."""
