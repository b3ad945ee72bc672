"""`surefoot presets`."""

import argparse
from typing import Any

from surefoot.config.defaults import resolve
from surefoot.config.files import to_yaml
from surefoot.config.presets import preset_settings, presets
from surefoot.config.relevance import ignored_settings
from surefoot.config.settings import Config
from surefoot.envs.fleet import Fleet
from surefoot.envs.source import Source


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="Print this preset's settings.")


def _in_effect(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a preset's settings that have an effect, so that `train --config` takes what is printed."""
    source = Source(settings["env"], settings.get("env_kwargs", {}), tuple(settings.get("wrappers", ())))
    with Fleet(source, copies=1, workers=0) as fleet:
        ignored = ignored_settings(resolve(settings, fleet.facts), bool(fleet.facts.actions.bounded))
    return {name: settings[name] for name in Config.model_fields if name in settings and name not in ignored}


def run(arguments: argparse.Namespace) -> None:
    if arguments.name:
        print(to_yaml(_in_effect(preset_settings(arguments.name))), end="")
    else:
        for name, description in presets().items():
            print(f"{name:<20}{description}")
