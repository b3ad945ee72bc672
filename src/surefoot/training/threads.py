"""Work on a second thread. XLA lets go of Python's lock while it compiles or runs a program."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import jax


def meanwhile[Result](function: Callable[[], Result], threads: ThreadPoolExecutor | None = None) -> Future[Result]:
    """Start `function` on another thread, compiled, and with this thread's default device."""
    device = jax.config.jax_default_device

    def run() -> Result:
        with jax.default_device(device), jax.disable_jit(False):
            return function()

    return (threads or _threads()).submit(run)


@functools.cache
def _threads() -> ThreadPoolExecutor:
    """They are kept, since to start one takes as long as a small gradient step."""
    return ThreadPoolExecutor(thread_name_prefix="surefoot")
