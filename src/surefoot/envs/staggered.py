"""Workers that do not wait for one another, so that one slow step or reset holds up only its own worker."""

import selectors
import time
from typing import Any

from surefoot.envs.batch import IDLE, Batch, Buffers, EndInfo
from surefoot.envs.workers import WorkerBatch


class Staggered(Batch):
    """A WorkerBatch whose `advance` returns once some workers have answered.

    The copies of the others come back IDLE, and the caller asks the same of them again. Its buffers are private, since
    those workers are still writing the shared ones. Close it once every command has been carried out.
    """

    def __init__(self, batch: WorkerBatch) -> None:
        super().__init__(batch.facts, Buffers(batch.facts, batch.size), batch.indices)
        self._batch, self.episode_steps = batch, batch.episode_steps
        self._parts = {at: (self.buffers.part(rows), batch.buffers.part(rows)) for at, rows in batch.rows.items()}
        self._free, self._busy = list(batch.rows), selectors.DefaultSelector()
        self._returned_at = time.perf_counter()
        _copy_states(batch.buffers, self.buffers)

    def _advance(self) -> EndInfo:
        """More answers are waited for as long as the caller takes over a turn, so that even workers stay together."""
        turn, buffers = round(time.perf_counter() - self._returned_at, 3), self.buffers
        for position in self._free:
            own, shared = self._parts[position]
            if own.command.any():
                shared.command[:], shared.seed[:] = own.command, own.seed
                shared.continuous[:], shared.choices[:] = own.continuous, own.choices
                self._busy.register(self._batch.ask(position).channel.connection, selectors.EVENT_READ, position)
        buffers.command[:], buffers.reward[:], buffers.terminated[:], buffers.truncated[:] = IDLE, 0, False, False
        self._free, ended = [], []
        while self._busy.get_map() and (ready := self._busy.select(turn if self._free else None)):
            for key, _ in ready:
                self._busy.unregister(key.fileobj)
                self._free.append(key.data)
                ended += self._batch.answer(key.data)
                own, shared = self._parts[key.data]
                own.command[:], own.reward[:] = shared.command, shared.reward
                own.terminated[:], own.truncated[:] = shared.terminated, shared.truncated
                _copy_states(shared, own)
        self._returned_at = time.perf_counter()
        return ended

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        return self._batch.call(method, *args, **kwargs)

    def close(self) -> None:
        self._busy.close()
        _copy_states(self.buffers, self._batch.buffers)


def _copy_states(source: Buffers, target: Buffers) -> None:
    """What lasts from one advance to the next."""
    target.lives[:] = source.lives
    if target.mask is not None:
        target.mask[:] = source.mask
    for name, array in source.observation.items():
        target.observation[name][:] = array
