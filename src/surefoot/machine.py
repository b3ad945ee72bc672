"""What this machine offers: its usable cores, and a private place for compiled programs."""

import contextlib
import functools
import hashlib
import math
import os
import platform
from pathlib import Path


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may keep busy, given its CPU affinity and its container's quota."""
    cores = os.process_cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        with contextlib.suppress(OSError):
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
            if quota not in ("max", "-1"):
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def first_core_for(threads: int) -> int | None:
    """The first of this process's cores, if they are numbered in a row and there is exactly one for each thread."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return cores[0] if cores and cores == list(range(cores[0], cores[0] + threads)) else None


def queued_seconds(statistics: Path = Path("/proc/thread-self/schedstat")) -> float:
    """How long this thread has waited for a core that others held. Only Linux tells; elsewhere it is 0."""
    try:
        return int(statistics.read_bytes().split()[1]) / 1e9
    except OSError, ValueError, IndexError:
        return 0.0


def compile_cache() -> Path | None:
    """This user's folder of programs compiled for this kind of CPU; None if there is no private place for one.

    JAX runs whatever it finds there, whoever wrote it and for whichever processor.
    """
    import platformdirs
    from numpy._core._multiarray_umath import __cpu_features__

    cpu = hashlib.sha256(repr((platform.machine(), __cpu_features__)).encode()).hexdigest()[:12]
    folder = Path(os.environ.get("SUREFOOT_CACHE") or platformdirs.user_cache_path("surefoot")) / f"compiled-{cpu}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    shared = hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return None if shared else folder


@functools.cache
def prepare_jax() -> None:
    """Turn on the compile cache, unless the user has one, and run programs on the thread that calls them."""
    import jax

    # JAX would claim three quarters of a GPU's memory, even for a run on the CPU, and leave none for a second run.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Handing a policy call to JAX's dispatch thread costs more than the call itself.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if not jax.config.values["jax_compilation_cache_dir"] and (folder := compile_cache()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
