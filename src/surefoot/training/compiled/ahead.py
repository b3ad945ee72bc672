"""Working on the next iteration while the host logs the last, evaluates it and calls the callback."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from surefoot.training.state import State
from surefoot.training.threads import meanwhile

_LONGEST_SECONDS = 1.0  # of an iteration that is begun unasked; a process that stops must wait for it


class Ahead[Rest]:
    """Calls `step` on a thread of its own, and again on the state that comes of it, before that is asked for.

    `step` must depend on its state alone. Then what is not asked for can be dropped, and timing changes no result.
    """

    def __init__(self, step: Callable[[State], tuple[State, Rest]]) -> None:
        self._step, self._thread = step, ThreadPoolExecutor(1, "surefoot-ahead")
        self._begun: tuple[State, Future[tuple[State, Rest]]] | None = None
        self._seconds = _LONGEST_SECONDS  # that the latest step took

    def __call__(self, state: State, may_be_last: bool) -> tuple[State, Rest]:
        begun, self._begun = self._begun, None
        now = begun[1] if begun and begun[0] is state else meanwhile(lambda: self._timed(state), self._thread)
        if not may_be_last and self._seconds < _LONGEST_SECONDS:
            # It is queued before `now` ends, so that its thread goes on without waiting for this one to wake.
            later = meanwhile(lambda: self._timed(now.result()[0]), self._thread)
            self._begun = now.result()[0], later
        return now.result()

    def _timed(self, state: State) -> tuple[State, Rest]:
        started = time.monotonic()
        result = self._step(state)
        self._seconds = time.monotonic() - started
        return result
