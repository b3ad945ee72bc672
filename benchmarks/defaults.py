"""What the defaults reach within a budget of steps. Prints the table of docs/defaults.md.

    python benchmarks/defaults.py [ID ...] [--seeds 1 2 3]

It needs the `fast` and `mujoco` extras.
"""

import argparse
import shutil
from statistics import median

from harness import Bench, fresh_score, note, row

TASKS = {  # the budget, and the score to aim for
    "CartPole-v1": (20_000, 500),
    "Acrobot-v1": (250_000, -80),
    "Pendulum-v1": (100_000, -165),
    "MountainCarContinuous-v0": (200_000, 90),
    "LunarLander-v3": (500_000, 275),
    "BipedalWalker-v3": (1_000_000, 310),
    "Hopper-v5": (1_000_000, 3000),
    "Walker2d-v5": (1_000_000, 5000),
    "HalfCheetah-v5": (1_000_000, 7500),
}
SEEDS = {"LunarLander-v3": (301, 302, 303)}  # the usual ones had a part in choosing its rules

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="ID", default=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int)
    arguments, bench = parser.parse_args(), Bench()
    row("task", "steps", "aim", "median", "each seed", "seconds")
    row(*["---"] * 6)
    try:
        for env in arguments.tasks:
            (steps, aim), scores, seconds = TASKS[env], [], []
            for seed in arguments.seeds or SEEDS.get(env, (201, 202, 203)):
                trained = bench.train(env, steps=steps, seed=seed)
                scores.append(fresh_score(trained.run.agent, env))
                seconds.append(trained.seconds)
                note(f"{env} seed {seed}: {scores[-1]:.1f} in {trained.seconds:.0f} s")
            each = ", ".join(f"{score:.1f}" for score in scores)
            row(env, f"{steps:,}", f"{aim:,}", f"**{median(scores):,.1f}**", each, f"{median(seconds):.0f}")
    finally:
        shutil.rmtree(bench.folder)
