"""`surefoot presets`."""

import argparse

from surefoot.config.files import to_yaml
from surefoot.config.presets import preset_settings, presets


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="Print this preset's settings.")


def run(arguments: argparse.Namespace) -> None:
    if arguments.name:
        print(to_yaml(preset_settings(arguments.name)), end="")
    else:
        for name, description in presets().items():
            print(f"{name:<20}{description}")
