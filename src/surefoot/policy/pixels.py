"""Shrinking images, and standardizing them pixel by pixel, which takes away whatever never moves.

Frames reach the network as bytes, so the statistics lie among its weights. No gradient moves them.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.envs.observations import Observation
from surefoot.platforms import on_cpu
from surefoot.policy.layers import Layers, Weights
from surefoot.policy.statistics import Moments

_LEAST_DEVIATION = 0.05  # of the range: a pixel that seldom changes stands out, but within bounds
_FRAMES = 32  # of each batch that is observed


def shrink(images: Any, factor: int) -> jax.Array:
    """The mean of each square of factor × factor pixels, as floats. Rows and columns that fill no square are lost."""
    if factor == 1:
        return images.astype(jnp.float32)
    *leading, height, width, channels = images.shape
    x = images[..., : height - height % factor, : width - width % factor, :]
    x = x.astype(jnp.uint16 if x.dtype == np.uint8 else jnp.float32)
    x = x.reshape(*leading, height // factor, factor, width // factor, factor, channels)
    for axis in (-4, -2):  # XLA on a CPU adds slices far faster than it reduces an inner axis
        x = functools.reduce(jnp.add, (jax.lax.index_in_dim(x, i, x.ndim + axis, False) for i in range(factor)))
    return x.astype(jnp.float32) / factor**2


def standardize(layers: Layers, name: str, images: Any, high: float, factor: int = 1) -> jax.Array:
    """Images whose range is 0 to `high`, as floats near 0, shrunk by `factor`."""
    layers.weight(f"{name}.pixels.samples", lambda _: np.zeros(1))
    mean = layers.weight(f"{name}.pixels.mean", lambda _: np.zeros(images.shape[1:]))
    variance = layers.weight(f"{name}.pixels.variance", lambda _: np.full(images.shape[1:], high**2))
    mean, variance = (shrink(jax.lax.stop_gradient(moment), factor) for moment in (mean, variance))
    scale = 1 / (jnp.sqrt(variance) + _LEAST_DEVIATION * high / factor)
    return in_own_pass(lambda x: (shrink(x, factor) - mean) * scale, images)


def scale_down(images: Any, high: float, factor: int) -> jax.Array:
    """Images whose range is 0 to `high`, as floats from 0 to 1, shrunk by `factor`."""
    return in_own_pass(lambda x: shrink(x, factor) / high, images)


def in_own_pass(function: Callable[[Any], jax.Array], images: Any) -> jax.Array:
    """`function(images)`, kept apart from what follows.

    On a CPU, XLA would fuse it into the cutting of patches, which is not vectorized and then takes most of an update.
    It drops an optimization barrier before it fuses, but it does not fuse across a branch.
    """
    if not on_cpu() or len(images) == 1:
        return function(images)
    return jax.lax.cond(images[0, 0, 0, 0] > 0, function, function, images)


def are_unseen(weights: Weights) -> Any:
    """Whether there are statistics that have not seen a frame yet."""
    unseen = [~weight.any() for name, weight in weights.items() if name.endswith(".pixels.samples")]
    return functools.reduce(operator.or_, unseen, False)


def observe(weights: Weights, observation: Observation, valid: Any, when: Any = True) -> Weights:
    """The weights with statistics that have also seen a few frames, spread evenly over the `valid` ones."""
    prefixes = [name.removesuffix("samples") for name in weights if name.endswith(".pixels.samples")]
    moved, xp = dict(weights), valid.__array_namespace__()
    if not prefixes or (xp is np and not (when and valid.any())):
        return moved
    ranks = xp.linspace(0, valid.sum() - 1, _FRAMES).round().astype(int)
    chosen = xp.unravel_index(xp.searchsorted(valid.cumsum(), ranks + 1), valid.shape)
    for prefix in prefixes:
        frames = observation[prefix.split(".")[1]][chosen].astype(np.float32)
        before = Moments(*(weights[prefix + field] for field in Moments._fields))
        after = before.merge(Moments(np.float32(_FRAMES), frames.mean(axis=0), frames.var(axis=0)))
        for field, value in after._asdict().items():
            moved[prefix + field] = xp.where(when, value, weights[prefix + field])
    return moved
