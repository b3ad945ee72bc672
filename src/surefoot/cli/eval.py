"""`surefoot eval`."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterator

from surefoot.cli.flags import add_playing, add_run, add_settings, playing_of
from surefoot.training.api import EVALUATE_SETTINGS, evaluate


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_playing(parser, episodes=100)
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    add_settings(parser, EVALUATE_SETTINGS)


@contextlib.contextmanager
def _prints_to_standard_error() -> Iterator[None]:
    """Keep what environments print, here or in workers, out of the result."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def run(arguments: argparse.Namespace) -> None:
    with _prints_to_standard_error():
        score = evaluate(arguments.run, **playing_of(arguments))
    low, high, length = float(score.returns.min()), float(score.returns.max()), float(score.lengths.mean())
    if arguments.json:
        main = {"mean": score.mean, "std": score.std, "episodes": score.episodes}
        print(json.dumps(main | {"min": low, "max": high, "length": length, "cut": score.cut}))
    else:
        cut = f" {score.cut} were cut at eval_max_steps." if score.cut else ""
        print(f"Mean {score.mean:.5g}, std {score.std:.3g}, from {low:.4g} to {high:.4g}", end=" ")
        print(f"over {score.episodes} episodes of {length:.0f} steps on average.{cut}")
