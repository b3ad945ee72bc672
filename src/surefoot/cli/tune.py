"""`surefoot tune`."""

import argparse

import surefoot
from surefoot.cli.compare import add_study_flags, study_arguments, varied
from surefoot.cli.flags import add_settings
from surefoot.config.files import read_settings
from surefoot.config.settings import Config
from surefoot.errors import RunError
from surefoot.paths import user_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "surefoot tune [ENV] [--minutes X] [--trials N] [--space FILE] [--search SETTING=LOW..HIGH] [--out FOLDER]"
        " [--SETTING VALUE ...]"
    )
    parser.epilog = (
        "Settings are where the search starts, and those that it does not search hold for every trial. Here --steps is"
        " each trial's budget, --out is the study's folder, and --seeds are fresh ones, on which the winner is tried."
        " Run the same command again to continue a study."
    )
    parser.add_argument("--minutes", metavar="X", help="Begin no trial after this long.")
    parser.add_argument("--trials", type=int, metavar="N", help="Begin this many trials. [40, unless --minutes]")
    parser.add_argument("--space", metavar="FILE", help="Search the ranges and choices in this YAML file.")
    parser.add_argument(
        "--search",
        action="append",
        default=[],
        metavar="SETTING=LOW..HIGH",
        help="Search this range, or choices such as hidden=[64],[64,64], and not the usual space. Repeat it for more.",
    )
    parser.add_argument("--hold", nargs="+", action="extend", default=[], metavar="A,B", help="Do not search these.")
    parser.add_argument("--rungs", type=int, default=3, metavar="N", help="Times a trial is scored; 1 prunes none. [3]")
    add_study_flags(parser)
    add_settings(parser, (name for name in Config.model_fields if name not in ("minutes", "iterations")))


def run(arguments: argparse.Namespace) -> None:
    space = read_settings(user_path(arguments.space)) if arguments.space else {}
    space |= varied(arguments.search, "--search")
    tuning = surefoot.tune(
        space=space if space or arguments.space else None,
        hold=",".join(arguments.hold),
        trials=arguments.trials,
        rungs=arguments.rungs,
        **study_arguments(arguments),
    )
    if arguments.quiet:
        print(tuning)
    for seed, reason in tuning.comparison.failures.get("winner", {}).items():
        raise RunError(f"The winner failed on seed {seed}. The same command tries again. {reason}")
