"""Summing over a batch of images piece by piece, since a CPU works far faster on what stays in its cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.config.convolutions import stack_for
from surefoot.platforms import on_cpu
from surefoot.policy.network import Network

MOST_PIXELS_WHOLE = 2**22
PIXELS_IN_A_PIECE = 2**19
_LANES = 2  # XLA runs loops that do not depend on one another at the same time


def cut_into_pieces(network: Network, length: int, sequences: int) -> np.ndarray | None:
    """Indices of the sequences as [lanes, pieces, size], padded with −1. None if the batch is better left whole."""
    images = [shape for name, shape, _ in network.arrays if name in dict(network.image_ranges)]
    pixels = length * sum(math.prod(shape) // stack_for(network.convolutions, shape).factor ** 2 for shape in images)
    if not on_cpu() or network.encoder or sequences * pixels <= MOST_PIXELS_WHOLE:
        return None
    pieces = math.ceil(sequences / (_LANES * max(PIXELS_IN_A_PIECE // pixels, 1)))
    indices = np.arange(_LANES * pieces * math.ceil(sequences / (_LANES * pieces)))
    return np.where(indices < sequences, indices, -1).reshape(_LANES, pieces, -1)


def sum_over(function: Callable[[Any], Any], pieces: np.ndarray) -> Any:
    """The sum of the trees that `function` returns for each piece."""

    def add(total: Any, piece: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(piece)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, pieces[0, 0]))
    return jax.tree.map(lambda *lanes: sum(lanes), *(jax.lax.scan(add, zeros, lane)[0] for lane in pieces))
