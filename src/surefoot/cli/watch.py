"""`surefoot watch`."""

import argparse

import surefoot
from surefoot.cli.flags import add_playing, add_run, add_settings, playing_of
from surefoot.training.playing import PLAY_SETTINGS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "surefoot watch RUN [--video FILE] [--episodes N] [--trust] [--SETTING VALUE ...]"
    add_run(parser)
    parser.add_argument("--video", metavar="FILE", help="Write an .mp4 or .gif file, in place of opening a window.")
    add_playing(parser, episodes=1)
    parser.add_argument("--fps", type=float, metavar="X", help="Steps shown a second. [the environment's own pace]")
    parser.add_argument("--quiet", action="store_true", help="Show only errors.")
    add_settings(parser, PLAY_SETTINGS)


def run(arguments: argparse.Namespace) -> None:
    surefoot.watch(
        arguments.run, video=arguments.video, fps=arguments.fps, quiet=arguments.quiet, **playing_of(arguments)
    )
