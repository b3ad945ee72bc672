"""Where settings come from: defaults, then a preset or a file, then flags or keywords."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.config.defaults import BUDGETS
from surefoot.config.files import read_settings
from surefoot.config.presets import preset_settings
from surefoot.config.settings import Config
from surefoot.errors import ConfigError

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

# What a preset's algorithm implies. Choosing another algorithm over the preset brings that one's own values.
_OF_ALGORITHM = ("objective", "advantage", "critic", "whole_episodes", "epochs", "minibatch_size")
_NOT_FOR_TRPO = ("shared", "update")


class Request(NamedTuple):
    """The settings that were given, and the names of those that the user wrote, as opposed to a preset."""

    settings: dict[str, Any]
    typed: list[str]


def gather(preset: str | None, config: ConfigLike | None, keywords: dict[str, Any]) -> Request:
    """Lay the sources over one another, and check each value."""
    if isinstance(config, str | os.PathLike):
        from_file = read_settings(path := Path(config))
        try:
            config = Config(**from_file)
        except ConfigError as error:
            raise ConfigError(f"In {path}: {error}") from None
    written = overlay(config.given() if isinstance(config, Config) else dict(config or {}), keywords)
    base = preset_settings(preset) if preset else {}
    if written.get("algorithm", base.get("algorithm")) != base.get("algorithm"):
        dropped = _OF_ALGORITHM + (_NOT_FOR_TRPO if written["algorithm"] == "trpo" else ())
        base = {name: value for name, value in base.items() if name not in dropped}
    return Request(Config(**overlay(base, written)).given(), list(written))


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes`. A new budget replaces the old one, whatever their units."""
    replaced = BUDGETS if any(changes.get(name) for name in BUDGETS) else ()
    return {name: value for name, value in base.items() if name not in replaced} | changes
