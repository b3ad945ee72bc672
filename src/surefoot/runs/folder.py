"""The run folder: making one, holding it while a run writes, and reading it back."""

import contextlib
import io
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import filelock
import numpy as np

from surefoot.config.files import parse, read_config, to_yaml
from surefoot.config.settings import Config
from surefoot.errors import ConfigError, RunError, command_line
from surefoot.paths import user_path
from surefoot.runs.files import write_atomically, writing

if TYPE_CHECKING:
    from surefoot.policy.agent import Agent

CONFIG, METRICS, EPISODES, SUMMARY, LOCK = "config.yaml", "metrics.jsonl", "episodes.csv", "summary.json", ".lock"
IMITATION = "imitation.json"
EVENTS = "events.out.tfevents.*.surefoot"
_HEADERS = {METRICS: b"", EPISODES: b"steps,copy,return,length\n"}
_DATA_ENTRY = re.compile(rb"^(env_kwargs|wrappers):.*(?:\n(?:[ -].*|\r?$))*", re.MULTILINE)
_STAND_INS = {b"env_kwargs": b"env_kwargs: {data: <object too large>}", b"wrappers": b"wrappers: [<object too large>]"}


@dataclass(frozen=True)
class Run(os.PathLike[str]):
    """A run folder. It can stand wherever a path is taken."""

    path: Path
    trained: "Agent | None" = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", user_path(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def agent(self) -> "Agent":
        """The best policy. On the Run that `train` returns, it has your environment and encoder at hand."""
        from surefoot.policy.agent import load

        return self.trained or load(self.path)

    @property
    def summary(self) -> dict[str, Any]:
        """How the run ended: `steps`, `seconds`, `score`, `solved` and more."""
        if (summary := self._json(SUMMARY)) is None:
            raise RunError(f"{self.path} has no summary. Finish it: {command_line('resume', self.path)}")
        return summary

    @property
    def imitation(self) -> dict[str, Any]:
        """If the run began as a clone, how that was made and how well it fitted. Resuming keeps it."""
        return self._json(IMITATION) or {}

    @property
    def steps(self) -> int:
        return self._ending("steps")

    @property
    def seconds(self) -> float:
        return self._ending("seconds")

    @property
    def score(self) -> float | None:
        return self._ending("score")

    @property
    def solved(self) -> bool:
        return self._ending("solved")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """A row for each iteration."""
        with self._whole_lines(METRICS) as lines:
            return [json.loads(line) for line in lines.decode().split("\n")[:-1]]

    @property
    def episodes(self) -> list[dict[str, float]]:
        """A row for each episode of training."""
        columns = self.episode_columns
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    @property
    def episode_columns(self) -> dict[str, np.ndarray]:
        """The same as an array for each column, which suits millions of episodes."""
        with self._whole_lines(EPISODES) as lines:
            names = (file := io.BytesIO(lines)).readline().decode().strip().split(",")
            is_empty = file.tell() == len(lines)
            table = np.empty((0, len(names))) if is_empty else np.loadtxt(file, delimiter=",", ndmin=2)
            return dict(zip(names, table.T, strict=True)) if lines else {}

    def _ending(self, name: str) -> Any:
        if name not in (summary := self.summary):
            raise RunError(f"{self.path / SUMMARY} is damaged (it has no {name}). Restore it from a copy.")
        return summary[name]

    def _json(self, name: str) -> dict[str, Any] | None:
        """The object in a file; None if there is no such file."""
        path = self.path / name
        try:
            if not isinstance(content := json.loads(path.read_bytes()), dict):
                raise ValueError("it holds no JSON object")
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            raise RunError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
        except (ValueError, RecursionError) as error:
            raise RunError(f"{path} is damaged ({error}). Restore it from a copy.") from error
        return content

    @contextlib.contextmanager
    def _whole_lines(self, name: str) -> Iterator[bytes]:
        """A running or killed run may have written only part of its last line."""
        path = self.path / name
        try:
            content = path.read_bytes()
            yield content[: content.rfind(b"\n") + 1]
        except (OSError, ValueError, TypeError) as error:
            raise RunError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error


def settings_to_show(folder: Path) -> dict[str, Any]:
    """The settings in a run's config.yaml, for those who only describe the run.

    A run writes `env_kwargs` and `wrappers` of any size. Where they pass the limits on YAML, a placeholder stands in.
    """
    path = folder / CONFIG
    try:
        return read_config(path)
    except ConfigError as error:
        if "is over the limit" not in str(error):
            raise
        content = path.read_bytes()
        for entry in sorted(_DATA_ENTRY.finditer(content), key=lambda entry: -len(entry[0])):
            content = content.replace(entry[0], _STAND_INS[entry[1]], 1)
            with contextlib.suppress(ConfigError, TypeError):
                return Config(**parse(content, str(path))).given()
        raise


