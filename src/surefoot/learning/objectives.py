"""Objectives for the actor, to be maximized, and losses for the critic. All take NumPy or JAX arrays.

An objective gives one number a sample. Yours is a function that takes, by name, any of:

    ratio            π(a|s) / π_old(a|s), for the whole action
    log_prob         log π(a|s)
    old_log_prob     log π_old(a|s)
    advantage        A, after standardization
    kl               KL(π_old(·|s) ‖ π(·|s))
    clip, dual_clip, kl_coefficient    the settings, as scheduled or adapted
"""

from typing import Any

import jax
import jax.numpy as jnp


def policy_gradient(log_prob: Any, advantage: Any) -> jax.Array:
    """log π × A, whose gradient is that of REINFORCE and A2C."""
    return jnp.multiply(log_prob, advantage)


def importance_weighted(ratio: Any, advantage: Any) -> jax.Array:
    """r × A: the surrogate with nothing to hold it back (Kakade and Langford, 2002)."""
    return jnp.multiply(ratio, advantage)


def clipped(ratio: Any, advantage: Any, clip: Any) -> jax.Array:
    """min(r A, clip(r, 1 − ε, 1 + ε) A): PPO-Clip (Schulman et al., 2017)."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def dual_clipped(ratio: Any, advantage: Any, clip: Any, dual_clip: Any) -> jax.Array:
    """The clipped objective, but at least c × A where A is negative (Ye et al., 2020)."""
    objective = clipped(ratio, advantage, clip)
    return jnp.where(advantage < 0, jnp.maximum(objective, dual_clip * advantage), objective)


def kl_penalty(ratio: Any, advantage: Any, kl: Any, kl_coefficient: Any) -> jax.Array:
    """r A − β KL: PPO-Penalty (Schulman et al., 2017)."""
    return importance_weighted(ratio, advantage) - kl_coefficient * kl


def adapt_kl_coefficient(coefficient: float, kl: float, penalty_kl: float) -> float:
    """β for the next iteration: doubled if the KL was 1.5 times its target, halved if that far below it."""
    factor = 2.0 if kl > 1.5 * penalty_kl else 0.5 if kl < penalty_kl / 1.5 else 1.0
    return min(max(coefficient * factor, 1e-4), 1e4)


def squared_loss(value: Any, target: Any) -> jax.Array:
    """(V − target)²."""
    return jnp.square(value - target)


def huber_loss(value: Any, target: Any) -> jax.Array:
    """½ e² for an error e within ±1, and |e| − ½ beyond."""
    error = jnp.abs(value - target)
    return jnp.where(error < 1, 0.5 * error**2, error - 0.5)


def clipped_loss(value: Any, target: Any, old_value: Any, value_clip: Any) -> jax.Array:
    """The larger of the squared errors of V, and of V held within `value_clip` of the old estimate."""
    held = jnp.clip(value, old_value - value_clip, old_value + value_clip)
    return jnp.maximum(squared_loss(value, target), squared_loss(held, target))


OBJECTIVES = {
    "clipped": clipped,
    "dual_clipped": dual_clipped,
    "kl_penalty": kl_penalty,
    "importance_weighted": importance_weighted,
    "policy_gradient": policy_gradient,
}
VALUE_LOSSES: dict[str, Any] = {"squared": squared_loss, "huber": huber_loss, "clipped": clipped_loss}
