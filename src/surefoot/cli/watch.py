"""`surefoot watch`."""

import argparse

import surefoot
from surefoot.cli.flags import add_run, add_settings, settings_of
from surefoot.training.playing import PLAY_SETTINGS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "surefoot watch RUN [--video FILE] [--episodes N] [--trust] [--SETTING VALUE ...]"
    add_run(parser)
    parser.add_argument("--video", metavar="FILE", help="Write an .mp4 or .gif file, in place of opening a window.")
    parser.add_argument("--episodes", type=int, default=1, metavar="N", help="How many episodes to play. [1]")
    parser.add_argument("--seed", type=int, default=0, dest="episode_seed", metavar="N", help="Seeds the episodes. [0]")
    parser.add_argument("--sample", action="store_true", help="Sample actions, in place of taking the likeliest.")
    parser.add_argument("--checkpoint", choices=["best", "latest"], default="best", help="Which policy plays. [best]")
    parser.add_argument("--fps", type=float, metavar="X", help="Steps shown a second. [the environment's own pace]")
    parser.add_argument("--quiet", action="store_true", help="Show only errors.")
    add_settings(parser, PLAY_SETTINGS)


def run(arguments: argparse.Namespace) -> None:
    surefoot.watch(
        arguments.run,
        video=arguments.video,
        episodes=arguments.episodes,
        seed=arguments.episode_seed,
        sample=arguments.sample,
        fps=arguments.fps,
        checkpoint=arguments.checkpoint,
        trust=arguments.trust,
        quiet=arguments.quiet,
        **settings_of(arguments),
    )
