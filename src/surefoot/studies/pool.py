"""Running many tasks in a few long-lived processes, each of which keeps what it has traced and compiled."""

import contextlib
import os
import selectors
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from surefoot.envs.channel import SharedMemory
from surefoot.envs.source import Source
from surefoot.envs.worker import register
from surefoot.envs.workers import Worker, registrations
from surefoot.errors import EnvError, SurefootError

Task = TypeVar("Task")

_installed: list[Callable[[Any], Any]] = []  # in a worker: the function that it applies to each task


@dataclass(frozen=True)
class Failure:
    """Stands for the result of a task that raised, or whose process died."""

    reason: str


def run_tasks(
    function: Callable[[Task], Any], tasks: Iterable[Task], jobs: int, sources: Iterable[Source] = ()
) -> Generator[tuple[Task, Any], None, None]:
    """Yield each task with `function(task)` or a Failure, as they finish in `jobs` processes; with 0, in this one.

    `function` travels to a process once, so the code that it holds keeps its identity there and is traced once. A task
    is drawn only when a process is free. The processes learn the ids that `sources` may need. Closing the
    generator interrupts the tasks under way, and so does the death of this process.
    """
    if jobs == 0:
        yield from ((task, _attempt(function, task)) for task in tasks)
        return
    waiting, memory = iter(tasks), SharedMemory()
    specs = [(source, registrations(source)) for source in sources]
    workers: dict[int, Worker] = {}
    selector = selectors.DefaultSelector()

    def occupy(slot: int) -> None:
        try:
            task = next(waiting)
        except StopIteration:
            return
        if slot in workers:
            workers[slot].send((_perform, (task,)))
        else:
            workers[slot] = Worker(memory, spin_seconds=0.0)
            _confine(workers[slot].process.pid, slot, jobs)
            workers[slot].send((_begin, (function, specs, task)))
        selector.register(workers[slot].channel.connection, selectors.EVENT_READ, (slot, task))

    try:
        for slot in range(jobs):
            occupy(slot)
        while selector.get_map():
            for key, _ in selector.select(timeout=1):  # Windows lets Ctrl-C in only between waits
                slot, task = selector.unregister(key.fileobj).data
                try:
                    result = workers[slot].receive()
                except EnvError as error:
                    result = _lost(workers.pop(slot), error)
                yield task, result
                occupy(slot)
    finally:
        selector.close()
        for worker in workers.values():
            worker.release()
        for worker in workers.values():
            worker.stop()
        memory.close()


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


def _begin(function: Callable[[Any], Any], specs: list[tuple[Source, list[bytes]]], task: Any) -> Any:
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
