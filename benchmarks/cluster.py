"""What Ray's actors gain, and whether a run outlives a node: python benchmarks/cluster.py [scaling] [nodes]

Everything runs in a network namespace of its own, so this needs Linux.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import sandbox
from harness import HERE, row

import surefoot

WAITING = f"{HERE / 'tasks.py'}:waiting"
UNSCORED = {"eval_every": 0, "score_episodes": 0, "quiet": True}


def rate(run):
    """Steps a second, by the run's own clock, after the first iteration."""
    first, *_, last = run.metrics
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def outcome(run):
    """The mean of the last 32 training returns, and the greedy score on plain CartPole."""
    recent = statistics.fmean(episode["return"] for episode in run.episodes[-32:])
    return f"{run.steps:,} steps: {recent:.1f}, {surefoot.evaluate(run, env='CartPole-v1').mean:.1f}"


def scaling(seed, folder):
    """The default batch of 32 copies × 32 steps, on one actor, on eight, and on eight local workers."""

    def train(name, iterations, **settings):
        return surefoot.train(WAITING, seed=seed, iterations=iterations, out=folder / name, **UNSCORED | settings)

    one = train("one", 4, ray="local", ray_actors=1)
    eight = train("eight", 12, ray="local", ray_actors=8)
    local = train("local", 12, workers=8)
    rates = [f"{rate(one):,.0f}", f"{rate(eight):,.0f}", f"{rate(eight) / rate(one):.2f}×", f"{rate(local):,.0f}"]
    same = "yes" if eight.episodes == local.episodes else "no"
    row(str(seed), *rates, outcome(eight), outcome(local), same)


def nodes(seed, folder):
    """Four actors on two nodes, of which one is killed after the third iteration. Ray's time-outs are its defaults."""
    ends = []
    with sandbox.two_nodes() as (address, kill):

        def watch(iteration):
            ends.append(time.monotonic())
            if len(ends) == 3:
                kill()

        settings = {"ray": address, "ray_actors": 4, "num_envs": 16, "seed": seed, "out": folder / "nodes"}
        run = surefoot.train("CartPole-v1", callback=watch, quiet=True, **settings)
    pause = f"step {run.metrics[2]['steps']:,}", f"{ends[3] - ends[2]:.1f} s"
    row(str(seed), *pause, f"{run.steps:,}", f"{run.score:.1f}", "yes" if run.solved else "no")


TABLES = {
    scaling: "seed | 1 actor | 8 actors | ratio | 8 local workers | return, score on Ray | locally | same episodes",
    nodes: "seed | killed at | that iteration took | steps | score | solved",
}


def main():
    tables = {table.__name__: table for table in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="|".join(tables), default=list(tables))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"there is no table {unknown.pop()}")
    if why := sandbox.obstacle():
        sys.exit(f"This cannot run here: {why}")
    for name in arguments.tables:
        headings = TABLES[tables[name]].split(" | ")
        row(*headings)
        row(*["---"] * len(headings))
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder:
                program = f"import cluster; cluster.{name}({seed}, cluster.Path({folder!r}))"
                sandbox.run("-c", program, cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    main()
