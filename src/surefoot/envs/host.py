"""A host makes and owns environment copies. The main process has one, and so does each worker."""

import warnings
from typing import Any

import gymnasium as gym

from surefoot.envs.batch import Batch, Buffers
from surefoot.envs.channel import attach
from surefoot.envs.copies import Copies
from surefoot.envs.cost import StepCost, time_steps
from surefoot.envs.probe import Facts, inspect_env
from surefoot.envs.source import Source
from surefoot.envs.vector import vector_batch
from surefoot.errors import EnvError


class Host:
    """Holds batches by number, and the copy that was inspected until it joins a batch or is discarded."""

    def __init__(self) -> None:
        self.batches: dict[int, Batch] = {}
        self._owned: list[Any] = []
        self._inspected: Any = None

    def inspect(self, source: Source, index: int = 0) -> Facts:
        """Make a copy and report on it."""
        self.make_inspected(source, index)
        return self.report()

    def make_inspected(self, source: Source, index: int) -> None:
        self._inspected = self._make(source, index)

    def report(self) -> Facts:
        return inspect_env(self._inspected)

    def measure(self, facts: Facts) -> StepCost:
        """Time the inspected copy."""
        return time_steps(self._inspected, facts)

    def discard(self) -> None:
        """Close the inspected copy, so that its port or licence is free for another."""
        if self._inspected is not None and self._owned and self._owned[-1] is self._inspected:
            _close(self._owned.pop())
        self._inspected = None

    def open(self, number: int, source: Source, facts: Facts, indices: range, shared: Any = None) -> None:
        """Make the copies with these indices into a batch. `shared` is (memory block, total size, our rows)."""
        envs = [] if self._inspected is None else [self._inspected]
        self._inspected = None
        if facts.vector_size is not None:
            self.batches[number] = vector_batch(envs[0], facts)
            return
        envs += [self._make(source, index) for index in indices[len(envs) :]]
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise EnvError(f"{source.name} returns the same object each time. Make a new one, or set num_envs=1.")
        buffers = None
        if shared is not None:
            block, size, rows = shared
            buffers = Buffers(facts, size, attach(*block), rows)
        self.batches[number] = Copies(envs, facts, buffers, indices)

    def call(self, number: int, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self.batches[number].call(method, *args, **kwargs)

    def close(self) -> None:
        """Close every copy that was made here."""
        while self._owned:
            _close(self._owned.pop())

    def _make(self, source: Source, index: int) -> gym.Env:
        env = source.make(index)
        if not source.is_instance:
            self._owned.append(env)
        return env


def _close(env: Any) -> None:
    """An environment that fails to close must not cost the run its result."""
    try:
        env.close()
    except Exception as error:
        warnings.warn(f"An environment failed in close(): {error!r}", stacklevel=1)
