"""The program that a worker process runs: it serves a `Host` to its parent, and ends when the parent does."""

import _thread
import contextlib
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from typing import Any

import gymnasium as gym

from surefoot.envs.channel import Channel
from surefoot.envs.host import Host
from surefoot.envs.source import Source
from surefoot.errors import EnvError, SurefootError

CLOSE_SECONDS = 5.0  # how long environments get to close before their process is ended


def main() -> None:
    """Read the start-up message from standard input, then answer requests until the channel closes."""
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent saves the run first, and then lets us go
        signal.signal(number, lambda *_: None)
    sys.path[:], handle, spin_seconds = pickle.load(sys.stdin.buffer)
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_follow_parent, args=(lifeline,), daemon=True).start()
    if sys.platform == "win32":
        connection = socket.fromshare(handle)
    else:
        connection = socket.socket(fileno=handle)
        connection.set_inheritable(False)  # or a simulator that we start would hide our death from the parent
    channel, host = Channel(connection), Host()
    channel.spin_seconds = spin_seconds
    try:
        while True:
            _answer(channel, host)
    except EOFError, ConnectionError:
        pass
    finally:
        host.close()
        if sys.platform != "win32":  # end what our environments left running: the parent may not be there to do it
            os.killpg(0, signal.SIGTERM)


def serve(host: Host, request: Any) -> Any:
    """A number asks that batch to advance; any other request is a function, or a method of the host, to call."""
    if isinstance(request, int):
        return host.batches[request]._advance() or 0
    function, arguments = request
    return (getattr(host, function) if isinstance(function, str) else function)(*arguments)


def _answer(channel: Channel, host: Host) -> None:
    try:
        channel.send(serve(host, channel.receive()))
    except EOFError, ConnectionError:
        raise
    except SurefootError as error:
        channel.send(error)
    except Exception:
        channel.send(EnvError(f"A worker failed; workers=0 steps in this process instead.\n{traceback.format_exc()}"))


def register(source: Source, specs: list[bytes]) -> None:
    """Know the ids that the parent's program registered.

    `source` comes along so that its module is imported first, and does not find its own ids taken.
    """
    warnings.filterwarnings("ignore", ".*Overriding environment")  # a package registers them again once it loads
    for content in specs:
        with contextlib.suppress(ImportError, AttributeError):  # it may be an id that has nothing to do with this run
            spec = pickle.loads(content)
            gym.registry[spec.id] = spec


def _follow_parent(lifeline: int) -> None:
    """End this process, and any that it started, soon after the parent: even if an environment hangs."""
    os.read(lifeline, 1)
    _thread.interrupt_main(signal.SIGTERM)  # a run that trains in this process saves itself; stepping takes no notice
    time.sleep(CLOSE_SECONDS)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
