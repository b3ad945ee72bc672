"""Optax's optimizers, over a state whose names are ours, so that checkpoints do not depend on Optax's trees."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from optax.contrib import MuonDimensionNumbers, scale_by_muon

from surefoot.policy.layers import Weights

OptimizerState = dict[str, Any]  # "count", then the moments "first", "second" and "largest" by the weight's name

_MUON_MOMENTUM = 0.9
_MUON_STEP_RMS = 0.2  # Adam's usual step size per weight, so that the two can share a rate (Liu et al., 2025)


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
    first = adam.mu
    if matrices:
        axes = dict.fromkeys(matrices, MuonDimensionNumbers())
        muon = scale_by_muon(beta=_MUON_MOMENTUM, nesterov=False, weight_dimension_numbers=axes)
        before = muon.init({})._replace(count=state["count"], mu={name: state["first"][name] for name in matrices})
        orthogonal, after = muon.update(matrices, before)
        steps |= {name: step * (_MUON_STEP_RMS * math.sqrt(max(step.shape))) for name, step in orthogonal.items()}
        first = first | after.mu
    return steps, {"count": adam.count, "first": first, "second": adam.nu, "largest": getattr(adam, "nu_max", {})}