def refuse_existing(path: Path) -> None:
    """Raise unless `path` is free for a new run."""
    with writing(path):
        if path.exists() and not _is_empty(path):
            resume = f", or continue that run: {command_line('resume', path)}" if has_begun(path) else "."
            raise RunError(f"{path} already exists, and Surefoot never overwrites. Choose another out{resume}")


def _is_empty(path: Path) -> bool:
    return path.is_dir() and all(entry.name == LOCK for entry in path.iterdir())


def has_begun(path: Path) -> bool:
    """Whether `path` is the folder of a run, even of one that has no checkpoint yet."""
    return (path / CONFIG).exists() and (path / METRICS).exists()


def new_folder(parent: Path, name: str) -> Path:
    """Make the first of `name-1`, `name-2`, … that does not exist."""
    stem = re.sub(r"[^\w.-]+", "-", re.split(r"[:/\\]", name)[-1]).strip("-.")[:80] or "run"
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            try:
                (path := parent / f"{stem}-{number}").mkdir()
                break
            except FileExistsError:
                continue
    return path


class RunWriter:
    """The only writer of a run folder, for as long as it is open. The lock goes with the process, however it ends."""

    def __init__(self, path: Path, made: bool = False) -> None:
        self._made = made or not path.exists()
        self.path = path.absolute()  # an environment may change the working directory
        self.shown_path = path
        self.log_sizes = dict.fromkeys(_HEADERS, 0)
        self._lock = filelock.FileLock(self.path / LOCK, blocking=False)

    def __enter__(self) -> Self:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise RunError(f"Another process is writing {self.shown_path}. Wait for it, or stop it.") from None
        return self

    def __exit__(self, *_: Any) -> None:
        self._lock.release()
        if self._made and _is_empty(self.path):
            with contextlib.suppress(OSError):
                (self.path / LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def begin(self, settings: dict[str, Any], log_sizes: dict[str, int]) -> None:
        """Record the settings, and cut the logs back to `log_sizes`: rows after the checkpoint will come again."""
        if linked := [name for name in _HEADERS if (self.path / name).is_symlink()]:
            raise RunError(f"{self.shown_path / linked[0]} is a link, and a run writes only in its folder. Remove it.")
        write_atomically(self.path / CONFIG, to_yaml(settings).encode())
        for name, header in _HEADERS.items():
            with writing(self.path / name), (self.path / name).open("a+b") as file:
                file.seek(0)
                kept = file.read(log_sizes.get(name, 0)).rfind(b"\n") + 1
                file.truncate(kept)
                self.log_sizes[name] = kept or file.write(header)
        self.remove(SUMMARY)

    def log(self, row: dict[str, Any], episodes: Iterable[tuple[int, int, float, int]]) -> None:
        """Append an iteration's row of metrics, and its episodes."""
        texts = {
            EPISODES: "".join(f"{steps},{copy},{total:.9g},{length}\n" for steps, copy, total, length in episodes),
            METRICS: json.dumps({name: _brief(value) for name, value in row.items()}) + "\n",
        }
        for name, text in texts.items():
            self.log_sizes[name] += self.append(name, text.encode()) if text else 0

    def sync_logs(self) -> None:
        """Have the logs on disk before a checkpoint that counts on them."""
        for name in _HEADERS:
            with writing(self.path / name), (self.path / name).open("ab") as file:
                os.fsync(file.fileno())

    def abandon(self) -> None:
        """Empty the folder of a new run that failed before its first iteration, so that the name can be used again."""
        self.remove(CONFIG, *_HEADERS, "*.safetensors", EVENTS)

    def remove(self, *patterns: str) -> None:
        for path in [path for pattern in patterns for path in self.path.glob(pattern)]:
            with writing(path):
                path.unlink(missing_ok=True)

    def finish(self, summary: dict[str, Any]) -> None:
        self._write_json(SUMMARY, summary)

    def record_imitation(self, imitation: dict[str, Any]) -> None:
        """Keep how a clone was made apart from its summary, which resuming replaces."""
        self._write_json(IMITATION, imitation)

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=2).encode() + b"\n")

    def append(self, name: str, content: bytes) -> int:
        """Add to the end of a file, and return how many bytes that took."""
        with writing(self.path / name), (self.path / name).open("ab") as file:
            return file.write(content)


def _brief(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value
