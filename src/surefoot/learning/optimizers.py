"""Optax's Adam and AMSGrad, and Muon, over a state whose names are ours, so that checkpoints outlive Optax's trees."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.policy.layers import Weights

OptimizerState = dict[str, Any]  # "count", then the moments "first", "second" and "largest" by the weight's name

_MUON_MOMENTUM = 0.9
_MUON_STEP_RMS = 0.2  # Adam's usual step size per weight, so that the two can share a rate (Liu et al., 2025)
_MOST_WEIGHTS_WHOLE, _BLOCK_COLUMNS = 2**18, 128


def _for_muon(optimizer: str, weights: Weights) -> Weights:
    """The hidden matrices. Outputs and vectors do better under Adam."""
    return {name: w for name, w in weights.items() if optimizer == "muon" and w.ndim == 2 and ".output." not in name}


def initial_state(optimizer: str, weights: Weights) -> OptimizerState:
    """The state before any step, in NumPy."""
    zeros = {name: np.zeros_like(weight) for name, weight in weights.items()}
    matrices = _for_muon(optimizer, weights)
    return {
        "count": np.zeros((), np.int32),
        "first": zeros,
        "second": {name: zero for name, zero in zeros.items() if name not in matrices},
        "largest": zeros if optimizer == "amsgrad" else {},
    }


def directions(
    optimizer: str, gradients: Weights, state: OptimizerState, max_norm: Any, epsilon: Any
) -> tuple[Weights, OptimizerState]:
    """What to subtract from each weight, per unit of learning rate, after clipping the gradients' joint norm."""
    norm = jnp.sqrt(sum(jnp.sum(gradient * gradient) for gradient in gradients.values()))
    shrink = jnp.minimum(1, max_norm / (norm + 1e-12))
    gradients = {name: gradient * shrink for name, gradient in gradients.items()}
    matrices = _for_muon(optimizer, gradients)
    others = {name: gradient for name, gradient in gradients.items() if name not in matrices}

    moments = (state["count"], {name: state["first"][name] for name in others}, state["second"])
    if optimizer == "amsgrad":
        steps, adam = optax.scale_by_amsgrad(eps=epsilon).update(
            others, optax.ScaleByAmsgradState(*moments, state["largest"])
        )
    else:
        steps, adam = optax.scale_by_adam(eps=epsilon).update(others, optax.ScaleByAdamState(*moments))
    first = dict(adam.mu)
    for name, gradient in matrices.items():
        first[name] = _MUON_MOMENTUM * state["first"][name] + (1 - _MUON_MOMENTUM) * gradient
        steps[name] = in_blocks(first[name]) * (_MUON_STEP_RMS * math.sqrt(max(gradient.shape)))
    return steps, {"count": adam.count, "first": first, "second": adam.nu, "largest": getattr(adam, "nu_max", {})}


def in_blocks(matrix: Any) -> Any:
    """`orthogonalize`, but a large, tall matrix in blocks of columns, or it would cost as much as its gradient."""
    rows, columns = matrix.shape
    if matrix.size <= _MOST_WEIGHTS_WHOLE or rows < 4 * columns:
        return orthogonalize(matrix)
    return jnp.hstack([orthogonalize(block) for block in jnp.array_split(matrix, -(-columns // _BLOCK_COLUMNS), 1)])


def orthogonalize(matrix: Any) -> Any:
    """Muon's five Newton–Schulz steps, X ← (a + b G + c G²) X with G = X Xᵀ, which bring singular values near 1.

    For an oblong matrix the steps run on the small G alone and meet X once, in a third of Optax's time.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    x, identity = matrix / (jnp.linalg.norm(matrix) + 1e-8), np.eye(len(matrix), dtype=np.float32)

    def polynomial(gram: Any) -> Any:
        return 3.4445 * identity - 4.7750 * gram + 2.0315 * gram @ gram

    def on_gram(_: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        factor = polynomial(carry[0])
        return factor @ carry[0] @ factor, factor @ carry[1]

    with jax.default_matmul_precision("float32"):
        if x.shape[1] < 2 * len(x):
            return jax.lax.fori_loop(0, 5, lambda _, x: polynomial(x @ x.T) @ x, x, unroll=True)
        return jax.lax.fori_loop(0, 5, on_gram, (x @ x.T, identity), unroll=True)[1] @ x
