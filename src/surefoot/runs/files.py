"""Writing files so that a crash or a full disk leaves the old content whole, and no file of the user's is lost."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from surefoot.errors import ConfigError, RunError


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


def claim_output(path: Path, command: str, suffixes: tuple[str, ...]) -> str:
    """Refuse a name that `command` cannot use, and return the mark by which it knows the file for its own next time."""
    mark = f"Written by surefoot {command}, which may replace it."
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"{command} cannot write {path}. Give a file name that ends in {' or '.join(suffixes)}.")
    with writing(path):
        if path.exists() and not _is_replaceable(path, mark):
            raise RunError(f"{path} already exists, and Surefoot never overwrites your files. Choose another name.")
    return mark


def _is_replaceable(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    if not path.stat().st_size:
        return True
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(mark.encode()) >= 0


def write_output(path: Path, content: bytes) -> None:
    """Write a claimed file, and make the folders above it."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
