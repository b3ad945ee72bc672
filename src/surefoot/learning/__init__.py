"""The mathematics, as pure functions: advantages, objectives, optimizers and updates."""
