"""The file that a command writes for the user. It replaces only its own earlier output, and only with a whole file."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from surefoot.paths import user_path
from surefoot.runs.files import claim_output, write_output, writing


@dataclass(frozen=True)
class Output:
    """Where to write. The content must hold `mark`, by which the command knows the file for its own next time."""

    path: Path
    mark: str

    @classmethod
    def claim(cls, out: str | os.PathLike[str], command: str, suffixes: tuple[str, ...]) -> Self:
        """Refuse a name that cannot be used, before any work is done."""
        path = user_path(out)
        return cls(path, claim_output(path, command, suffixes))

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def write(self, content: bytes) -> None:
        write_output(self.path, content)

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """A path for content that is too large to hold. It takes the output's place if the block succeeds."""
        path = self.path.absolute()  # an environment may change the working directory
        with writing(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
                yield (draft := Path(folder, f"draft{self.suffix}"))
                draft.replace(path)
