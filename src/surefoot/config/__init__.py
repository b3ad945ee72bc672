"""The settings, their files and presets."""
