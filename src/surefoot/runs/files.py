"""Writing files so that a crash or a full disk leaves the old content whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from surefoot.errors import RunError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error that says what to do."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. Check the path, its"
            " permissions and the free space."
        ) from error


def write_atomically(path: Path, content: bytes, keep_old_as: Path | None = None) -> None:
    """Give `path` all of `content`, or leave it as it was."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            partial.unlink(missing_ok=True)  # a killed run may have left one; a link must not be followed
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if keep_old_as is not None and path.exists():
                path.replace(keep_old_as)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
