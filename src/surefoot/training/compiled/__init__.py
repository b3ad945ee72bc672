"""Training on a JAX environment, where a whole iteration is one compiled program."""
