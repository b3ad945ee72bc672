"""What each preset, and each algorithm on its defaults, reaches. Prints the tables of docs/presets.md.

python benchmarks/recipes.py [PRESET | algorithms ...]
"""

import shutil
import sys

from harness import Bench, fresh_score

import surefoot
from surefoot.config.presets import preset_settings

SEEDS = (101, 102, 103)


def algorithms(bench):
    print("| algorithm | environment | scores | steps | seconds |\n| --- | --- | --- | --- | --- |")
    for algorithm in ("ppo", "a2c", "reinforce", "trpo"):
        for env in ("surefoot/Corridor-v0", "CartPole-v1"):
            report(f"{algorithm} | {env}", env, [bench.train(env, algorithm=algorithm, seed=seed) for seed in SEEDS])


def game(bench, name):
    """Whole games are long, so the run's own score stands in for 100 more of them."""
    trained = bench.train(None, preset=name, seed=SEEDS[0], minutes=15)
    score = "{score:.1f} over {score_episodes} games".format(**trained.run.summary)
    print(f"| `{name}` | {score} | {trained.run.steps / 1000:,.0f}k | {trained.seconds:.0f} |", flush=True)


def report(label, env, runs):
    scores = ", ".join(f"{fresh_score(trained.run.agent, env):.4g}" for trained in runs)
    steps, seconds = ", ".join(f"{t.run.steps / 1000:,.0f}k" for t in runs), ", ".join(f"{t.seconds:.1f}" for t in runs)
    print(f"| {label} | {scores} | {steps} | {seconds} |", flush=True)


if __name__ == "__main__":
    bench, names = Bench(), sys.argv[1:] or [*sorted(surefoot.presets().keys() - {"walker-hardcore"}), "algorithms"]
    try:
        print("| preset | score | steps | seconds |\n| --- | --- | --- | --- |")
        for name in names:
            if name == "algorithms":
                algorithms(bench)
            elif name.startswith("pong-"):
                game(bench, name)
            else:
                report(f"`{name}`", preset_settings(name)["env"], [bench.train(None, preset=name, seed=SEEDS[0])])
    finally:
        shutil.rmtree(bench.folder)
