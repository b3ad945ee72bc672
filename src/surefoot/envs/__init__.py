"""One batch interface over every way to step environments. Nothing here imports JAX."""
