"""Layers as functions of a flat dictionary of named weights. The names are those in a checkpoint."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.platforms import on_cpu

Weights = dict[str, Any]

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: jnp.where(x > 0, x, 0),
    "tanh": jnp.tanh,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
}


@dataclass(frozen=True)
class Style:
    """What all the layers of a network have in common."""

    activation: str
    critic_activation: str
    layer_norm: str
    initialization: str
    precision: str

    @property
    def operands(self) -> str:
        """The type of number that goes into a product, on the device that it is traced for."""
        if self.precision == "auto":
            return "float32" if on_cpu() else "bfloat16"
        return self.precision


@dataclass
class Layers:
    """Applies layers to batches of rows. Given `rng`, it creates in NumPy each weight that is missing."""

    weights: Weights
    style: Style
    rng: np.random.Generator | None = None

    def weight(self, name: str, create: Callable[[np.random.Generator], Any]) -> Any:
        if self.rng is not None and name not in self.weights:
            self.weights[name] = np.ascontiguousarray(create(self.rng), np.float32)
        return self.weights[name]

    def matrix(self, name: str, inputs: int, outputs: int, gain: float) -> Any:
        if self.style.initialization == "uniform":
            return self.weight(name, lambda rng: rng.uniform(-1, 1, (inputs, outputs)) / math.sqrt(inputs))
        return self.weight(name, lambda rng: gain * _orthogonal(rng, inputs, outputs))

    def product(self, x: Any, matrix: Any) -> jax.Array:
        if self.style.operands == "bfloat16":
            return jnp.dot(x.astype(jnp.bfloat16), matrix.astype(jnp.bfloat16)).astype(jnp.float32)
        return jnp.dot(x, matrix)

    def dense(self, name: str, x: Any, width: int, gain: float = math.sqrt(2)) -> jax.Array:
        matrix = self.matrix(f"{name}.matrix", x.shape[-1], width, gain)
        return self.product(x, matrix) + self.bias(name, width)

    def bias(self, name: str, width: int) -> Any:
        return self.weight(f"{name}.bias", lambda _: np.zeros(width))

    def activate(self, name: str, x: Any) -> jax.Array:
        activation = self.style.critic_activation if name.startswith("critic.") else self.style.activation
        if activation == "prelu":
            return jnp.where(x > 0, x, self.weight(f"{name}.slope", lambda _: [0.25]) * x)
        return _ACTIVATIONS[activation](x)

    def hidden(self, name: str, x: Any, width: int) -> jax.Array:
        """A dense layer, normalized and activated. RMS normalization has no weights; LayerNorm has its usual two."""
        x = self.dense(name, x, width)
        if self.style.layer_norm == "layer":
            x = x - x.mean(-1, keepdims=True)
        if self.style.layer_norm != "none":
            x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)
        if self.style.layer_norm == "layer":
            x = x * self.weight(f"{name}.scale", lambda _: np.ones(width))
            x = x + self.weight(f"{name}.shift", lambda _: np.zeros(width))
        return self.activate(name, x)


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    tall = rng.standard_normal((max(rows, columns), min(rows, columns)))
    if len(tall) > 64 * tall.shape[1]:  # the same by Cholesky: LAPACK's QR of it takes seconds on busy cores
        q = tall @ np.linalg.inv(np.linalg.cholesky(tall.T @ tall)).T
    else:
        q, r = np.linalg.qr(tall)
        q *= np.sign(np.diag(r))
    return q if rows >= columns else q.T
