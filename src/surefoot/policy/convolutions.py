"""Convolutional encoders. Images are [B, H, W, C], and a layer's weights are one [kernel × kernel × C, out] matrix."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from surefoot.config.convolutions import Convolution
from surefoot.platforms import on_cpu
from surefoot.policy.layers import Layers


def encode(layers: Layers, name: str, x: Any, stack: tuple[Convolution, ...], first_bias: bool) -> jax.Array:
    """The features of a batch of images, [B, features]."""
    for depth, layer in enumerate(stack):
        if layer.padded:
            x = _pad_to(x, *(layer.stride * (layer.positions(side) - 1) + layer.kernel for side in x.shape[1:3]))
        matrix = layers.matrix(f"{name}.{depth}.matrix", layer.kernel**2 * x.shape[-1], layer.channels, math.sqrt(2))
        convolve = by_products if on_cpu() else by_primitive
        x = convolve(layers, x, matrix.reshape(layer.kernel, layer.kernel, -1, layer.channels), layer.stride)
        if depth or first_bias:
            x = x + layers.bias(f"{name}.{depth}", layer.channels)
        x = layers.activate(f"{name}.{depth}", x)
    return x.reshape(x.shape[0], -1)


def by_primitive(layers: Layers, x: Any, kernel: Any, stride: int) -> jax.Array:
    """XLA's own convolution, which is cuDNN's on a GPU. Inside a loop on a CPU it is some 30 times too slow."""
    x, kernel = (jnp.asarray(array, layers.style.operands) for array in (x, kernel))
    axes = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=axes).astype(
        jnp.float32
    )


def by_products(layers: Layers, x: Any, kernel: Any, stride: int) -> jax.Array:
    """The same as one matrix product, on the image cut into blocks of stride × stride pixels.

    The kernel covers reach × reach blocks. Either the blocks under each position are laid side by side before the
    product, or each block meets every part of the kernel and the results are shifted and added: whichever writes less.
    """
    count, channels = x.shape[0], kernel.shape[-1]
    reach = -(-kernel.shape[0] // stride)
    rows, columns = ((side - kernel.shape[0]) // stride + 1 for side in x.shape[1:3])
    blocks = _blocks(x, stride, rows + reach - 1, columns + reach - 1)
    parts = _blocks(kernel.reshape(1, *kernel.shape[:2], -1), stride, reach, reach).reshape(reach**2, -1, channels)
    shifts = [(slice(None), slice(i, i + rows), slice(j, j + columns)) for i in range(reach) for j in range(reach)]
    width = blocks.shape[-1]
    if reach == 1 or width <= channels:
        patches = jnp.concatenate([blocks[shift] for shift in shifts], axis=-1)
        result = layers.product(patches.reshape(-1, patches.shape[-1]), parts.reshape(-1, channels))
        return result.reshape(count, rows, columns, channels)
    each = layers.product(blocks.reshape(-1, width), parts.swapaxes(0, 1).reshape(width, -1))
    each = each.reshape(*blocks.shape[:3], reach**2, channels)
    terms = [each[*shift, part] for part, shift in enumerate(shifts)]
    return sum(terms[1:], terms[0])


def _blocks(x: Any, side: int, rows: int, columns: int) -> jax.Array:
    """[B, H, W, C] as [B, rows, columns, side × side × C], cut or padded with zeros to fit."""
    x = _pad_to(x[:, : rows * side, : columns * side], rows * side, columns * side)
    return x.reshape(x.shape[0], rows, side, columns, -1).swapaxes(2, 3).reshape(x.shape[0], rows, columns, -1)


def _pad_to(x: Any, height: int, width: int) -> Any:
    below, right = height - x.shape[1], width - x.shape[2]
    return jnp.pad(x, ((0, 0), (0, below), (0, right), (0, 0))) if below or right else x
