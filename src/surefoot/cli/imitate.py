"""`surefoot imitate`."""

import argparse

from surefoot.cli.flags import add_settings, settings_of
from surefoot.config.settings import Config
from surefoot.imitation.cloning import HOLDOUT, IMITATE_SETTINGS, LEARNING_RATE, MINIBATCH_SIZE, imitate


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "surefoot imitate ENV DEMOS [--SETTING VALUE ...]"
    parser.epilog = "To improve the clone with PPO: surefoot train --start-from RUN --steps N"
    parser.add_argument("environment", metavar="ENV", help=Config.model_fields["env"].description)
    parser.add_argument("demonstrations", metavar="DEMOS", help="An .npz file, or a Minari dataset's folder or id.")
    parser.add_argument("--preset", metavar="NAME", help="Take the run's settings from a preset.")
    parser.add_argument("--config", metavar="FILE", help="Take the run's settings from a YAML file.")
    parser.add_argument("--quiet", action="store_true", help="Show only errors and warnings.")
    cloning = parser.add_argument_group("cloning")
    cloning.add_argument(
        "--holdout", type=float, default=HOLDOUT, metavar="X", help=f"Share of the episodes to judge by. [{HOLDOUT}]"
    )
    cloning.add_argument("--epochs", metavar="N", help="The most passes. By default, until they no longer help.")
    cloning.add_argument(
        "--learning-rate", default=LEARNING_RATE, metavar="X", help=f"The first step size. [{LEARNING_RATE}]"
    )
    cloning.add_argument(
        "--minibatch-size", default=MINIBATCH_SIZE, metavar="N", help=f"Samples in a gradient step. [{MINIBATCH_SIZE}]"
    )
    add_settings(parser, IMITATE_SETTINGS)


def run(arguments: argparse.Namespace) -> None:
    own = {name: getattr(arguments, name) for name in ("holdout", "preset", "config", "quiet")}
    imitate(arguments.environment, arguments.demonstrations, **own, **settings_of(arguments))
