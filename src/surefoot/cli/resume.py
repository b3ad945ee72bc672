"""`surefoot resume`."""

import argparse

import surefoot
from surefoot.cli.flags import add_run, add_settings, settings_of
from surefoot.config.settings import Config


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "surefoot resume RUN [--steps N] [--trust] [--SETTING VALUE ...]"
    parser.epilog = "--steps is the new budget in all. A changed setting applies from here on, or is refused."
    add_run(parser)
    parser.add_argument("--quiet", action="store_true", help="Show only errors.")
    add_settings(parser, Config.model_fields)


def run(arguments: argparse.Namespace) -> None:
    surefoot.resume(arguments.run, trust=arguments.trust, quiet=arguments.quiet, **settings_of(arguments))
