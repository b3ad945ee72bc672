"""Starting a private Ray on this machine, or joining a cluster."""

import contextlib
import logging
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from surefoot.envs.channel import SharedMemory
from surefoot.envs.workers import Worker
from surefoot.errors import ConfigError, EnvError, require
from surefoot.machine import usable_cores
from surefoot.training.view import View

ray = require("ray", "ray")
alert = View().alert

_KNOCK_SECONDS = 5
_NODE_SECONDS = 600
_joined: list[str] = []  # the address of each open `connected`


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Be connected to this Ray. A connection that is open already stays open afterwards."""
    if ray.is_initialized():
        if address not in ("auto", *_joined):
            raise ConfigError("This program is connected to a Ray already. Use it with ray=auto, or shut it down.")
        yield
        return
    with contextlib.ExitStack() as stack:
        _joined.append(address)
        stack.callback(_joined.pop)
        target = stack.enter_context(_own_ray()) if address == "local" else address
        stack.callback(ray.shutdown)
        with keeping_private() if address == "local" else contextlib.nullcontext():
            _join(target)
        yield


@contextlib.contextmanager
def keeping_private() -> Iterator[None]:
    """Ray's processes that start in this block listen on loopback, and send nothing to any other host.

    Ray has no option for either. It takes a loopback address only where it believes that clusters are not supported.
    And with the dashboard and usage reports off, it still starts a server that asks the clouds' metadata addresses.
    """
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Under `uv run`, Ray would copy the working directory and install its packages anew.
        mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
    ):
        yield


@contextlib.contextmanager
def _own_ray() -> Iterator[str]:
    """The address of a new Ray. It forks, so a worker without JAX starts it; and it ends with that worker."""
    with contextlib.closing(SharedMemory()) as memory:
        worker = Worker(memory, spin_seconds=0.0)
        try:
            worker.send((_start, ()))
            yield worker.receive()
        finally:
            worker.stop(patience=0)


def _start() -> str:
    try:
        with keeping_private():
            started = _initialize(
                "local",
                num_cpus=usable_cores(),
                num_gpus=0,
                resources={"TPU": 0},  # of a TPU that it finds, Ray asks Google's metadata address
                include_dashboard=False,
                log_to_driver=False,
            )
    except Exception as error:
        raise ConfigError(f"Ray did not start: {error}\nMend that, or leave out ray.") from error
    return started.address_info["gcs_address"]


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            host, _, port = address.rpartition(":")
            _knock(host.strip("[]"), int(port))
        _initialize(address)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        cause = f"{error} ({error.__cause__})" if error.__cause__ else error
        raise ConfigError(
            f"Cannot join the Ray cluster at {address}: {cause}\nCheck it with `ray status`, and run Surefoot on one of"
            " its nodes. To start a Ray on this machine, set ray=local."
        ) from error


def _initialize(address: str, **options: Any) -> Any:
    """`ray.init`, without the handler for SIGTERM that it puts in."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return ray.init(address, logging_level=logging.ERROR, **options)
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def cores_by_node() -> dict[str, float]:
    """The CPUs of each living node that offers any. If none does, one may be about to join."""
    for waited in range(_NODE_SECONDS):
        alive = {node["NodeID"]: node["Resources"].get("CPU") for node in ray.nodes() if node["Alive"]}
        if offering := {node: cores for node, cores in alive.items() if cores}:
            return offering
        if not waited:
            alert(f"No node of the Ray cluster offers a CPU. Waiting up to {_NODE_SECONDS // 60} minutes for one.")
        time.sleep(1)
    raise EnvError("No node of the Ray cluster offers a CPU. Add one with `ray start --address`.")


def is_listening(node: str) -> bool:
    """Whether a node answers. Ray goes on listing one that has died for some twenty seconds."""
    found = next(each for each in ray.nodes() if each["NodeID"] == node)
    try:
        _knock(found["NodeManagerAddress"], found["NodeManagerPort"])
    except OSError:
        return False
    return True


def _knock(host: str, port: int) -> None:
    socket.create_connection((host, port), _KNOCK_SECONDS).close()


def total_cores() -> int:
    return math.ceil(sum(cores_by_node().values()))
