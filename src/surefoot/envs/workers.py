"""Worker processes that each step many copies into shared memory.

They are plain subprocesses: nothing forks, `__main__` is not run again, and they start while JAX is still loading.
"""

import collections
import contextlib
import dataclasses
import os
import pickle
import signal
import socket
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym

from surefoot import references
from surefoot.envs.batch import LOST, Batch, Buffers, EndInfo
from surefoot.envs.channel import Channel, SharedMemory, attach
from surefoot.envs.host import Host
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source, registered
from surefoot.envs.worker import CLOSE_SECONDS, register, serve
from surefoot.errors import EnvError
from surefoot.machine import usable_cores

_SPIN_SECONDS = 1e-3
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def registrations(source: Source) -> list[bytes]:
    """What a worker must register before it can make `source`: ids that this program added to Gymnasium."""
    if isinstance(source.env, str):
        specs = [spec] if (spec := registered(source.env)) else []
    else:  # a callable may make any of them
        specs = [spec for spec in gym.registry.values() if not str(spec.entry_point).startswith("gymnasium.")]
    portable = []
    for spec in specs:
        with contextlib.suppress(Exception):
            if isinstance(spec.entry_point, str) and references.is_local(spec.entry_point):
                creator: Any = gym.envs.registration.load_env_creator(spec.entry_point)
                spec = dataclasses.replace(spec, entry_point=creator)
            portable.append(cloudpickle.dumps(spec))
    return portable


def can_travel(source: Source) -> bool:
    """Whether `source` can be sent to another process."""
    try:
        cloudpickle.dumps(source)
    except Exception:
        return False
    if not isinstance(source.env, str):
        return True
    return bool(registrations(source)) if registered(source.env) else not references.is_local(source.env)


class Worker:
    """The parent's end of one worker process."""

    def __init__(self, memory: SharedMemory, spin_seconds: float) -> None:
        ours, theirs = socket.socketpair()
        options: dict[str, Any]
        if sys.platform == "win32":
            options = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        else:
            options = {"pass_fds": (theirs.fileno(), *memory.descriptors), "start_new_session": True}
        home = str(Path(__file__).parents[2])
        program = "import sys; sys.path.append(sys.argv[1]); from surefoot.envs.worker import main; main()"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", program, home],
            stdin=subprocess.PIPE,
            env={**_ONE_THREAD, **os.environ},
            **options,
        )
        assert self.process.stdin is not None
        with theirs:
            if sys.platform == "win32":
                handle = theirs.share(self.process.pid)
            else:
                handle = theirs.fileno()
            self.process.stdin.write(pickle.dumps((sys.path, handle, spin_seconds)))
            self.process.stdin.flush()
        self.channel = Channel(ours)
        self.unanswered = 0

    def send(self, request: Any) -> None:
        self.unanswered += 1
        with contextlib.suppress(ConnectionError):  # `receive` finds out why, and says so
            self.channel.send(request)

    def receive(self, timeout: float | None = None) -> Any:
        """The answer to the latest request. Raises the error of that or any earlier one."""
        if timeout != self.channel.connection.gettimeout():
            self.channel.connection.settimeout(timeout)
        answer = None
        while self.unanswered:
            try:
                answer = self.channel.receive()
            except TimeoutError:
                self.stop(patience=0)
                raise EnvError(
                    f"An environment hung: its worker gave no answer in {timeout:g} s. Raise step_timeout if steps can"
                    " take that long, or allow restarts."
                ) from None
            except EOFError, ConnectionError:
                self.stop(patience=1)
                raise EnvError(
                    f"A worker process died with exit code {self.process.returncode}. If your simulator crashes now"
                    " and then, allow restarts; to debug it, set workers=0."
                ) from None
            self.unanswered -= 1
            if isinstance(answer, Exception):
                raise answer
        return answer

    def release(self) -> None:
        """Tell the worker to close its environments and end."""
        assert self.process.stdin is not None
        self.channel.connection.close()
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def stop(self, patience: float = CLOSE_SECONDS) -> None:
        """End the worker and whatever it started, by force after `patience` seconds."""
        if self.process.returncode is not None:
            return
        self.release()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()


class OwnShare(Worker):
    """This process in a worker's place. It does the work when asked for the answer, while the others do theirs.

    With a process for each core, and no more, none has to sleep and be woken between steps.
    """

    def __init__(self) -> None:
        self._host, self._requests, self.unanswered = Host(), collections.deque[Any](), 0

    def send(self, request: Any) -> None:
        if isinstance(request, int) or request[0] is not register:
            self._requests.append(request)
            self.unanswered += 1

    def receive(self, timeout: float | None = None) -> Any:
        answer = None
        while self.unanswered:
            self.unanswered -= 1
            answer = serve(self._host, self._requests.popleft())
        return answer

    def release(self) -> None:
        self._host.close()

    def stop(self, patience: float = CLOSE_SECONDS) -> None:
        self.release()


