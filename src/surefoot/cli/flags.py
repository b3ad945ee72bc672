"""Flags for settings, generated from `Config`."""

import argparse
import re
import typing
from collections.abc import Collection, Iterable
from typing import Any

from surefoot.config.files import parse
from surefoot.config.other_names import OTHER_NAMES
from surefoot.config.settings import Config, group_of
from surefoot.errors import ConfigError, command_line, did_you_mean

_SWITCHES = {f"--{name.replace('_', '-')}" for name, field in Config.model_fields.items() if field.annotation is bool}
_TRUTH = {"true": "--", "false": "--no-"}


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Give `parser` a flag for each of these settings, spelt with hyphens or underscores."""
    groups: dict[str, Any] = {}
    for name in names:
        field, title = Config.model_fields[name], group_of(name)
        group = groups[title] = groups.get(title) or parser.add_argument_group(f"settings: {title}")
        options: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS}
        if field.annotation is bool:
            options["action"] = argparse.BooleanOptionalAction
        else:
            options["metavar"] = "|".join(choices_of(name)) or "X"
            if typing.get_origin(field.annotation) is tuple:
                options["nargs"] = "+"
        shown = "" if field.default in (None, (), {}) else f" [{shown_default(name)}]"
        group.add_argument(
            f"--{name.replace('_', '-')}", help=f"{field.description}{shown}".replace("%", "%%"), **options
        )


def choices_of(name: str) -> tuple[str, ...]:
    """The words that a setting can be, if it can be nothing else."""
    annotation = Config.model_fields[name].annotation
    return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()


def shown_default(name: str) -> str:
    """A setting's default, as it would be typed."""
    default = Config.model_fields[name].default
    return (",".join(map(str, default)) or "[]") if isinstance(default, tuple) else str(default).lower()


def normalized(arguments: list[str]) -> list[str]:
    """The arguments as argparse wants them.

    `--num_envs` becomes `--num-envs`, `--critic false` becomes `--no-critic`, and a value such as -1e3 joins its flag.
    """
    result: list[str] = []
    for argument in arguments:
        last = result[-1] if result and result[-1].startswith("--") and "=" not in result[-1] else ""
        if (last in _SWITCHES and argument.lower() in _TRUTH) or (last and re.match(r"-\.?\d", argument)):
            argument = f"{result.pop()}={argument}"
        if argument.startswith("--"):
            flag, equals, value = argument.partition("=")
            flag = flag.replace("_", "-")
            is_switch = flag in _SWITCHES and value.lower() in _TRUTH
            argument = _TRUTH[value.lower()] + flag[2:] if is_switch else flag + equals + value
        result.append(argument)
    return result


def instead_of(flag: str, known: Collection[str]) -> str:
    """As `did_you_mean` for an unknown flag, unless it is another library's name for one of the `known`."""
    ours = "--" + OTHER_NAMES.get(flag.removeprefix("--").replace("-", "_"), "").replace("_", "-")
    return f" Surefoot's counterpart is {ours}." if ours in known else did_you_mean(flag, known)


def value_of(name: str, text: Any) -> Any:
    """A flag's text as the value of the setting `name`. `Config` reads numbers, and checks everything."""
    if name == "wrappers":
        values = [parse(item, "--wrappers") if item.lstrip()[:1] in "[{" or ": " in item else item for item in text]
        return [wrapper for value in values for wrapper in (value if isinstance(value, list) else [value])]
    if name == "env_kwargs":
        if not isinstance(keywords := parse(text, "--env-kwargs"), dict):
            raise ConfigError(f"--env-kwargs cannot be {text!r:.80}. Write it as '{{name: value, other: value}}'.")
        return keywords
    if isinstance(text, list):
        return ",".join(text)
    optional = type(None) in typing.get_args(Config.model_fields[name].annotation)
    return None if optional and str(text).lower() in ("none", "null") else text


def settings_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings among parsed arguments."""
    return {name: value_of(name, text) for name, text in vars(arguments).items() if name in Config.model_fields}


def add_task(parser: argparse.ArgumentParser) -> None:
    """Give `parser` the environment to train on, and the preset or file that its settings are laid over."""
    parser.add_argument("environment", nargs="?", metavar="ENV", help=Config.model_fields["env"].description)
    parser.add_argument("--preset", metavar="NAME", help="Start from a preset; `surefoot presets` lists them.")
    parser.add_argument("--config", metavar="FILE", help="Start from a YAML file of settings.")


def task_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those arguments and the settings, as keywords."""
    environment = arguments.environment
    settings = {"env": environment} | settings_of(arguments)
    if environment not in (None, settings["env"]):
        raise ConfigError(f"Both {environment!r} and {settings['env']!r} name the environment. Give one.")
    if (environment or "").endswith((".yaml", ".yml")):
        command = command_line(arguments.command, "--config", environment)
        raise ConfigError(f"That is a file of settings. Use: {command}")
    return settings | {"preset": arguments.preset, "config": arguments.config}


def add_run(parser: argparse.ArgumentParser, meaning: str = "A run folder.") -> None:
    """Give `parser` a run folder to work on, and the flag that trusts it."""
    parser.add_argument("run", metavar="RUN", help=meaning)
    parser.add_argument("--trust", action="store_true", help="Import the code that the run refers to.")


def add_playing(parser: argparse.ArgumentParser, episodes: int) -> None:
    """Give `parser` the flags of a command that plays a run's policy, by default for so many `episodes`."""
    parser.add_argument("--episodes", type=int, default=episodes, metavar="N", help=f"Episodes to play. [{episodes}]")
    parser.add_argument("--seed", type=int, default=0, dest="episode_seed", metavar="N", help="Seeds the episodes. [0]")
    parser.add_argument("--sample", action="store_true", help="Sample actions, in place of taking the likeliest.")
    parser.add_argument("--checkpoint", choices=["best", "latest"], default="best", help="Which policy plays. [best]")


def playing_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those flags, `--trust` and the settings, as keywords."""
    own = {name: getattr(arguments, name) for name in ("episodes", "sample", "checkpoint", "trust")}
    return own | {"seed": arguments.episode_seed} | settings_of(arguments)
