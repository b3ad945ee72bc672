"""What many tests need."""

import subprocess
import sys

import surefoot

# A run that takes a moment. Tests that share these shapes share compiled programs.
TINY = {"num_envs": 4, "rollout_steps": 16, "hidden": (16,), "workers": 0, "backend": "gymnasium"}
UNSCORED = {"eval_every": 0, "score_episodes": 0}


def tiny_run(env="CartPole-v1", **settings):
    """Train for two small iterations, with no evaluation, unless `settings` say otherwise."""
    budget = {} if {"steps", "minutes", "target"} & settings.keys() else {"iterations": 2}
    return surefoot.train(env, quiet=True, **TINY | UNSCORED | budget | settings)


def command(*arguments, **options):
    """Run `surefoot` in a new process."""
    return subprocess.run(
        [sys.executable, "-m", "surefoot", *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )
