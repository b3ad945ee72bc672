"""The user's own code, packed for nodes that do not have it.

That is each module that this program has imported from outside Python's and pip's folders: a lone file as it is, and a
package whole, with its data.
"""

import json
import os
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from surefoot import references
from surefoot.envs.source import Source, registered, split_wrapper
from surefoot.errors import EnvError

MAX_PACKAGE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Parcel:
    """Paths are text, since the node may have another operating system."""

    folders: dict[str, dict[str, bytes]]  # those that modules were imported from, each with the files of those modules
    named_files: dict[str, tuple[str, str]]  # each file.py as it was written, with its folder and its name

    @classmethod
    def pack(cls, sources: Iterable[Source]) -> Self:
        """All that has been imported so far, and whatever `sources` refer to."""
        for source in sources:
            _import_code(source)
        named = references.named_files
        folders: dict[str, dict[str, bytes]] = {}
        for path in dict.fromkeys([*_own_modules(), *named.values()]):
            folders.setdefault(str(path.parent), {}).update(_contents(path))
        return cls(folders, {home: (str(path.parent), path.name) for home, path in named.items()})

    def unpack(self, scratch: Path) -> None:
        """Let this process and its children import the code: where it was, if this node has the same files there."""
        places = {}
        for number, (folder, files) in enumerate(self.folders.items()):
            places[folder] = Path(folder)
            if not all(_holds(places[folder] / name, content) for name, content in files.items()):
                places[folder] = scratch / f"code-{number}"
                for name, content in files.items():
                    (places[folder] / name).parent.mkdir(parents=True, exist_ok=True)
                    (places[folder] / name).write_bytes(content)
        sys.path[:0] = map(str, places.values())
        moved = {}
        for home, (folder, name) in self.named_files.items():
            origin = str(Path(folder, name))
            moved[home] = moved[origin] = origin, str(places[folder] / name)
        os.environ[references.MOVED_FILES] = json.dumps(moved)


def _import_code(source: Source) -> None:
    """Only a worker process may have made a copy so far."""
    spec = registered(source.env) if isinstance(source.env, str) else None
    for target in (source.env, spec and spec.entry_point, *(split_wrapper(wrapper)[0] for wrapper in source.wrappers)):
        if isinstance(target, str) and ":" in target and not references.is_local(target):
            references.import_home(target.rpartition(":")[0])


def _own_modules() -> Iterator[Path]:
    """The file or folder of each top-level module that is not installed. Every node has a Surefoot of its own."""
    homes = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages(), site.getusersitepackages()]
    installed = [Path(home).resolve() for home in homes]
    for name, module in list(sys.modules.items()):
        spec = None if "." in name or name == "surefoot" else getattr(module, "__spec__", None)
        if spec is not None:
            for place in spec.submodule_search_locations or [spec.origin] * spec.has_location:
                path = Path(place).absolute()
                is_installed = "site-packages" in path.parts or any(map(path.resolve().is_relative_to, installed))
                if path.name.partition(".")[0] == name and path.exists() and not is_installed:
                    yield path


def _contents(module: Path) -> dict[str, bytes]:
    """The files of a module by their paths from its folder, apart from caches and hidden ones."""
    contents, size = {}, 0
    for path in module.rglob("*") if module.is_dir() else [module]:
        name = PurePosixPath(*path.relative_to(module.parent).parts)
        if path.is_file() and not any(part.startswith(".") or part == "__pycache__" for part in name.parts):
            if (size := size + path.stat().st_size) > MAX_PACKAGE_BYTES:
                limit = f"{MAX_PACKAGE_BYTES // 2**20} MiB"
                warnings.warn(f"{module} is over {limit} and is not sent. Install it on every node.", stacklevel=1)
                return {}
            try:
                contents[str(name)] = path.read_bytes()
            except OSError as error:
                raise EnvError(f"{path} cannot be sent to the nodes: {error.strerror}. Move it away.") from None
    return contents


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
