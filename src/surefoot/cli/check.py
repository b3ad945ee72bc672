"""`surefoot check`."""

import argparse
import sys

from surefoot.cli.flags import add_settings, settings_of
from surefoot.envs.check import CHECK_SETTINGS, SECONDS, STEPS, check


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="A registered id, module:Id, module:factory or file.py:factory.")
    parser.add_argument(
        "--steps", type=int, default=STEPS, dest="walk_steps", metavar="N", help=f"Random steps to take. [{STEPS}]"
    )
    parser.add_argument(
        "--seconds", type=float, default=SECONDS, metavar="S", help=f"Stop taking them after this long. [{SECONDS:g}]"
    )
    add_settings(parser, CHECK_SETTINGS)


def run(arguments: argparse.Namespace) -> None:
    if not check(steps=arguments.walk_steps, seconds=arguments.seconds, **settings_of(arguments)).ok:
        sys.exit(1)
