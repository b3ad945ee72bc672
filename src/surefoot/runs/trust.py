"""A run folder may come from anyone, so the code that it refers to is imported only at the user's word.

The same goes for contacting the cluster that it names.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gymnasium as gym

from surefoot import references
from surefoot.config.files import placeholders
from surefoot.config.relevance import ADVANTAGE_READS, OBJECTIVE_READS
from surefoot.config.settings import Config
from surefoot.envs.jax_sources import GYMNAX
from surefoot.envs.source import split_wrapper
from surefoot.envs.wrappers import OWN
from surefoot.errors import UntrustedError, command_line

ENVIRONMENT = ("env", "env_kwargs", "wrappers")
CODE = (*ENVIRONMENT, "eval_env", "encoder", "objective", "advantage")
_GUARDED = (*CODE, "ray")

_HARMLESS_WRAPPERS = [name for name in gym.wrappers.__all__ if name != "RecordVideo"]  # it writes where it is told to
_HARMLESS_WRAPPERS += OWN
_IMPORTING_IDS = ("GymV21Environment", "GymV26Environment")  # they import whatever their env_id keyword names


def names_cluster(ray: str | None) -> bool:
    """Whether this value of `ray` would have us contact a Ray that is not our own."""
    return ray not in (None, "local")


def _foreign(name: str, value: Any) -> list[str]:
    """The references in a setting to anything that is neither built in nor registered."""
    if name == "wrappers":
        parts = [split_wrapper(wrapper) for wrapper in value]
        names = [str(target) for target, _ in parts if target not in _HARMLESS_WRAPPERS]
        return names + placeholders([keywords for _, keywords in parts])
    if name == "ray":
        return [value] * names_cluster(value)
    if name == "env_kwargs":
        return placeholders(value)
    if value is None or value in {"objective": OBJECTIVE_READS, "advantage": ADVANTAGE_READS}.get(name, ()):
        return []
    is_id = name.endswith("env") and ":" not in value.removeprefix(GYMNAX) and not references.is_placeholder(value)
    return [] if is_id and not value.startswith(_IMPORTING_IDS) else [value]


@dataclass(frozen=True)
class Unnamed:
    """The settings of a run that refer to code that the user has not named again, and cannot be used until then."""

    references: dict[str, list[str]]
    command: str
    folder: Path

    @classmethod
    def find(cls, stored: dict[str, Any], named: Iterable[str], trusted: bool, command: str, folder: Path) -> Self:
        # Config tidies values, and what it makes of them is what gets imported.
        config = Config(**{name: stored[name] for name in _GUARDED if name in stored})
        found = {name: _foreign(name, getattr(config, name)) for name in _GUARDED if name not in named}
        usable = {name for name, items in found.items() if trusted and not placeholders(items)}
        return cls({name: items for name, items in found.items() if items and name not in usable}, command, folder)

    def listing(self, names: Iterable[str]) -> str:
        """These settings, each with the code that it refers to."""
        return ", ".join(f"{name}={', '.join(self.references[name])!r}" for name in names)

    def remedies(self, needed: Iterable[str] = _GUARDED) -> list[str]:
        """The shell command, where there is one, and the Python call that would go ahead."""
        blocked = [name for name in needed if name in self.references]
        keyword, flag = ("start_from=", ["--start-from"]) if self.command == "train" else ("", [])
        call = f"surefoot.{'evaluate' if self.command == 'eval' else self.command}({keyword}{str(self.folder)!r}"
        if self._lost(blocked):
            return [f"{call}, {', '.join(f'{name}=...' for name in blocked)})"]
        shell = command_line(self.command, *flag, self.folder, *["--trust"] * bool(blocked))
        return [*[shell] * (self.command != "load"), f"{call}, trust=True)" if blocked else f"{call})"]

    def refuse(self, needed: Iterable[str] = _GUARDED) -> None:
        """Raise, with the command that would go ahead, if any of the `needed` settings is among these."""
        if not (blocked := [name for name in needed if name in self.references]):
            return
        listing, lost = self.listing(blocked), self._lost(blocked)
        cause = f"with code that is not built in ({listing}). A run does not store code, or import it unasked"
        if blocked == ["ray"]:
            cause = f"on a cluster ({listing}), which is not contacted unasked; ray=none goes on without it"
        reason = f"{self.folder} was trained {cause}. Name it again{'' if lost else ', or trust the run'}:"
        raise UntrustedError("\n  ".join([reason, *self.remedies(blocked)]), "" if lost else reason)

    def _lost(self, names: list[str]) -> bool:
        """Whether these settings held an object, such as a lambda, that no amount of trust can import."""
        return bool(placeholders([self.references[name] for name in names]))
