"""Settings as YAML: reading what people type, and writing what a run used."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, events

from surefoot import references
from surefoot.config.settings import Config
from surefoot.envs.source import split_wrapper
from surefoot.errors import ConfigError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with every alias counted at its full size


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1000
    return yaml


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a YAML file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    settings = parse(content, str(path))
    if settings is None:
        return {}
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} must hold settings, one `name: value` a line.")
    empty: dict[str, Any] = {"env_kwargs": {}, "wrappers": []}  # when every line under them is commented out
    return {str(name): empty.get(name) if value is None else value for name, value in settings.items()}


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a YAML file, each checked."""
    settings = read_settings(path)
    try:
        return Config(**settings).given()
    except ConfigError as error:
        raise ConfigError(f"In {path}: {error}") from None


def parse(content: bytes | str, origin: str) -> Any:
    """A YAML value, within the limits on size and nesting. `origin` names it in errors."""
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{origin} is over the limit of {MAX_BYTES // 1024} KiB. Keep data in files of its own.")
    try:
        _check_limits(content, origin)
        return _yaml().load(content)
    except ConfigError:
        raise
    except Exception as error:  # besides YAMLError, a bad tag or directive raises all sorts
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise ConfigError(
            f"{origin}{where} is not valid YAML: {problem}. Write `name: value` with a plain colon and a plain space"
            " (not a no-break one), indent with spaces, and save as UTF-8."
        ) from error


def _check_limits(content: bytes | str, origin: str) -> None:
    """Measure the document as it would be with its aliases expanded, without building it."""
    values = 0
    anchored: dict[str, tuple[int, int]] = {}  # each anchor's number of values and height
    opened: list[list[Any]] = []  # of each open collection: its anchor, the values before it, its height so far
    for event in _yaml().parse(content):
        height = 0
        if isinstance(event, events.CollectionStartEvent):
            opened.append([event.anchor, values, 0])
            anchored[event.anchor] = (MAX_VALUES, 0)  # an alias to a collection that is still open never ends
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before, height = opened.pop()
            height += 1
            anchored[anchor] = (values - before, height)
        elif isinstance(event, events.AliasEvent):
            size, height = anchored.get(event.anchor, (1, 0))
            values += size
        elif isinstance(event, events.ScalarEvent):
            values += (size := 1 + len(event.value) // 16)  # or aliases could multiply one long text
            anchored[event.anchor] = (size, 0)
        if opened:
            opened[-1][2] = max(opened[-1][2], height)
        if values > MAX_VALUES or len(opened) + height > MAX_DEPTH:
            raise ConfigError(
                f"{origin} is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels, counting what its"
                " aliases stand for. Keep data in files of its own."
            )


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as JSON's types, with code replaced by references and other objects by placeholders."""
    stored = {name: _plain(value, code=name != "env_kwargs") for name, value in settings.items()}
    if "wrappers" in settings:
        parts = [split_wrapper(wrapper) for wrapper in settings["wrappers"]]
        named = [(_plain(target, code=True), _plain(keywords, code=False)) for target, keywords in parts]
        stored["wrappers"] = [{name: keywords} if keywords else name for name, keywords in named]
    return stored


def _plain(value: Any, code: bool) -> Any:
    """Among keyword arguments a reference would come back as mere text, so there `code` is false."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return references.anchor(value) if code and isinstance(value, str) else value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(item, code) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, code) for item in value]
    return references.describe(value) if code else references.placeholder(value)


def placeholders(value: Any) -> list[str]:
    """What stands in, anywhere within a plain value, for objects that a run could not store."""
    if isinstance(value, dict):
        return placeholders([*value, *value.values()])
    if isinstance(value, list | tuple):
        return [found for item in value for found in placeholders(item)]
    return [value] if isinstance(value, str) and references.is_placeholder(value) else []


def to_yaml(settings: dict[str, Any]) -> str:
    """Settings as the text of a file that `read_settings` reads back."""
    text = io.StringIO()
    yaml = _yaml()
    stored = plain(settings)
    # Innermost collections go on one line each, unless the settings themselves are the innermost.
    yaml.default_flow_style = None if any(isinstance(value, list | dict) for value in stored.values()) else False
    yaml.dump(stored, text)
    return text.getvalue()
