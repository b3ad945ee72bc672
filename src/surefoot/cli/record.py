"""`surefoot record`."""

import argparse

from surefoot.cli.flags import add_settings, settings_of
from surefoot.imitation.recording import EPISODES, OUT, record
from surefoot.training.playing import PLAY_SETTINGS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="RUN", help="A run folder; or with --env, a controller or a model as module:name."
    )
    parser.add_argument("--out", default=OUT, dest="file", metavar="FILE", help=f"The new file. [{OUT}]")
    parser.add_argument("--episodes", type=int, default=EPISODES, metavar="N", help=f"How many to play. [{EPISODES}]")
    parser.add_argument("--seed", type=int, default=0, dest="episode_seed", metavar="N", help="Seeds the episodes. [0]")
    parser.add_argument("--sample", action="store_true", help="Sample actions, in place of taking the likeliest.")
    parser.add_argument("--checkpoint", choices=["best", "latest"], default="best", help="Which policy plays. [best]")
    parser.add_argument("--trust", action="store_true", help="Import the code that the run refers to.")
    add_settings(parser, PLAY_SETTINGS)


def run(arguments: argparse.Namespace) -> None:
    recording = record(
        arguments.policy,
        arguments.file,
        episodes=arguments.episodes,
        seed=arguments.episode_seed,
        sample=arguments.sample,
        checkpoint=arguments.checkpoint,
        trust=arguments.trust,
        **settings_of(arguments),
    )
    cut = f" {recording.cut} were cut at eval_max_steps." if recording.cut else ""
    print(f"Wrote {recording.episodes} episodes, {recording.lengths.sum():,} steps in all, to {recording.path}.")
    print(f"Mean return {recording.mean:.5g}, std {recording.std:.3g}.{cut}")
