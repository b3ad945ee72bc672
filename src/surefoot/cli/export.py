"""`surefoot export`."""

import argparse

from surefoot.cli.flags import add_run, add_settings, settings_of
from surefoot.runs.export import export


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("file", metavar="FILE", help="The file to write, such as policy.onnx.")
    parser.add_argument("--checkpoint", choices=["best", "latest"], default="best", help="Which policy. [best]")
    add_settings(parser, ["encoder"])


def run(arguments: argparse.Namespace) -> None:
    settings = settings_of(arguments)
    export(arguments.run, arguments.file, checkpoint=arguments.checkpoint, trust=arguments.trust, **settings)
