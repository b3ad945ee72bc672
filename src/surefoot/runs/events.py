"""TensorBoard's view of a run: a copy of metrics.jsonl as a file of events."""

import glob
import struct
import time
from typing import Any

from surefoot.errors import require
from surefoot.runs.folder import EVENTS, Run, RunWriter

_GROUPS = {
    "episodes": "return length episodes reward reward_std",
    "evaluation": "eval_return eval_episodes",
    "time": "seconds collect_seconds update_seconds eval_seconds",
}
_TAGS = {name: f"{group}/{name}" for group, names in _GROUPS.items() for name in names.split()}


class Events:
    """Appends an event for each iteration. Making one fails if the extra is missing, and writes nothing.

    tensorboardX's own writer holds events back in a thread, where a kill loses them and a full disk goes unreported.
    """

    def __init__(self, writer: RunWriter) -> None:
        self._messages = require("tensorboardX.proto.event_pb2", "tensorboard")
        self._checksum = require("tensorboardX.record_writer", "tensorboard").masked_crc32c
        self._writer = writer
        self._name = EVENTS.replace("*", str(time.time_ns()))
        self._started = 0.0

    def begin(self, seconds: float) -> None:
        """Replace earlier events with the rows that the run has kept, so that no step is there twice.

        A new file that opens with a start makes a TensorBoard that is already open drop what it has read. The earlier
        files stay, empty, because TensorBoard never moves on from one that has gone.
        """
        self._started = time.time() - seconds
        start = {"status": self._messages.SessionLog.START}
        opening = [self._record(0, file_version="brain.Event:2"), self._record(0, session_log=start)]
        content = b"".join([*opening, *map(self._scalars, Run(self._writer.path).metrics)])
        for earlier in list(self._writer.path.glob(EVENTS)):
            self._writer.remove(glob.escape(earlier.name))  # it may be a link, which must not be written through
            self._writer.append(earlier.name, b"")
        self._writer.append(self._name, content)

    def log(self, row: dict[str, Any]) -> None:
        self._writer.append(self._name, self._scalars(row))

    def _scalars(self, row: dict[str, Any]) -> bytes:
        values = [
            {"tag": _tag(name), "simple_value": value}
            for name, value in row.items()
            if value is not None and name not in ("steps", "iteration")
        ]
        return self._record(row.get("seconds", 0), step=row["steps"], summary={"value": values})

    def _record(self, seconds: float, **fields: Any) -> bytes:
        """An event in the TFRecord format: its length and its content, each followed by a checksum."""
        content = self._messages.Event(wall_time=self._started + seconds, **fields).SerializeToString()
        parts = (struct.pack("<Q", len(content)), content)
        return b"".join(part + struct.pack("<I", self._checksum(part)) for part in parts)


def _tag(name: str) -> str:
    return _TAGS.get(name) or (name.encode(errors="replace").decode() if "/" in name else f"update/{name}")
