"""A trial: an ordinary run that is taken to its end from wherever an earlier attempt left it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from surefoot.envs.worker import CLOSE_SECONDS
from surefoot.errors import RunError
from surefoot.runs.files import write_atomically
from surefoot.runs.folder import LOCK, SUMMARY, Run, has_begun
from surefoot.runs.trust import CODE
from surefoot.training import api
from surefoot.training.view import View

FREE_TO_CHANGE = ("workers", "checkpoint_seconds", "step_timeout", "restarts", "ray")  # they decide no result
_RESUMED = "resumed.json"


@dataclass(frozen=True)
class Recipe:
    """The arguments of `train`, apart from the seed and the folder."""

    preset: str | None
    settings: dict[str, Any]


class _Silent(View):
    """A run's alerts all say how to resume it, and a trial goes on only with its study."""

    def alert(self, message: str) -> None:
        pass


def is_finished(folder: Path) -> bool:
    return (folder / SUMMARY).exists()


def resumed_after(folder: Path) -> list[int]:
    """The iterations after which the trial went on in another process."""
    return json.loads((folder / _RESUMED).read_bytes()) if (folder / _RESUMED).exists() else []


def finish_trial(recipe: Recipe, seed: int, folder: Path, steps: int | None = None) -> None:
    """Train in `folder`: from its latest checkpoint if it has one, and otherwise from the start.

    With `steps`, the trial ends there, and a later call can take it further.
    """
    from surefoot.training.resuming import checkpoint_to_resume

    until: dict[str, Any] = {"steps": steps} if steps else {}
    if folder.exists():
        _wait_for_writer(folder)
    if not has_begun(folder):
        api.train(preset=recipe.preset, seed=seed, out=folder, quiet=_Silent(), **recipe.settings | until)
    elif not is_finished(folder) or (steps and Run(folder).steps < steps):
        if latest := checkpoint_to_resume(folder):
            iterations = [*resumed_after(folder), int(latest.tensors["iterations"])]
            write_atomically(folder / _RESUMED, json.dumps(iterations).encode())
        named = {name: value for name, value in recipe.settings.items() if name in (*CODE, *FREE_TO_CHANGE)}
        api.resume(folder, quiet=_Silent(), **named | until)


def _wait_for_writer(folder: Path) -> None:
    """The trials of a study that was killed take a moment to save and end."""
    try:
        with filelock.FileLock(folder / LOCK, timeout=2 * CLOSE_SECONDS):
            return
    except filelock.Timeout:
        raise RunError(f"Another process is writing {folder}. Wait for it, or stop it.") from None
