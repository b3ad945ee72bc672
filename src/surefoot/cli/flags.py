"""Flags for settings, generated from `Config`."""

import argparse
import typing
from collections.abc import Iterable
from typing import Any

from surefoot.config.files import parse
from surefoot.config.settings import Config, group_of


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
            is_choice = typing.get_origin(field.annotation) is typing.Literal
            options["metavar"] = "|".join(typing.get_args(field.annotation)) if is_choice else "X"
            if typing.get_origin(field.annotation) is tuple:
                options["nargs"] = "+"
        shown = "" if field.default in (None, (), {}) else f" [{shown_default(name)}]"
        group.add_argument(f"--{name.replace('_', '-')}", help=f"{field.description}{shown}", **options)


def shown_default(name: str) -> str:
    """A setting's default, as it would be typed."""
    default = Config.model_fields[name].default
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default).lower()


def hyphenated(arguments: list[str]) -> list[str]:
    """The arguments with `--num_envs` spelt `--num-envs`, and with values such as -1e3 joined to their flags."""
    result: list[str] = []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if argument[:1] == "-" and argument[1:2].isdigit() and result and result[-1].startswith("--"):
            result[-1] += f"={argument}"
        else:
            result.append(flag.replace("_", "-") + equals + value if flag.startswith("--") else argument)
    return result


def value_of(name: str, text: Any) -> Any:
    """A flag's text as the value of the setting `name`. `Config` reads numbers, and checks everything."""
    if name == "wrappers":
        values = [parse(item, "--wrappers") if item.lstrip()[:1] in "[{" or ": " in item else item for item in text]
        return [wrapper for value in values for wrapper in (value if isinstance(value, list) else [value])]
    if name == "env_kwargs":
        return parse(text, "--env-kwargs")
    if isinstance(text, list):
        return ",".join(text)
    optional = type(None) in typing.get_args(Config.model_fields[name].annotation)
    return None if optional and str(text).lower() in ("none", "null") else text


def settings_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings among parsed arguments."""
    return {name: value_of(name, text) for name, text in vars(arguments).items() if name in Config.model_fields}


def add_run(parser: argparse.ArgumentParser) -> None:
    """Give `parser` a run folder to work on, and the flag that trusts it."""
    parser.add_argument("run", metavar="RUN", help="A run folder.")
    parser.add_argument("--trust", action="store_true", help="Import the code that the run refers to.")
