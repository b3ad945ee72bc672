"""All the environment copies of a run, and the choice of where to step them.

Timing decides only the number of workers and threads, which never changes a result.
"""

import math
from typing import Any, Literal, Self

from surefoot.envs.batch import Batch
from surefoot.envs.cost import StepCost, usual_length
from surefoot.envs.host import Host
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.envs.workers import WorkerPool, can_travel
from surefoot.errors import ConfigError
from surefoot.machine import usable_cores

_HANDOVER_SECONDS = 150e-6  # a worker with less to do in an advance saves no time
_BRIEF_SECONDS = 4e-3  # in a shorter advance, the time that it takes to wake a process shows
_STARTING_SECONDS = 1.0  # a job that is shorter is over before workers have made up for their start
_MAX_WAITING_WORKERS = 64


def choose_workers(cost: StepCost, copies: int, cores: int) -> int:
    """As many workers as the cores can keep going, which is more than the cores for a simulator that waits."""
    worthwhile = int(copies * cost.seconds / _HANDOVER_SECONDS)
    busy_share = cost.cpu_seconds / cost.seconds
    sustainable = cores if busy_share > 0.5 else min(int(cores / max(busy_share, 1e-3)), _MAX_WAITING_WORKERS)
    count = min(copies, worthwhile, sustainable)
    return math.ceil(copies / math.ceil(copies / count)) if count > 1 else 0  # the fewest with the same largest share


class Fleet:
    """Inspects an environment, then opens batches of it in this process or in workers. Closing it closes them all."""

    def __init__(
        self,
        source: Source,
        copies: int,
        workers: int | Literal["auto"] = "auto",
        step_timeout: float | None = None,
        restarts: int = 0,
    ) -> None:
        self._source, self._copies, self._workers = source, copies, workers
        self._guards = (step_timeout, restarts)
        self._host = Host()
        self._pool: WorkerPool | None = None
        self.cost: StepCost | None = None
        self.facts: Facts

    def __enter__(self) -> Self:
        try:
            self.facts = self._inspect()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _inspect(self) -> Facts:
        source, guarded = self._source, any(self._guards)
        portable = not source.is_instance and can_travel(source)
        if guarded or self._workers not in ("auto", 0):
            if self._workers == 0:
                raise ConfigError("step_timeout and restarts need worker processes. Leave workers=0 out.")
            if not portable:
                raise ConfigError(
                    f"{source.name} cannot be sent to a worker process, which workers, step_timeout and restarts need."
                    " Pass a function that makes the environment and holds no open file, socket or lock."
                )
            wanted = usable_cores() if self._workers == "auto" else self._workers
            self._pool = WorkerPool(min(wanted, self._copies), *self._guards)
        facts = (self._pool or self._host).inspect(source)
        if facts.vector_size is not None and self._pool:
            raise ConfigError("A vector environment steps itself. Leave out workers, step_timeout and restarts.")
        if source.is_instance or facts.vector_size is not None or self._copies == 1:
            return facts  # the inspected copy is the one that trains
        if self._workers == "auto" and not self._pool and portable and not facts.is_jax:
            self.cost = self._host.measure(facts)
        self.discard()
        return facts

    def discard(self) -> None:
        """Close the inspected copy, if it is still open."""
        (self._pool or self._host).discard()

    def start_workers(self, copies: int, episodes: float = math.inf) -> None:
        """Start the workers that pay for themselves on so many copies and episodes, unless the user chose a number."""
        if self.cost is None or episodes * usual_length(self.facts) * self.cost.seconds < _STARTING_SECONDS:
            return
        if count := choose_workers(self.cost, copies, usable_cores()):
            brief = copies / count * self.cost.seconds < _BRIEF_SECONDS and count <= usable_cores()
            self._pool = WorkerPool(count, own_share=brief)

    def open(self, indices: range) -> Batch:
        """A batch of the copies with these indices."""
        return self._open(self._source, self.facts, indices, self._pool)

    def open_other(self, source: Source, indices: range) -> Batch:
        """A batch of another environment, with the indices that it needs of those given."""
        pool = self._pool if not source.is_instance and can_travel(source) else None
        facts = (pool or self._host).inspect(source, indices.start)
        if pool and facts.vector_size is not None:  # it steps itself, and only in this process
            pool.discard()
            pool, facts = None, self._host.inspect(source, indices.start)
        return self._open(source, facts, indices[:1] if source.is_instance else indices, pool)

    def _open(self, source: Source, facts: Facts, indices: range, pool: WorkerPool | None) -> Batch:
        if pool:
            return pool.open(source, facts, indices)
        number = len(self._host.batches)
        self._host.open(number, source, facts, indices)
        return self._host.batches[number]

    def describe(self) -> str:
        """Where the Gymnasium copies run, and why."""
        here = self._pool is None or self._pool.own_share
        count = len(self._pool.workers) - here if self._pool else 0
        place = " and ".join(["this process"] * here + [f"{count} worker process{'es' * (count > 1)}"] * bool(count))
        return f"Gymnasium in {place}" + (f" ({self.cost.seconds * 1e3:.2g} ms a step)" if self.cost else "")

    def __exit__(self, *_: Any) -> None:
        self._host.close()
        if self._pool:
            self._pool.close()
