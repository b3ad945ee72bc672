"""Checks the ids for which `backend=auto` takes EnvPool: a policy trained there must score within 5% in Gymnasium.

python benchmarks/envpool_match.py [ID | RUN ...]

It needs the `fast` and `mujoco` extras. A run that was trained on EnvPool saves training its id again.
"""

import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import surefoot
from surefoot.envs.envpool import EQUIVALENT, EnvPoolBatch
from surefoot.envs.probe import inspect_env
from surefoot.training.episodes import play

EPISODES = {"BipedalWalker-v3": 100, "Pendulum-v1": 3000}  # enough to bring the sampling error well under 5%
STEPS = {"BipedalWalker-v3": 400_000, "BipedalWalkerHardcore-v3": 18_000_000}
STEPS |= dict.fromkeys(("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"), 1_000_000)
PRESETS = {"BipedalWalkerHardcore-v3": "walker-hardcore"}


def trained(env):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"backend": "envpool", "steps": STEPS.get(env, 120_000), "score_episodes": 0}
        return surefoot.train(env, out=folder, quiet=True, preset=PRESETS.get(env), **settings).agent


if __name__ == "__main__":
    print("| id | in EnvPool | in Gymnasium | difference |\n| --- | --- | --- | --- |")
    differences = []
    for name in sys.argv[1:] or EQUIVALENT:
        agent = surefoot.load(name) if Path(name).is_dir() else trained(name)
        facts = inspect_env(gym.make(env := agent.config.env))
        episodes = EPISODES.get(env, 400)
        pool = EnvPoolBatch(env, facts, np.arange(64) + 10**6, threads=2)
        there = play(pool, agent.network, agent.policy, np.zeros(episodes, int), facts.time_limit).returns.mean()
        here = surefoot.evaluate(agent, episodes=episodes, num_envs=64).mean
        differences.append(abs(here / there - 1))
        print(f"| {env} | {there:.1f} | {here:.1f} | {differences[-1]:.1%} |", flush=True)
    sys.exit(int(max(differences) > 0.05))
