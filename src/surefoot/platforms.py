"""The kind of device that a program is traced for. A machine with a GPU runs many programs on its CPU."""

import contextlib
import functools
from typing import Any

import jax


def on_cpu() -> bool:
    """Whether this thread's programs run on the CPU. JAX traces a function anew for each default device."""
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def keep_to_cpu() -> contextlib.AbstractContextManager[object]:
    """A context in which programs run on the CPU, which answers a single call sooner than a GPU does."""
    cpu = _cpu_beside_gpu()
    return contextlib.nullcontext() if cpu is None else jax.default_device(cpu)


@functools.cache
def _cpu_beside_gpu() -> Any:
    return None if jax.default_backend() == "cpu" else jax.local_devices(backend="cpu")[0]
