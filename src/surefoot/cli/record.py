"""`surefoot record`."""

import argparse

from surefoot.cli.flags import add_playing, add_run, add_settings, playing_of
from surefoot.imitation.recording import EPISODES, OUT, RECORD_SETTINGS, record


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser, "A run folder; or with --env, a controller or a model as module:name.")
    parser.add_argument("--out", default=OUT, dest="file", metavar="FILE", help=f"The new file. [{OUT}]")
    add_playing(parser, episodes=EPISODES)
    add_settings(parser, RECORD_SETTINGS)


def run(arguments: argparse.Namespace) -> None:
    recording = record(arguments.run, arguments.file, **playing_of(arguments))
    cut = f" {recording.cut} were cut at eval_max_steps." if recording.cut else ""
    print(f"Wrote {recording.episodes} episodes, {recording.lengths.sum():,} steps in all, to {recording.path}.")
    print(f"Mean return {recording.mean:.5g}, std {recording.std:.3g}.{cut}")
