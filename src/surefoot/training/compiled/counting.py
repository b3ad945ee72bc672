"""Running totals inside a compiled program."""

from typing import Any

import jax
import numpy as np


def running_total(counts: Any) -> jax.Array:
    """`cumsum` of whole numbers, flattened. For a CPU, XLA makes seven kernels of that, and one of a loop."""

    def in_a_loop(counts: Any) -> jax.Array:
        return jax.lax.scan(lambda total, count: (total + count,) * 2, np.int32(0), counts)[1]

    return jax.lax.platform_dependent(counts.astype(np.int32).ravel(), cpu=in_a_loop, default=jax.lax.cumsum)
