"""`surefoot train`."""

import argparse

import surefoot
from surefoot.cli.flags import add_settings, settings_of
from surefoot.config.settings import Config
from surefoot.errors import ConfigError, command_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "surefoot train [ENV] [--preset NAME] [--config FILE] [--SETTING VALUE ...]"
    parser.epilog = "Some defaults follow the algorithm and the spaces. A run's config.yaml holds those that it used."
    parser.add_argument("environment", nargs="?", metavar="ENV", help=Config.model_fields["env"].description)
    parser.add_argument("--preset", metavar="NAME", help="Start from a preset; `surefoot presets` lists them.")
    parser.add_argument("--config", metavar="FILE", help="Start from a YAML file of settings.")
    parser.add_argument("--quiet", action="store_true", help="Show only errors.")
    parser.add_argument("--trust", action="store_true", help="Import the code that --start-from's run refers to.")
    add_settings(parser, Config.model_fields)


def run(arguments: argparse.Namespace) -> None:
    settings = {"env": arguments.environment} | settings_of(arguments)
    if arguments.environment not in (None, settings["env"]):
        raise ConfigError(f"Both {arguments.environment!r} and {settings['env']!r} name the environment. Give one.")
    if (arguments.environment or "").endswith((".yaml", ".yml")):
        raise ConfigError(
            f"That is a file of settings. Use: {command_line('train', '--config', arguments.environment)}"
        )
    surefoot.train(
        preset=arguments.preset, config=arguments.config, quiet=arguments.quiet, trust=arguments.trust, **settings
    )
