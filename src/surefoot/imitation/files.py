"""Demonstrations on disk, as named arrays with a row a step: `.npz` files with no pickle, and Minari datasets."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.envs.probe import Facts
from surefoot.envs.spaces import Address
from surefoot.errors import ConfigError, RunError, SurefootError, require
from surefoot.paths import user_path
from surefoot.runs.files import write_atomically, writing

Arrays = dict[str, np.ndarray]

_SAMPLE_NUMBERS = 2**16
_WORTHWHILE_SHARE = 0.8  # of its size, to which compressing must bring an array


def field(name: str, address: Address) -> str:
    """The name of the array that holds one part of a nested observation or action: `observations/arm/0`."""
    return "/".join(map(str, (name, *address)))


def joined(episodes: list[Arrays]) -> Arrays:
    """Episodes one after another. They are emptied on the way, so that the data is not held twice."""
    return {name: np.concatenate([episode.pop(name) for episode in episodes]) for name in list(episodes[0])}


def refuse_existing(path: Path) -> None:
    """Raise unless `path` is free for a new file."""
    if os.path.lexists(path):
        raise RunError(f"{path} already exists, and Surefoot never overwrites. Choose another out.")


def write(path: Path, arrays: Arrays) -> None:
    """Write a new `.npz` whole, or not at all."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            archive.compression = zipfile.ZIP_DEFLATED if _shrinks(array) else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
    refuse_existing(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())


def _shrinks(array: np.ndarray) -> bool:
    """Frames and flags do. Real numbers hardly do, and to try takes longer than to record them."""
    sample = array[len(array) // 2 :].flat[:_SAMPLE_NUMBERS].tobytes()
    return len(zlib.compress(sample, 1)) < _WORTHWHILE_SHARE * len(sample)


def read(source: Any, facts: Facts) -> Arrays:
    """The arrays of an `.npz`, of a mapping like one, or of a Minari dataset: its folder, its local id or itself."""
    if isinstance(source, Mapping):
        return {str(name): _entry(source, name) for name in source}
    if hasattr(source, "iterate_episodes"):
        return _from_minari(source, facts)
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"{source!r:.80} holds no demonstrations. Give an .npz file or a Minari dataset.")
    path = user_path(source)
    if path.is_file():
        return _read_npz(path)
    if not path.exists() and re.fullmatch(r"[-\w/]+-v\d+", os.fspath(source)):
        path = require("minari.storage", "demos").get_dataset_path(os.fspath(source))
        if not path.exists():
            raise ConfigError(
                f"There is no Minari dataset in {path}, and Surefoot downloads none. Run: minari download {source}"
            )
    if not path.exists():
        raise ConfigError(f"There is no file {path}. Give an .npz file, as `surefoot record` writes.")
    return _read_minari(path, facts)


def _read_npz(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: _entry(archive, name) for name in archive.files}
    except zipfile.BadZipFile as error:
        raise ConfigError(
            f"{path} is not an .npz file, or is cut short. Write one with numpy.savez, or with `surefoot record`."
        ) from error
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror or error}. Check its permissions.") from error


def _entry(arrays: Mapping[Any, Any], name: Any) -> np.ndarray:
    try:
        return np.asarray(arrays[name])
    except Exception as error:  # a file can be wrong in any way
        raise ConfigError(
            f"`{name}` of the demonstrations cannot be read as an array ({error}). Store numbers with a row a step, and"
            " each part of a Dict or Tuple as an array of its own, such as `observations/position`."
        ) from error


def _read_minari(folder: Path, facts: Facts) -> Arrays:
    data = next((path for path in (folder / "data", folder) if (path / "metadata.json").is_file()), None)
    if data is None:
        raise ConfigError(f"{folder} is a folder, but no Minari dataset. Give one, or an .npz file.")
    minari = require("minari", "demos")
    try:
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(data)
        if not {"observation_space", "action_space"} <= metadata.keys():  # Minari would import what the dataset names
            raise ValueError("it does not list its spaces")
        return _from_minari(minari.MinariDataset(data), facts)
    except SurefootError:
        raise
    except Exception as error:
        raise ConfigError(
            f"Cannot read the Minari dataset in {folder}: {error}. If you trust it and Minari can load it, pass the"
            " loaded dataset to surefoot.imitate."
        ) from error


def _from_minari(dataset: Any, facts: Facts) -> Arrays:
    episodes = []
    for episode in dataset.iterate_episodes():
        steps = len(episode.rewards)
        arrays = dict(_parts("actions", episode.actions))
        for name, array in _parts("observations", episode.observations):
            arrays[name], arrays[f"final_{name}"] = array[:steps], array[steps:]
        last = np.arange(steps) == steps - 1
        terminated = last & np.asarray(episode.terminations, bool)
        arrays |= {"rewards": episode.rewards, "terminated": terminated, "truncated": last & ~terminated}
        if facts.mask_source == "info" and (mask := (episode.infos or {}).get("action_mask")) is not None:
            arrays["masks"] = facts.actions.flatten_mask(mask, steps + 1)[:steps]
        episodes.append(arrays)
    if not episodes:
        raise ConfigError("The Minari dataset holds no episode. Give one that does.")
    return joined(episodes)


def _parts(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _parts(field(name, (key,)), part)
    else:
        yield name, np.asarray(value)
