"""Errors that a user can fix. Each message names the cause and the remedy."""

import difflib
import os
import shlex
import subprocess
from collections.abc import Iterable


class SurefootError(Exception):
    """The base of every error that the command line prints without a traceback."""


class ConfigError(SurefootError, ValueError):
    """A setting, or the file that holds it, cannot be used."""


class EnvError(SurefootError):
    """The environment cannot be made, or it failed."""


class RunError(SurefootError):
    """A run folder cannot be read or written."""


class DivergedError(SurefootError):
    """An update produced NaN or infinity."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `name`, with a leading space; empty if none is near."""
    by_lowercase = {option.lower(): option for option in known}
    near = difflib.get_close_matches(name.lower(), by_lowercase, n=3)
    return f" Did you mean {' or '.join(by_lowercase[option] for option in near)}?" if near else ""


def command_line(*arguments: object) -> str:
    """A `surefoot` command that can be pasted into this system's shell."""
    words = ["surefoot", *map(str, arguments)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
