"""Compiling with the options that suit a device."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# The usual order hands the tiny kernels of a step to other threads, which costs more than they do.
_ON_ONE_CPU: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# These compile sooner, and the program runs a little slower. The pass cuts each sum into a tree of kernels.
_HASTY: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_disable_hlo_passes": "tree_reduction_rewriter"}


@functools.cache
def compiled(function: Callable[..., Any], on_one_cpu: bool, hasty: bool = False) -> Any:
    """`function`, compiled for each value of its first argument."""
    options = _ON_ONE_CPU | _HASTY if hasty else _ON_ONE_CPU
    usable = on_one_cpu and _are_known(*(_ON_ONE_CPU | _HASTY).items())
    return jax.jit(function, static_argnums=0, compiler_options=options if usable else None)


@functools.cache
def _are_known(*options: tuple[str, Any]) -> bool:
    """XLA's options come and go between versions, and it refuses one that it lacks."""
    try:
        with jax.disable_jit(False):
            jax.jit(lambda x: x).lower(0).compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True
