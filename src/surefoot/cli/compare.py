"""`surefoot compare`."""

import argparse
from typing import Any

import surefoot
from surefoot.cli.flags import add_settings, add_task, task_of, value_of
from surefoot.config.files import parse
from surefoot.config.settings import Config
from surefoot.errors import ConfigError, RunError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "surefoot compare [ENV] [--algorithms A,B] [--presets A,B] [--vary SETTING=A,B] [--seeds N] [--out FOLDER]"
        " [--SETTING VALUE ...]"
    )
    parser.epilog = (
        "A setting holds for every variant that reads it. Here --out is the study's folder, --seed is the first seed,"
        " and --target is timed but stops no trial. Run the same command again to continue a study."
    )
    listing: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "A,B"}
    parser.add_argument("--algorithms", help="Compare these algorithms.", **listing)
    parser.add_argument("--presets", help="Compare these presets.", **listing)
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="SETTING=A,B",
        help="Compare these values, as in clip=0.1,0.2 or hidden=[64],[64,64]. Repeat it for a grid.",
    )
    add_study_flags(parser)
    add_settings(parser, Config.model_fields)


def add_study_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that `tune` has too."""
    add_task(parser)
    parser.add_argument("--seeds", nargs="+", default=["5"], metavar="N", help="How many, or which, as in 3,4,5. [5]")
    parser.add_argument("--jobs", type=int, metavar="N", help="Trials at a time; 0 is in this process. [one a core]")
    parser.add_argument("--quiet", action="store_true", help="Show only the table and errors.")


def study_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those flags and the settings, as keywords."""
    own = {"jobs": arguments.jobs, "quiet": arguments.quiet, "seeds": _seeds(",".join(arguments.seeds))}
    return task_of(arguments) | own


def run(arguments: argparse.Namespace) -> None:
    comparison = surefoot.compare(
        algorithms=arguments.algorithms and ",".join(arguments.algorithms),
        presets=arguments.presets and ",".join(arguments.presets),
        vary=varied(arguments.vary, "--vary"),
        **study_arguments(arguments),
    )
    if arguments.quiet:
        print(comparison)
    if comparison.failures:
        failed = [f"{name}, seed {seed}: {why}" for name, of in comparison.failures.items() for seed, why in of.items()]
        raise RunError(
            f"The table leaves out {len(failed)} failed trial{'s' * (len(failed) > 1)}. The same command tries again."
            f" The first was {failed[0]}"
        )


def _seeds(text: str) -> int | list[int]:
    try:
        return [int(seed) for seed in text.split(",") if seed] if "," in text else int(text)
    except ValueError:
        raise ConfigError(f"--seeds cannot be {text!r}. Give how many, or which, as in 3,4,5.") from None


def varied(arguments: list[str], flag: str) -> dict[str, list[Any]]:
    listed: dict[str, list[Any]] = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise ConfigError(f"{flag} {argument} lists no values. Write it as in: {flag} clip=0.1,0.2")
        values = parse(f"[{text}]", f"{flag} {name}")
        listed.setdefault(name, []).extend(_value(name, value) for value in values)
    return listed


def _value(name: str, value: Any) -> Any:
    """YAML has read numbers, lists and mappings already. Words mean what they mean after the setting's own flag."""
    if not isinstance(value, str) or name not in Config.model_fields:
        return value
    return value_of(name, [value] if name == "wrappers" else value)
