"""What connects a worker to its parent: a socket for short messages, and memory that both can see.

Neither has a name in the file system, so nothing is left behind however the processes end.
"""

import ctypes
import mmap
import os
import pickle
import socket
import sys
import tempfile
import time
import uuid
from typing import Any

import cloudpickle

_HEADER = 8
_CLOSE_ON_EXEC = 1


class Channel:
    """Messages over a socket. A small whole number travels as a bare header, with nothing to pickle."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.spin_seconds = 0.0

    def send(self, message: Any) -> None:
        if type(message) is int and message >= 0:
            self.connection.sendall((-1 - message).to_bytes(_HEADER, signed=True))
        else:
            content = cloudpickle.dumps(message)
            self.connection.sendall(len(content).to_bytes(_HEADER, signed=True) + content)

    def receive(self) -> Any:
        """The next message. Raises EOFError if the other side has gone."""
        length = int.from_bytes(self._read(_HEADER, self._spin()), signed=True)
        return -1 - length if length < 0 else pickle.loads(self._read(length, b""))

    def _spin(self) -> bytes:
        """Poll briefly before sleeping: waking an idle core can take longer than the policy takes to act."""
        if self.spin_seconds and sys.platform != "win32":
            deadline = time.perf_counter() + self.spin_seconds
            while time.perf_counter() < deadline:
                try:
                    return self.connection.recv(_HEADER, socket.MSG_DONTWAIT)
                except BlockingIOError:
                    os.sched_yield()
        return b""

    def _read(self, length: int, start: bytes) -> bytearray:
        content = bytearray(start)
        while len(content) < length:
            if not (chunk := self.connection.recv(length - len(content))):
                raise EOFError
            content += chunk
        return content


class SharedMemory:
    """A region that grows block by block. Workers inherit it as a file descriptor, or on Windows find it by a tag."""

    def __init__(self) -> None:
        self._size = 0
        self.descriptors: tuple[int, ...] = ()
        if sys.platform == "linux":
            # Portable builds of Python, such as uv's, lack os.memfd_create.
            self.descriptors = (ctypes.CDLL(None, use_errno=True).memfd_create(b"surefoot", _CLOSE_ON_EXEC),)
            if self.descriptors[0] < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        elif sys.platform != "win32":
            with tempfile.TemporaryFile() as file:
                self.descriptors = (os.dup(file.fileno()),)

    def allocate(self, length: int) -> tuple[Any, ...]:
        """A new block, as the arguments of `attach`."""
        if sys.platform == "win32":
            return f"surefoot-{uuid.uuid4().hex}", length, 0
        offset = self._size
        self._size += length + -length % mmap.ALLOCATIONGRANULARITY
        os.ftruncate(self.descriptors[0], self._size)
        return self.descriptors[0], length, offset

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)


def attach(home: Any, length: int, offset: int) -> mmap.mmap:
    """Map a block that `SharedMemory.allocate` made, in the parent or in a worker."""
    if sys.platform == "win32":
        return mmap.mmap(-1, length, tagname=home)
    return mmap.mmap(home, length, offset=offset)
