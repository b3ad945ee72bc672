"""Where settings come from: defaults, then a preset or a file, then flags or keywords."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.config.defaults import BUDGETS
from surefoot.config.files import placeholders, read_config
from surefoot.config.presets import preset_settings
from surefoot.config.relevance import ignored_settings
from surefoot.config.settings import Config
from surefoot.errors import ConfigError

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

# What an algorithm implies. Choosing another algorithm over a preset or a file brings that one's own values.
_OF_ALGORITHM = ("objective", "advantage", "critic", "whole_episodes", "epochs", "minibatch_size")
_NOT_FOR_TRPO = ("shared", "update")


class Request(NamedTuple):
    """The settings that were given, and the names of those that the user wrote, as opposed to a preset."""

    settings: dict[str, Any]
    typed: list[str]


def gather(preset: str | None, config: ConfigLike | None, keywords: dict[str, Any]) -> Request:
    """Lay the sources over one another, and check each value."""
    if isinstance(config, str | os.PathLike):
        from_file = read_config(Path(config).expanduser())
    else:
        from_file = (config if isinstance(config, Config) else Config(**config or {})).given()
    for name in from_file.keys() - keywords.keys():
        if objects := placeholders(from_file[name]):
            raise ConfigError(f"{name} holds {objects[0]}, which a run could not store. Give {name} again.")
    folders = {name: Path(keywords[name]) for name in keywords if isinstance(keywords[name], os.PathLike)}
    keywords = Config(**keywords | folders).given()  # a Run stands for its folder
    written = overlay(_beneath(from_file, keywords), keywords)
    base = _beneath(preset_settings(preset), written) if preset else {}
    if "num_envs" in written:  # whoever sets it may have no more copies to give
        base.pop("eval_num_envs", None)
    return Request(Config(**overlay(base, written)).given(), _typed(from_file, keywords))


def _beneath(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` without what followed from its algorithm, if `changes` chooses another."""
    if not _switches_algorithm(base, changes):
        return base
    dropped = {*_OF_ALGORITHM, *(("shared", "update") if changes["algorithm"] == "trpo" else ())}
    return {name: value for name, value in base.items() if name not in dropped}


def _switches_algorithm(base: dict[str, Any], changes: dict[str, Any]) -> bool:
    return "algorithm" in base and changes.get("algorithm", base["algorithm"]) != base["algorithm"]


def _typed(from_file: dict[str, Any], keywords: dict[str, Any]) -> list[str]:
    """The settings that must have an effect. A keyword may override a file by making one of its settings idle."""
    if not from_file or _switches_algorithm(from_file, keywords):
        return list(keywords)
    alone, both = (ignored_settings(Config(**given), continuous=True) for given in (from_file, from_file | keywords))
    return list({name: None for name in from_file if name in alone or name not in both} | keywords)


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes`. A new budget replaces the old one, whatever their units."""
    replaced = BUDGETS if any(changes.get(name) for name in BUDGETS) else ()
    return {name: value for name, value in base.items() if name not in replaced} | changes
