"""The walker-hardcore preset: its score, and the curve and clip of docs/.

python benchmarks/hardcore.py [--seeds 201 202 203]    train each seed for the preset's 30 minutes
python benchmarks/hardcore.py --draw RUN               draw docs/hardcore.png and docs/hardcore.gif from a run
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from harness import HERE, Bench, fresh_score, row
from PIL import Image, ImageSequence

import surefoot
from surefoot.insight import charts

ENV, DOCS = "BipedalWalkerHardcore-v3", HERE.parent / "docs"


def draw_curve(run):
    episodes, looks = run.episode_columns, [each for each in run.metrics if "eval_return" in each]
    whole = len(episodes["steps"]) // 200 * 200
    steps, returns = (episodes[name][:whole].reshape(-1, 200).mean(axis=1) for name in ("steps", "return"))
    with charts.panels(1, 1, (7, 3.2)) as (figure, (axes,)):
        axes.plot(steps / 1e6, returns, label="training, with noise: means of 200 episodes", **charts.pen(0))
        greedy = [each["steps"] / 1e6 for each in looks], [each["eval_return"] for each in looks]
        axes.plot(*greedy, label="the agent: each look", **charts.pen(1))
        axes.axhline(300, color="gray", linewidth=0.8)
        axes.set(xlabel="million steps", ylabel="return")
        axes.legend(loc="lower right")
        (DOCS / "hardcore.png").write_bytes(charts.to_png(figure))


def draw_clip(run):
    """The first twelve seconds of an episode, small enough for a README."""
    with tempfile.TemporaryDirectory() as folder:
        surefoot.watch(run, video=Path(folder, "whole.gif"), episodes=1, eval_max_steps=600)
        with Image.open(Path(folder, "whole.gif")) as whole:
            frames = itertools.islice(ImageSequence.Iterator(whole), 0, None, 4)
            first, *rest = (frame.convert("RGB").resize((360, 240)).quantize(32) for frame in frames)
    first.save(DOCS / "hardcore.gif", save_all=True, append_images=rest, duration=80, loop=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=int, default=(201, 202, 203))
    parser.add_argument("--draw", type=Path, metavar="RUN")
    arguments = parser.parse_args()
    if arguments.draw:
        draw_curve(surefoot.Run(arguments.draw))
        draw_clip(arguments.draw)
    else:
        bench = Bench()
        for seed in arguments.seeds:
            run = (trained := bench.train(None, preset="walker-hardcore", seed=seed)).run
            score = fresh_score(run.agent, ENV)
            row(f"seed {seed}", f"{score:.1f}", f"{run.steps:,} steps", f"{trained.seconds:.0f} s", str(run.path))
