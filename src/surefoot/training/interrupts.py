"""Ctrl-C, SIGTERM and a closed terminal: stop at once, but never in the middle of saving."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self


class Interrupts:
    """While open, SIGINT raises KeyboardInterrupt and SIGTERM or SIGHUP SystemExit, unless they are held back."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._held = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup ignores it
                numbers.append(signal.SIGHUP)
            self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Finish the block first. A signal that a library swallowed earlier is raised again at its end, too."""
        self._held = True
        try:
            yield
        finally:
            self._held = False
        self._raise()

    def _handle(self, number: int, _: Any) -> None:
        self._received = number
        if not self._held:
            self._raise()

    def _raise(self) -> None:
        if self._received == signal.SIGINT:
            raise KeyboardInterrupt
        if self._received is not None:
            raise SystemExit(128 + self._received)
