"""Clone a LunarLander agent from 20 episodes, improve the clone with PPO, and compare with PPO from scratch.

python benchmarks/imitation.py [--seeds 1 2 3]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import surefoot

ENV, TARGET, BUDGET = "LunarLander-v3", 260, 300_000
LEAST_WATCHED = 40_960  # steps, so that a clone that starts at the target is still seen under PPO
COLUMNS = ("seed", "demonstrations", "clone", "lowest under PPO", "steps to 260 from the clone", "from scratch")


def train(folder, least_steps=0, **settings):
    """A run, and the steps at which an evaluation first reached the target and 100 more episodes then did too."""
    reached = []

    def watch(iteration):
        steps = iteration.metrics["steps"]
        if not reached and iteration.metrics.get("eval_return", 0) >= TARGET:
            score = surefoot.evaluate(folder, checkpoint="latest", episodes=100, seed=steps)
            reached.extend([steps] * (score.mean >= TARGET))
        if reached and steps >= least_steps:
            iteration.stop()

    settings |= {"steps": BUDGET, "backend": "envpool", "eval_episodes": 32, "checkpoint_seconds": 0}
    run = surefoot.train(ENV, out=folder, callback=watch, **settings)
    returns = [round(row["eval_return"]) for row in run.metrics if "eval_return" in row]
    print(f"{folder.name}, seed {settings['seed']}: {returns}", file=sys.stderr, flush=True)
    return run, returns, f"{reached[0]:,}" if reached else f"over {BUDGET:,}"


def measure(seed, folder):
    """A row of the table. The run from scratch is also the agent that demonstrates."""
    common = {"seed": seed, "quiet": True, "score_episodes": 0, "workers": 0}
    teacher, _, from_scratch = train(folder / "scratch", eval_every=16_384, **common)
    recording = surefoot.record(teacher, folder / "demonstrations.npz", checkpoint="latest", episodes=20, seed=seed)
    clone = surefoot.imitate(ENV, recording, out=folder / "clone", eval_every=0, **common)
    score = surefoot.evaluate(clone, episodes=100, seed=seed).mean
    _, returns, from_clone = train(folder / "tuned", LEAST_WATCHED, start_from=clone, eval_every=4096, **common)
    lowest = f"{min(returns)} ({min(returns) / score:.0%})"
    return str(seed), f"{recording.mean:.0f}", f"{score:.0f}", lowest, from_clone, from_scratch


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    print(f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join(measure(seed, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
