"""Running many tasks in a few long-lived processes, each of which keeps what it has traced and compiled."""

import contextlib
import os
import selectors
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from surefoot.envs.channel import SharedMemory
from surefoot.envs.source import Source
from surefoot.envs.worker import register
from surefoot.envs.workers import Worker, registrations
from surefoot.errors import ConfigError, EnvError, SurefootError
from surefoot.machine import usable_cores

if TYPE_CHECKING:
    from surefoot.studies.ray_pool import Actors

Registrations = list[tuple[Source, list[bytes]]]

_installed: list[Callable[[Any], Any]] = []  # in a worker: the function that it applies to each task


@dataclass(frozen=True)
class Failure:
    """Stands for the result of a task that raised, or whose process died."""

    reason: str


@contextlib.contextmanager
def jobs_at_once(ray: str | None, jobs: int | None) -> Iterator[int]:
    """`jobs`, or else the cores here or on that Ray, which stays connected for every `run_tasks` in the block."""
    if ray is None:
        yield usable_cores() if jobs is None else jobs
        return
    if jobs == 0:
        raise ConfigError("jobs=0 runs the trials in this process, and ray on a cluster. Leave out one of them.")
    from surefoot.cluster.connection import connected, total_cores

    with connected(ray):
        yield jobs or total_cores()


def run_tasks[Task](
    function: Callable[[Task], Any],
    tasks: Iterable[Task],
    jobs: int,
    sources: Iterable[Source] = (),
    ray: str | None = None,
) -> Generator[tuple[Task, Any]]:
    """Yield each task with `function(task)` or a Failure, as they finish in `jobs` processes; with 0, in this one.

    `function` travels to a process once, so the code that it holds keeps its identity there and is traced once. A task
    is drawn only when a process is free. The processes learn the ids that `sources` may need. Closing the
    generator interrupts the tasks under way, and so does the death of this process.

    With `ray`, the processes are on its nodes. A task that is a named tuple with a `folder` then works in a copy of
    that run folder, which is copied back at each checkpoint and before the result is yielded.
    """
    if jobs == 0:
        yield from ((task, _attempt(function, task)) for task in tasks)
        return
    waiting = iter(tasks)
    running: dict[int, Task] = {}
    with _open_pool(function, jobs, sources, ray) as pool:

        def occupy() -> None:
            """Every free slot asks, since `tasks` may have more again after it has had none."""
            for slot, task in zip([slot for slot in range(jobs) if slot not in running], waiting, strict=False):
                running[slot] = task
                pool.start(slot, task)

        occupy()
        while running:
            for slot, result in pool.finished():
                yield running.pop(slot), result
                occupy()


@contextlib.contextmanager
def _open_pool(
    function: Callable[[Any], Any], jobs: int, sources: Iterable[Source], ray: str | None
) -> Iterator["Processes | Actors"]:
    if ray is None:
        with contextlib.closing(Processes(function, registrations_of(sources), jobs)) as processes:
            yield processes
        return
    from surefoot.studies.ray_pool import Actors

    with jobs_at_once(ray, jobs), contextlib.closing(Actors(function, sources)) as actors:
        yield actors


def registrations_of(sources: Iterable[Source]) -> Registrations:
    return [(source, registrations(source)) for source in sources]


class Processes:
    """A process on this machine for each of `jobs` slots. It starts with the slot's first task."""

    def __init__(self, function: Callable[[Any], Any], specs: Registrations, jobs: int) -> None:
        self._function, self._specs, self._jobs = function, specs, jobs
        self._workers: dict[int, Worker] = {}
        self._memory, self._selector = SharedMemory(), selectors.DefaultSelector()

    def start(self, slot: int, task: Any) -> None:
        if slot in self._workers:
            self._workers[slot].send((_perform, (task,)))
        else:
            self._workers[slot] = Worker(self._memory, spin_seconds=0.0)
            _confine(self._workers[slot].process.pid, slot, self._jobs)
            self._workers[slot].send((_begin, (self._function, self._specs, task)))
        self._selector.register(self._workers[slot].channel.connection, selectors.EVENT_READ, slot)

    def finished(self) -> list[tuple[int, Any]]:
        """Slots whose tasks have ended, with the results; or after a second, none."""
        ended = []
        for key, _ in self._selector.select(timeout=1):  # Windows lets Ctrl-C in only between waits
            slot = self._selector.unregister(key.fileobj).data
            try:
                ended.append((slot, self._workers[slot].receive()))
            except EnvError as error:
                ended.append((slot, _lost(self._workers.pop(slot), error)))
        return ended

    def interrupt(self) -> None:
        """End the processes. A run that is under way saves itself first."""
        for worker in self._workers.values():
            worker.release()
        for worker in self._workers.values():
            worker.stop()

    def close(self) -> None:
        self._selector.close()
        self.interrupt()
        self._memory.close()


def _confine(process: int, slot: int, jobs: int) -> None:
    """Give a process its own equal share of the cores, so that the last task is not faster for running alone."""
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        if share := len(cores) // jobs:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(process, cores[slot * share : (slot + 1) * share])


def _lost(worker: Worker, error: EnvError) -> Failure:
    """Why a process gave no result: it died, or it could not read what it was sent."""
    code = worker.process.returncode
    worker.stop()
    cause = str(error).splitlines()[-1] if code is None else f"exit code {code}"
    return Failure(f"Its process failed ({cause}). To debug it, set jobs=0.")


def _begin(function: Callable[[Any], Any], specs: Registrations, task: Any) -> Any:
    for source, registered in specs:
        register(source, registered)
    _installed.append(function)
    return _perform(task)


def _perform(task: Any) -> Any:
    """While a task runs, SIGTERM ends it. The worker raises that itself once its parent has let go."""
    idle = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return _attempt(_installed[0], task)
    finally:
        signal.signal(signal.SIGTERM, idle)


def _attempt(function: Callable[[Any], Any], task: Any) -> Any:
    try:
        return function(task)
    except SurefootError as error:
        return Failure(str(error))
    except Exception:
        return Failure(traceback.format_exc().rstrip())
