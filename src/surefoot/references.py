"""References to users' code: `module:name` or `path/to/file.py:name`. A run stores these, never code."""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from surefoot.errors import ConfigError, did_you_mean
from surefoot.paths import user_path

_FILE_MODULE_PREFIX = "_surefoot_file_"
MOVED_FILES = "SUREFOOT_MOVED_FILES"  # on a cluster's node, this variable holds what `_locate` answers, as JSON

named_files: dict[str, Path] = {}  # each Python file that has been imported by path, under that path as it was written


def placeholder(target: object) -> str:
    """What a run stores for an object that it cannot refer to."""
    return f"<object {getattr(target, '__name__', type(target).__name__).strip('<>')}>"


def is_placeholder(reference: str) -> bool:
    """Whether `reference` only describes an object, such as a lambda, that cannot be imported."""
    return reference.startswith("<object ")


def is_local(reference: str) -> bool:
    """Whether `reference` names a module that means something only in this process."""
    return reference.startswith(("__main__:", _FILE_MODULE_PREFIX))


def describe(target: object) -> str:
    """The reference that imports `target` in another process, or else a placeholder such as `<object lambda>`."""
    name = getattr(target, "__qualname__", None)
    module = sys.modules.get(getattr(target, "__module__", ""))
    if name is None or module is None or module.__name__ == "__main__" or getattr(module, name, None) is not target:
        return placeholder(target)
    return f"{module.__file__ if module.__name__.startswith(_FILE_MODULE_PREFIX) else module.__name__}:{name}"


def anchor(reference: str) -> str:
    """Make a file reference absolute, so that it means the same from any working directory."""
    home, _, name = reference.rpartition(":")
    return f"{_locate(home)[0]}:{name}" if home.endswith(".py") else reference


def _locate(home: str) -> tuple[Path, Path]:
    """A file's absolute path on the machine where the user named it, and on this one."""
    origin, here = json.loads(os.environ.get(MOVED_FILES, "{}")).get(home) or [user_path(home).resolve()] * 2
    return Path(origin), Path(here)


def import_home(home: str) -> ModuleType:
    """Import a module by name, looking in the working directory too, or a Python file by path."""
    try:
        if home.endswith(".py"):
            module = _import_file(path := _locate(home)[1])
            named_files[home] = path
            return module
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return importlib.import_module(home)
    except ConfigError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame for frame in frames if frame.name == "<module>"]
        where = f" (line {lines[0].lineno} of {lines[0].filename})" if lines else ""
        raise ConfigError(
            f"Cannot import {home!r}: {type(error).__name__}: {error}{where}. Check the name, and that Python can"
            " import it."
        ) from error


def _import_file(path: Path) -> ModuleType:
    name = _FILE_MODULE_PREFIX + hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    if name in sys.modules:
        return sys.modules[name]
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Check the path before the colon.")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.path.append(str(path.parent))  # for the file's own imports of its neighbors
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    cloudpickle.register_pickle_by_value(module)  # no other process could import it by this name
    return module


def load_callable(target: Any, built_in: Mapping[str, Any], kind: str) -> Callable[..., Any]:
    """The callable that `target` is, names in `built_in`, or refers to."""
    if not isinstance(target, str):
        return target
    if target in built_in:
        return built_in[target]
    home, _, name = target.rpartition(":")
    if not home:
        raise ConfigError(
            f"Unknown {kind} {target!r}.{did_you_mean(target, built_in)} Name your own as module:name or file.py:name."
        )
    module = import_home(home)
    if not callable(found := getattr(module, name, None)):
        raise ConfigError(f"{home} has no function or class {name!r}.{did_you_mean(name, dir(module))}")
    return found


@functools.cache
def parameter_names(function: Callable[..., Any]) -> frozenset[str]:
    """The names by which `function` takes arguments."""
    return frozenset(inspect.signature(function).parameters)


def call_by_name(function: Callable[..., Any], **offered: Any) -> Any:
    """Call `function` with those of the offered arguments that it names."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return function(**offered)
    for parameter in parameters:
        if parameter.name not in offered and parameter.default is parameter.empty:
            raise ConfigError(
                f"{describe(function)} asks for {parameter.name!r}. Its parameters can be: {', '.join(offered)}."
            )
    return function(
        **{parameter.name: offered[parameter.name] for parameter in parameters if parameter.name in offered}
    )