class WorkerPool:
    """Workers that host any number of batches, and replace one another up to `restarts` times.

    With `own_share`, this process is the first of the `count`.
    """

    def __init__(
        self, count: int, step_timeout: float | None = None, restarts: int = 0, own_share: bool = False
    ) -> None:
        self.step_timeout = step_timeout
        self.restarts_left = restarts
        self.memory = SharedMemory()
        self._spin_seconds = _SPIN_SECONDS if 1 < count <= usable_cores() else 0.0
        self.workers = [Worker(self.memory, self._spin_seconds) for _ in range(count - own_share)]
        self.own_share = own_share
        if own_share:
            for worker in self.workers:
                worker.channel.spin_seconds = self._spin_seconds
            self.workers.insert(0, OwnShare())
        self.batches: list[WorkerBatch] = []

    def inspect(self, source: Source, index: int = 0) -> Facts:
        """Make a copy in the first worker and report on it."""
        worker = self.workers[0]
        worker.send((register, (source, registrations(source))))
        worker.send(("make_inspected", (source, index)))
        worker.receive()  # making a copy has no time limit, but its first reset has
        worker.send(("report", ()))
        return worker.receive(self.step_timeout)

    def discard(self) -> None:
        """Close the inspected copy."""
        self.workers[0].send(("discard", ()))
        self.workers[0].receive()

    def open(self, source: Source, facts: Facts, indices: range) -> "WorkerBatch":
        """A batch spread over the workers. They make its copies while the caller goes on."""
        batch = WorkerBatch(self, len(self.batches), source, facts, indices)
        self.batches.append(batch)
        for position in batch.rows:
            batch.open_in(position)
        return batch

    def replace(self, position: int, error: EnvError) -> None:
        """Put a new worker in the place of one that failed; raise `error` if no restarts are left."""
        while True:
            if not self.restarts_left:
                raise error
            self.restarts_left -= 1
            warnings.warn(f"Restarting a worker ({self.restarts_left} more allowed). {error}", stacklevel=1)
            self.workers[position].stop(patience=1)
            self.workers[position] = Worker(self.memory, self._spin_seconds)
            for batch in self.batches:
                if position in batch.rows:
                    batch.broken.add(position)
                    batch.open_in(position)
            try:
                self.workers[position].receive()
                return
            except EnvError as next_error:
                error = next_error

    def close(self) -> None:
        for worker in self.workers:
            worker.release()
        for worker in self.workers:
            worker.stop()
        self.memory.close()


class WorkerBatch(Batch):
    """A batch whose copies are dealt out to the workers in turn, so that any first few are spread evenly."""

    def __init__(self, pool: WorkerPool, number: int, source: Source, facts: Facts, indices: range) -> None:
        self._block = pool.memory.allocate(Buffers.bytes_needed(facts, len(indices)))
        super().__init__(facts, Buffers(facts, len(indices), attach(*self._block)), indices)
        self._pool, self._number, self._source = pool, number, source
        count = min(len(pool.workers), self.size)
        self.rows = {position: slice(position, None, count) for position in range(count)}
        self.broken: set[int] = set()  # workers that were replaced since this batch last advanced

    def open_in(self, position: int) -> None:
        """Have one worker make its share of the copies."""
        worker, rows = self._pool.workers[position], self.rows[position]
        facts = dataclasses.replace(self.facts)  # without its cached layouts
        worker.send((register, (self._source, registrations(self._source))))
        worker.send(("open", (self._number, self._source, facts, self.indices[rows], (self._block, self.size, rows))))

    @property
    def can_stagger(self) -> bool:
        """Whether there are several other processes, and none is watched: a restart must not depend on their pace."""
        pool = self._pool
        return len(self.rows) > 1 and not (pool.own_share or pool.step_timeout or pool.restarts_left or self.broken)

    def ask(self, position: int) -> Worker:
        """Have one worker carry out the commands of its copies."""
        worker = self._pool.workers[position]
        if worker.unanswered:  # making copies is no step, and has no time limit
            worker.receive()
        worker.send(self._number)
        return worker

    def answer(self, position: int) -> EndInfo:
        """Wait until that worker has done so, or has been replaced."""
        pool, rows = self._pool, range(self.size)[self.rows[position]]
        try:
            answer = pool.workers[position].receive(pool.step_timeout and pool.step_timeout * len(rows))
        except EnvError as error:
            pool.replace(position, error)
            return []
        return [(rows[row], numbers) for row, numbers in answer or ()]

    def _advance(self) -> EndInfo:
        ended, asked = [], [position for position in self.rows if position not in self.broken]
        for position in asked:
            self.ask(position)
        for position in asked:
            ended += self.answer(position)
        while self.broken:
            lost, buffers = self.rows[self.broken.pop()], self.buffers
            buffers.command[lost], buffers.reward[lost] = LOST, 0
            buffers.terminated[lost] = buffers.truncated[lost] = False
        return sorted(ended, key=lambda item: item[0])

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        results: list[Any] = [None] * self.size
        for position, rows in self.rows.items():
            self._pool.workers[position].send(("call", (self._number, method, args, kwargs)))
            results[rows] = self._pool.workers[position].receive()
        return results
