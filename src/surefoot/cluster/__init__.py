"""Ray: rollouts and trials on other machines. Nothing here is imported unless `ray` is set."""
