"""`surefoot train`."""

import argparse

import surefoot
from surefoot.cli.flags import add_settings, add_task, task_of
from surefoot.config.settings import Config


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "surefoot train [ENV] [--preset NAME] [--config FILE] [--SETTING VALUE ...]"
    parser.epilog = "Some defaults follow the algorithm and the spaces. A run's config.yaml holds those that it used."
    add_task(parser)
    parser.add_argument("--quiet", action="store_true", help="Show only errors.")
    parser.add_argument("--trust", action="store_true", help="Import the code that --start-from's run refers to.")
    add_settings(parser, Config.model_fields)


def run(arguments: argparse.Namespace) -> None:
    surefoot.train(quiet=arguments.quiet, trust=arguments.trust, **task_of(arguments))
