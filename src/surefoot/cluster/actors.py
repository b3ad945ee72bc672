"""A Ray actor that keeps one object of ours and calls its methods, and the crew that places and replaces such actors.

Requests and answers are pickled here and not by Ray, so that the user's code is unpacked before any of it is needed.
"""

import contextlib
import functools
import pickle
import tempfile
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cloudpickle

import surefoot
from surefoot.cluster.connection import cores_by_node, is_listening, ray
from surefoot.cluster.parcel import Parcel
from surefoot.envs.source import Source
from surefoot.envs.worker import CLOSE_SECONDS
from surefoot.errors import ConfigError, EnvError, SurefootError

MAX_LOSSES = 3  # in a row, of actors that were asked the same thing: the cause is then taken to lie in that thing


class LostError(Exception):
    """An actor's process or node has gone."""

    def verdict(self, name: str) -> str:
        """What to say when it has happened too often."""
        return (
            f"{name} died {MAX_LOSSES} times in a row. Check that every node has Surefoot and enough memory. To debug a"
            f" simulator that crashes, leave out ray. Ray says:\n{self}"
        )


class Resident:
    """The actor's end. An error in a request that nobody waits for is the answer to every later one."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="surefoot-", ignore_cleanup_errors=True)
        self._held: Any = None
        self._error: SurefootError | None = None

    def open(self, version: str, parcel: Parcel, maker: bytes) -> None:
        def make() -> None:
            if version != surefoot.__version__:
                raise ConfigError(f"A node has Surefoot {surefoot.__version__}. Install {version} on every node.")
            parcel.unpack(Path(self._scratch.name))
            self._held = pickle.loads(maker)()

        self._error = _guarded(make)

    def tell(self, request: bytes) -> None:
        self._error = self._error or _guarded(lambda: self._serve(request))

    def ask(self, request: bytes) -> bytes | SurefootError:
        return self._error or _guarded(lambda: cloudpickle.dumps(self._serve(request)))

    def close(self) -> None:
        with self._scratch:
            if self._held is not None:
                self._held.close()

    def _serve(self, request: bytes) -> Any:
        method, arguments = pickle.loads(request)
        return getattr(self._held, method)(*arguments)


def _guarded(work: Callable[[], Any]) -> Any:
    """The result of `work`, or its error as one that the user can act on."""
    try:
        return work()
    except SurefootError as error:
        return error
    except Exception:
        return EnvError(
            f"A Ray actor failed. Check that every node has the packages that you import.\n{traceback.format_exc()}"
        )


@functools.cache
def _resident_class() -> Any:
    return ray.remote(Resident)


class Actor:
    """The driver's end. It reserves no CPU, so that the nodes that are left can always take over from a lost one."""

    def __init__(self, node: str, parcel: Any, maker: Callable[[], Any]) -> None:
        self.node = node
        # With soft=True, Ray puts an actor that reserves nothing on any node at random.
        place = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        self.handle = _resident_class().options(num_cpus=0, scheduling_strategy=place).remote()
        self.handle.open.remote(surefoot.__version__, parcel, cloudpickle.dumps(maker))
        self.pending: Any = None

    def tell(self, method: str, *arguments: Any) -> None:
        """Call a method for its effect alone."""
        self.handle.tell.remote(cloudpickle.dumps((method, arguments)))

    def ask(self, method: str, *arguments: Any) -> None:
        """Call a method, whose result `answer` then gives."""
        self.pending = self.handle.ask.remote(cloudpickle.dumps((method, arguments)))

    def answer(self) -> Any:
        """Raises the method's own error, or LostError."""
        pending, self.pending = self.pending, None
        try:
            answer = ray.get(pending)
        except ray.exceptions.RayError as error:
            raise LostError(str(error).strip()) from None
        if isinstance(answer, SurefootError):
            raise answer
        return pickle.loads(answer)


class Crew:
    """Actors by number, spread over the nodes in proportion to their CPUs. Each has the code that `sources` need."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._parcel = ray.put(Parcel.pack(sources))
        self.actors: dict[int, Actor] = {}

    def hire(self, number: int, maker: Callable[[], Any]) -> Actor:
        """A new actor that keeps `maker()`, in the place of any that had this number."""
        if replaces := number in self.actors:
            ray.kill(self.actors.pop(number).handle)  # one that could not be reached may come back
        cores, taken = cores_by_node(), [actor.node for actor in self.actors.values()]
        ranked = sorted(cores, key=lambda node: (taken.count(node) + 1) / cores[node])
        node = next(filter(is_listening, ranked), ranked[0]) if replaces else ranked[0]
        self.actors[number] = Actor(node, self._parcel, maker)
        return self.actors[number]

    def ready(self, seconds: float = 0.5) -> list[int]:
        """An actor whose answer has come, or none after so long. Ctrl-C gets in between such waits."""
        asked = {actor.pending: number for number, actor in self.actors.items() if actor.pending is not None}
        return [asked[pending] for pending in ray.wait(list(asked), timeout=seconds)[0]]

    @property
    def busy(self) -> bool:
        return any(actor.pending is not None for actor in self.actors.values())

    def close(self) -> None:
        """Give each actor a moment to close what it keeps, and end it."""
        handles = [actor.handle for actor in self.actors.values()]
        with contextlib.ExitStack() as stack:
            for handle in handles:
                stack.callback(ray.kill, handle)
            if closing := [handle.close.remote() for handle in handles]:
                ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
