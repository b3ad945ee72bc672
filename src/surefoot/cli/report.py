"""`surefoot report`."""

import argparse

import surefoot
from surefoot.cli.flags import add_settings, settings_of
from surefoot.training.playing import PLAY_SETTINGS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "surefoot report RUN... [--out FILE] [--no-clip] [--trust] [--SETTING VALUE ...]"
    parser.epilog = "--trust and the settings are for the clip alone, which plays the environment."
    parser.add_argument("runs", nargs="+", metavar="RUN", help="A run folder, or a folder of runs. Several overlay.")
    parser.add_argument(
        "--out", dest="file", metavar="FILE", help="An .html or .png file. [RUN/report.html; for several, report.html]"
    )
    parser.add_argument("--no-clip", action="store_true", help="Leave out the clip of the agent.")
    parser.add_argument("--trust", action="store_true", help="Import the code that the runs refer to.")
    parser.add_argument("--quiet", action="store_true", help="Show only errors.")
    add_settings(parser, PLAY_SETTINGS)


def run(arguments: argparse.Namespace) -> None:
    surefoot.report(
        arguments.runs,
        out=arguments.file,
        clip=not arguments.no_clip,
        trust=arguments.trust,
        quiet=arguments.quiet,
        **settings_of(arguments),
    )
