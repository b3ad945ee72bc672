"""The pool on Ray. Each actor keeps one of the pool's ordinary processes, and carries its trial's folder to and fro."""

import contextlib
import functools
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.cluster.actors import MAX_LOSSES, Crew, LostError
from surefoot.cluster.connection import alert
from surefoot.envs.source import Source
from surefoot.envs.worker import CLOSE_SECONDS
from surefoot.errors import SurefootError
from surefoot.studies.mirror import Files, read_folder, write_folder
from surefoot.studies.pool import Failure, Processes, Registrations, registrations_of


class _News(NamedTuple):
    results: list[Any]  # the task's, once it has one
    folder: str | None = None  # as the driver knows it, once the task has ended or has a new checkpoint
    files: Files | None = None


class Job:
    """What an actor keeps. A trial's files are sent whenever the one called `checkpoint` is new."""

    def __init__(self, function: Callable[[Any], Any], specs: Registrations, checkpoint: str) -> None:
        self._process = Processes(function, specs, jobs=1)
        self._scratch = tempfile.TemporaryDirectory(prefix="surefoot-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name, "trial")
        self._checkpoint = self._folder / checkpoint
        self._home: str | None = None

    def start(self, task: Any, files: Files | None) -> _News:
        self._home = None
        shutil.rmtree(self._folder, ignore_errors=True)
        if files is not None:
            write_folder(self._folder, files)
            self._home, task = str(task.folder), task._replace(folder=self._folder)
        self._saved = self._checkpoint.stat().st_mtime_ns if self._checkpoint.exists() else None
        self._process.start(0, task)
        return self.news()

    def news(self) -> _News:
        if results := [result for _, result in self._process.finished()]:
            return self._with_files(results)
        with contextlib.suppress(FileNotFoundError):
            if (saved := self._checkpoint.stat().st_mtime_ns) != self._saved:
                news, self._saved = self._with_files([]), saved
                return news
        return _News([])

    def interrupt(self) -> _News:
        self._process.interrupt()
        return self._with_files([])

    def _with_files(self, results: list[Any]) -> _News:
        return _News(results, self._home, read_folder(self._folder))

    def close(self) -> None:
        with self._scratch:
            self._process.close()


class Actors:
    """Does what `Processes` does. The task of a lost actor goes on in a new one, from the files that came back."""

    def __init__(self, function: Callable[[Any], Any], sources: Iterable[Source]) -> None:
        from surefoot.runs.checkpoints import LATEST  # with JAX, which the actors can do without

        sources = list(sources)
        self._crew = Crew(sources)
        self._make = functools.partial(Job, function, registrations_of(sources), LATEST)
        self._tasks: dict[int, Any] = {}
        self._losses: dict[int, int] = {}

    def start(self, slot: int, task: Any) -> None:
        self._tasks[slot], self._losses[slot] = task, 0
        if slot not in self._crew.actors:
            self._crew.hire(slot, self._make)
        self._send(slot)

    def finished(self) -> list[tuple[int, Any]]:
        ended = [(slot, result) for slot in self._crew.ready() for result in self._follow(slot)]
        for slot, _ in ended:
            del self._tasks[slot]
        return ended

    def close(self) -> None:
        """Have the tasks under way save themselves, and fetch what they saved."""
        with contextlib.closing(self._crew):
            for slot in self._tasks.keys() & self._crew.actors.keys():
                self._crew.actors[slot].ask("interrupt")
            deadline = time.monotonic() + 3 * CLOSE_SECONDS
            while self._crew.busy and time.monotonic() < deadline:
                for slot in self._crew.ready():
                    with contextlib.suppress(LostError, SurefootError):
                        self._keep(slot, self._crew.actors[slot].answer())

    def _send(self, slot: int) -> None:
        task = self._tasks[slot]
        self._crew.actors[slot].ask("start", task, read_folder(task.folder) if hasattr(task, "folder") else None)

    def _follow(self, slot: int) -> list[Any]:
        """Take an actor's answer. That gives its task's result, or else the actor is asked again.

        An error of the actor itself is raised: it is no fault of the task, and every later task would meet it too.
        """
        try:
            news = self._crew.actors[slot].answer()
        except LostError as error:
            self._losses[slot] += 1
            self._crew.hire(slot, self._make)
            if self._losses[slot] == MAX_LOSSES:
                return [Failure(error.verdict("Its Ray actor"))]
            alert("A Ray actor was lost. Its trial goes on in a new one, from its latest checkpoint.")
            self._send(slot)
            return []
        self._keep(slot, news)
        if not news.results:
            self._crew.actors[slot].ask("news")
        return news.results

    def _keep(self, slot: int, news: _News) -> None:
        """An actor that is interrupted before it has got its task has the files of the one before."""
        task = self._tasks[slot]
        if news.files is not None and hasattr(task, "folder") and news.folder == str(task.folder):
            write_folder(task.folder, news.files)
            self._losses[slot] = 0
