"""Copying a trial's run folder between the node that trains it and the machine that keeps the study."""

from pathlib import Path

from surefoot.runs.files import write_atomically, writing
from surefoot.runs.folder import EVENTS, SUMMARY

Files = dict[str, bytes]


def _stage(name: str) -> int:
    """A checkpoint counts on the logs, and a summary says that all the rest is there."""
    return 2 if name == SUMMARY else int(name.endswith(".safetensors"))


def _paths(folder: Path) -> list[Path]:
    """Last stage first. Hidden files are locks and partial writes."""
    paths = [path for path in folder.glob("*") if path.is_file() and not path.name.startswith(".")]
    return sorted(paths, key=lambda path: -_stage(path.name))


def read_folder(folder: Path) -> Files:
    """Files that can be resumed from, even while a run writes. One that it renames meanwhile raises OSError."""
    return {path.name: path.read_bytes() for path in _paths(folder)}


def write_folder(folder: Path, files: Files) -> None:
    """Make `folder` hold this run, in an order that leaves one that can be resumed at any moment.

    Other files stay, such as an export that the user has made meanwhile.
    """
    with writing(folder):
        (folder / SUMMARY).unlink(missing_ok=True)
        for name in sorted(files, key=_stage):
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / Path(name).name, files[name])
        for path in [*folder.glob("*.safetensors"), *folder.glob(EVENTS)]:
            if path.name not in files:
                path.unlink()
