"""Tune Pendulum from bad settings. The whole command, from a cold compile cache, has three minutes to reach -200.

python benchmarks/tuning.py [--seed 0] [--minutes 1.5]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import note, row

ENV, TARGET, LIMIT_SECONDS = "Pendulum-v1", -200, 180
BAD = ["--learning-rate", "2e-5", "--gamma", "0.8", "--gae-lambda", "0.3", "--clip", "0.05", "--log-std", "-2"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", default="0")
    parser.add_argument("--minutes", default="1.5", help="Of the search. The re-run on fresh seeds follows it.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study")
        command = ["tune", ENV, *BAD, "--steps", "1e5", "--minutes", arguments.minutes, "--seed", arguments.seed]
        note(f"surefoot {' '.join(command)}")
        started, cold = time.perf_counter(), os.environ | {"SUREFOOT_CACHE": str(Path(folder, "cache"))}
        subprocess.run([sys.executable, "-m", "surefoot", *command, "--out", study], env=cold, check=True)
        seconds = time.perf_counter() - started
        states = [trial["state"] for trial in json.loads((study / "trials.json").read_bytes())["trials"]]
        (results,) = study.glob("rerun-of-*/results.json")
        variants = json.loads(results.read_bytes())["variants"]
        note((study / "winner.yaml").read_text())
    row("settings", "score", "95% interval", "each seed")
    row(*["---"] * 4)
    for variant in variants:
        interval, scores = ([f"{number:.0f}" for number in variant[name]] for name in ("interval", "scores"))
        row(variant["variant"], f"{variant['score']:.0f}", " to ".join(interval), ", ".join(scores))
    met = variants[0]["score"] >= TARGET and seconds <= LIMIT_SECONDS
    print(
        f"\n{len(states)} trials, {states.count('pruned')} pruned; {seconds:.0f} s in all: {'met' if met else 'missed'}"
    )


if __name__ == "__main__":
    main()
