"""Errors that a user can fix. Each message names the cause and the remedy."""

import difflib
import importlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from typing import Any

# Box2D has no wheel for Python 3.14, and its build does not say that it needs SWIG.
BOX2D = 'pip install swig setuptools && pip install --no-build-isolation "gymnasium[box2d]"'


class SurefootError(Exception):
    """The base of every error that the command line prints without a traceback."""


class ConfigError(SurefootError, ValueError):
    """A setting, or the file that holds it, cannot be used."""


class EnvError(SurefootError):
    """The environment cannot be made, or it failed."""


class RunError(SurefootError):
    """A run folder cannot be read or written."""


class UntrustedError(RunError):
    """A run refers to code that the user has not named. The command line adds a command of its own to `reason`."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class DivergedError(SurefootError):
    """An update produced NaN or infinity."""


def require(module: str, extra: str) -> Any:
    """Import a module that comes with an optional extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(f"This needs {error.name}, of the `{extra}` extra: {install_command(extra)}") from error


def install_command(extra: str) -> str:
    """The command that adds an extra. It names the packages, since an install from a wheel or a URL has no folder."""
    from importlib import metadata

    try:
        entries = [entry.partition(";") for entry in metadata.requires("surefoot") or ()]
    except metadata.PackageNotFoundError:  # a checkout that is only on the path
        entries = []
    packages = [package.strip() for package, _, marker in entries if re.search(f"extra == .{extra}.$", marker)]
    return "pip install " + " ".join(f'"{package}"' for package in packages or [f".[{extra}]"])


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `name`, with a leading space; empty if none is near."""
    by_lowercase = {option.lower(): option for option in known}
    near = difflib.get_close_matches(name.lower(), by_lowercase, n=3)
    return f" Did you mean {' or '.join(by_lowercase[option] for option in near)}?" if near else ""


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a name from a run or a file cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def command_line(*arguments: object) -> str:
    """A `surefoot` command that can be pasted into this system's shell."""
    words = ["surefoot"]
    for argument in arguments:
        like_a_flag = isinstance(argument, os.PathLike) and os.fspath(argument).startswith("-")
        words.append(f".{os.sep}{argument}" if like_a_flag else str(argument))
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
