"""Random numbers inside a compiled program, as a hash of a key and a counter.

JAX's own generator compiles a loop for each draw on a CPU, and its shuffle sorts. These fuse into what uses them.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.training.compiled.counting import running_total

_SHUFFLE_ROUNDS = 12  # each halves the chance that two neighbors stay neighbors


def _mix(x: Any) -> Any:
    """MurmurHash3's finalizer, a bijection of 32-bit words in which each bit sways all the others."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def scramble(key: Any, counter: Any) -> Any:
    """A random word for each `counter`, under a key of two words along its last axis."""
    return _mix(_mix(counter.astype(np.uint32) ^ key[..., 0]) + key[..., 1])


class Draws:
    """The part of NumPy's `Generator` that training uses. Each call takes the next counters."""

    def __init__(self, key: Any) -> None:
        self._key, self._used = key, 0

    def words(self, shape: tuple[int, ...]) -> jax.Array:
        counters = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape) + np.uint32(self._used % 2**32)
        self._used += counters.size
        return scramble(self._key, counters)

    def random(self, size: tuple[int, ...]) -> jax.Array:
        """Uniform, and never 0 or 1."""
        return ((self.words(size) >> 9).astype(np.float32) + 0.5) * 2.0**-23

    def standard_normal(self, size: tuple[int, ...]) -> jax.Array:
        return math.sqrt(2) * jax.lax.erf_inv(2 * self.random(size) - 1)

    def gumbel(self, size: tuple[int, ...]) -> jax.Array:
        return -jnp.log(-jnp.log(self.random(size)))

    def minibatches(self, valid: Any, size: int, epochs: int) -> tuple[jax.Array, jax.Array]:
        """As `descent.minibatches`, where the number of valid samples is not known until the program runs."""
        total, counted = len(valid), running_total(valid)
        count, ranks = counted[-1], jnp.where(valid, counted - 1, total)
        indices = jnp.zeros(total, np.int32).at[ranks].set(np.arange(total, dtype=np.int32), mode="drop")
        steps = jnp.maximum(jax.lax.div(count + size - 1, np.int32(size)), 1)
        rows = np.arange(epochs * -(-total // size), dtype=np.int32)[:, None]
        epoch = jax.lax.div(rows, steps)  # `//` would compile code for negative numbers too
        step = rows - epoch * steps
        places = jnp.arange(size, dtype=np.int32) * steps + step
        shuffled = jnp.take(indices, self._permute(places, jnp.maximum(count, 1), epoch), mode="clip")
        return jnp.where((places < count) & (epoch < epochs), shuffled, -1), epochs * steps

    def _permute(self, places: Any, count: Any, epoch: Any) -> jax.Array:
        """Where each of the places below `count` goes in its epoch's permutation.

        This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012): a round pairs x with pivot − x, and tosses a
        coin for each pair.
        """
        words = scramble(self.words((_SHUFFLE_ROUNDS, 1, 1, 2)), epoch)
        pivots = jax.lax.rem(_mix(words), count.astype(np.uint32)).astype(np.int32)

        def swap(x: Any, row: tuple[Any, Any]) -> tuple[Any, None]:
            word, pivot = row
            partner = pivot - x + (((pivot - x) >> 31) & count)  # with `where`, a CPU would branch on every coin
            coin = _mix(jnp.maximum(x, partner).astype(np.uint32) ^ word).astype(np.int32) >> 31
            return x + (coin & (partner - x)), None

        return jax.lax.scan(swap, places, (words, pivots))[0]
