"""Checks the ids for which `backend=auto` takes EnvPool: a policy trained there must score within 5% in Gymnasium.

python benchmarks/envpool_match.py [ID ...]
"""

import sys
import tempfile

import numpy as np

import surefoot
from surefoot.envs.envpool import EQUIVALENT, EnvPoolBatch
from surefoot.training.episodes import play

EPISODES = {"BipedalWalker-v3": 100, "Pendulum-v1": 3000}  # enough to bring the sampling error well under 5%
STEPS = {"BipedalWalker-v3": 400_000, "BipedalWalkerHardcore-v3": 28_000_000}
STEPS |= dict.fromkeys(("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"), 1_000_000)
PRESETS = {"BipedalWalkerHardcore-v3": "walker-hardcore"}

if __name__ == "__main__":
    print("| id | in EnvPool | in Gymnasium | difference |\n| --- | --- | --- | --- |")
    differences = []
    for env in sys.argv[1:] or EQUIVALENT:
        with tempfile.TemporaryDirectory() as folder:
            settings = {"backend": "envpool", "steps": STEPS.get(env, 120_000), "score_episodes": 0}
            agent = surefoot.train(env, out=folder, quiet=True, preset=PRESETS.get(env), **settings).agent
        episodes = EPISODES.get(env, 400)
        pool = EnvPoolBatch(env, agent.facts, np.arange(64) + 10**6, threads=2)
        there = play(pool, agent.network, agent.policy, np.zeros(episodes, int), agent.facts.time_limit).returns.mean()
        here = surefoot.evaluate(agent, episodes=episodes, num_envs=64).mean
        differences.append(abs(here / there - 1))
        print(f"| {env} | {there:.1f} | {here:.1f} | {differences[-1]:.1%} |", flush=True)
    sys.exit(int(max(differences) > 0.05))
