"""The file that a command writes for the user. It replaces only its own earlier output, and only with a whole file."""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from surefoot.errors import ConfigError, RunError
from surefoot.runs.files import write_atomically, writing


@dataclass(frozen=True)
class Output:
    """Where to write. The content must hold `mark`, by which the command knows the file for its own next time."""

    path: Path
    mark: str

    @classmethod
    def claim(cls, out: str | os.PathLike[str], command: str, suffixes: tuple[str, ...]) -> Self:
        """Refuse a name that cannot be used, before any work is done."""
        output = cls(Path(out).expanduser(), f"Written by surefoot {command}, which may replace it.")
        if output.suffix not in suffixes:
            raise ConfigError(f"{command} cannot write {out}. Give a file name that ends in {' or '.join(suffixes)}.")
        with writing(output.path):
            if output.path.exists() and not output._is_replaceable():
                raise RunError(f"{out} already exists, and Surefoot never overwrites your files. Choose another name.")
        return output

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def write(self, content: bytes) -> None:
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, content)

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """A path for content that is too large to hold. It takes the output's place if the block succeeds."""
        path = self.path.absolute()  # an environment may change the working directory
        with writing(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
                yield (draft := Path(folder, f"draft{self.suffix}"))
                draft.replace(path)

    def _is_replaceable(self) -> bool:
        if not self.path.is_file():
            return False
        if not self.path.stat().st_size:
            return True
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(self.mark.encode()) >= 0
