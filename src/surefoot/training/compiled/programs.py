"""Compiling with the options that suit a device."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_ON_ONE_CPU: dict[str, Any] = {
    # This pass cuts each sum into a tree of kernels. A small network then has a fifth more to compile, and runs slower.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    # The usual order hands the tiny kernels of a step to other threads, which costs more than they do.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# These compile in about half the time. They vectorize no loop that works in place, so the program runs slower.
_HASTY: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}


@functools.cache
def compiled(function: Callable[..., Any], on_one_cpu: bool, hasty: bool = False) -> Any:
    """`function`, compiled for each value of its first argument."""
    choices = [_ON_ONE_CPU | _HASTY] * hasty + [_ON_ONE_CPU] if on_one_cpu else []
    options = next((each for each in choices if _are_known(*each.items())), None)
    return jax.jit(function, static_argnums=0, compiler_options=options)


@functools.cache
def _are_known(*options: tuple[str, Any]) -> bool:
    """XLA's options come and go between versions, and it refuses one that it lacks."""
    try:
        with jax.disable_jit(False):
            jax.jit(lambda x: x).lower(0).compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True
