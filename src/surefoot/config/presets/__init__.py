"""Presets: named sets of settings, each a YAML file beside this one whose first line says what it is."""

from pathlib import Path
from typing import Any

from surefoot.config.files import read_settings
from surefoot.errors import ConfigError, did_you_mean

_FOLDER = Path(__file__).parent


def presets() -> dict[str, str]:
    """The name of each preset, with a line that describes it."""
    files = sorted(_FOLDER.glob("[!_]*.yaml"))
    return {file.stem: file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ") for file in files}


def preset_settings(name: str) -> dict[str, Any]:
    """A preset's settings, over the plain ones that keep it from drifting when Surefoot's defaults change."""
    if name not in presets():
        raise ConfigError(f"Unknown preset {name!r}.{did_you_mean(name, presets())} To list them: surefoot presets")
    return read_settings(_FOLDER / "_plain.yaml") | read_settings(_FOLDER / f"{name}.yaml")
