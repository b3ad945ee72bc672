"""Checkpoints: one safetensors file each, whose header holds a JSON description and a checksum. Nothing is pickled."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from surefoot.config.files import plain
from surefoot.config.settings import Config
from surefoot.envs import spaces
from surefoot.envs.probe import Facts
from surefoot.errors import ConfigError, RunError
from surefoot.paths import user_path
from surefoot.policy.player import Policy
from surefoot.policy.statistics import Moments
from surefoot.runs.files import write_atomically

FORMAT = 1
BEST, LATEST, PREVIOUS = "best.safetensors", "latest.safetensors", "previous.safetensors"


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _checksum(description: str, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint that has been read and found whole."""

    path: Path
    settings: dict[str, Any]
    facts: Facts
    notes: dict[str, Any]
    tensors: dict[str, np.ndarray]

    def policy(self) -> Policy:
        """The policy, which every checkpoint holds."""

        def under(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

        observations, values = (under(f"policy/{name}/") for name in ("observations", "values"))
        return Policy(
            under("policy/weights/"),
            Moments(**observations) if observations else None,
            Moments(**values) if values else None,
        )

    def fill[Tree](self, template: Tree) -> Tree:
        """A tree like `template`, with each leaf read by its name."""

        def read(path: Any, leaf: Any) -> Any:
            tensor = self.tensors.get(_name(path))
            if tensor is None or tensor.shape != np.shape(leaf):
                raise RunError(f"{self.path} has no {_name(path)} that fits these settings. Resume with the run's own.")
            return tensor.item() if isinstance(leaf, int | float) else tensor

        return jax.tree_util.tree_map_with_path(read, template)


def write(path: Path, tree: Any, settings: dict[str, Any], facts: Facts, notes: dict[str, Any]) -> None:
    """Save a tree of arrays, named by their paths in it. A replaced latest checkpoint becomes the previous one."""
    tensors = {_name(key): np.array(leaf, order="C") for key, leaf in jax.tree_util.tree_leaves_with_path(tree)}
    environment = {
        "observation_space": spaces.to_json(facts.observation_space),
        "action_space": spaces.to_json(facts.action_space),
        "mask_source": facts.mask_source,
    }
    description = json.dumps({"settings": plain(settings), "environment": environment, "notes": notes})
    header = {"format": str(FORMAT), "description": description, "sha256": _checksum(description, tensors)}
    previous = path.with_name(PREVIOUS) if path.name == LATEST else None
    write_atomically(path, safetensors.numpy.save(tensors, header), previous)


def read(path: Path) -> Checkpoint:
    """Read a checkpoint, refusing one that is cut short, altered or from a newer version."""
    try:
        path.open("rb").close()  # safetensors reports every failure to open as a missing file
        with safetensors.safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if int(header["format"]) > FORMAT:
            raise RunError(f"{path} has format {header['format']}, and this Surefoot reads up to {FORMAT}. Upgrade it.")
        if header["sha256"] != _checksum(header["description"], tensors):
            raise ValueError("its checksum does not match")
        description = json.loads(header["description"])
        environment = description["environment"]
        observation_space, action_space = (
            spaces.from_json(environment[f"{r}_space"]) for r in ("observation", "action")
        )
        facts = Facts(observation_space, action_space, environment["mask_source"])
        Config(**description["settings"])
        return Checkpoint(path, description["settings"], facts, description["notes"], tensors)
    except RunError:
        raise
    except ConfigError as error:
        raise RunError(f"{path} has settings that this Surefoot does not know. Upgrade it. {error}") from error
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror or error}. Check its permissions.") from error
    except Exception as error:  # a file can be wrong in any way
        later = (LATEST, PREVIOUS) if path.name == BEST else (PREVIOUS,) if path.name == LATEST else ()
        fallback = next((name for name in later if path.with_name(name).exists()), None)
        remedy = f", or move it away to fall back on {fallback}" if fallback else ""
        raise RunError(f"{path} is damaged ({error}). Restore it from a copy{remedy}.") from error


def has_latest(folder: Path) -> bool:
    """Whether the run has a checkpoint to resume from."""
    return any((folder / name).exists() for name in (LATEST, PREVIOUS))


def read_latest(folder: Path) -> Checkpoint:
    """The checkpoint that a run resumes from."""
    return _read_first(folder, (LATEST, PREVIOUS))


def read_for_agent(folder: Path, which: str) -> Checkpoint:
    """The `best` or the `latest` checkpoint. A run that has not been evaluated has only the latter."""
    if which not in ("best", "latest"):
        raise RunError(f"There is no checkpoint {which!r}. Choose best or latest.")
    return _read_first(folder, (BEST, LATEST, PREVIOUS) if which == "best" else (LATEST, PREVIOUS))


def _read_first(folder: Path, names: tuple[str, ...]) -> Checkpoint:
    folder = user_path(folder)
    for name in names:
        try:
            return read(folder / name)
        except RunError as error:
            if not isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                raise
    problem = "holds no checkpoint" if folder.is_dir() else "is not a folder"
    raise RunError(f"{folder} {problem}. Give the run folder that `surefoot train` printed.")
