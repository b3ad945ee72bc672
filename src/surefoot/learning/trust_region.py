"""TRPO's update of the actor (Schulman et al., 2015): a natural-gradient step, cut back until it is safe."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from surefoot.learning.descent import Descent, Numbers, bound_log_std, loss
from surefoot.learning.samples import Samples
from surefoot.policy.layers import Weights

_BACKTRACK = 0.8
_MAX_BACKTRACKS = 15


def natural_gradient(
    plan: Descent, weights: Weights, samples: Samples, numbers: Numbers
) -> tuple[jax.Array, Callable[[Any], jax.Array]]:
    """(F + damping × I)⁻¹ ∇loss by conjugate gradients, over the raveled weights; and the product with that matrix.

    The Fisher matrix F is Jᵀ H J, where J is the Jacobian of the distributions' parameters and H is the KL's Hessian
    in those, so one product costs a forward and a backward pass of the linearized network.
    """
    network = plan.network
    flat, unravel = ravel_pytree(weights)

    def distribution(flat: Any) -> Any:
        weights = unravel(flat)
        return network.distribution(weights, network(weights, samples.inputs, ("actor",)).actor, samples.mask)

    here, forward = jax.linearize(distribution, flat)
    backward = jax.linear_transpose(forward, flat)
    share = samples.valid / jnp.maximum(samples.valid.sum(), 1)

    def fisher_product(vector: Any) -> jax.Array:
        change = forward(vector)
        curved = change._replace(
            mean=share[..., None] * jnp.exp(-2 * here.log_std) * change.mean,
            log_std=share[..., None] * 2 * change.log_std,
            log_probs=share[..., None, None] * jnp.exp(here.log_probs) * change.log_probs,
        )
        return backward(curved)[0] + numbers["cg_damping"] * vector

    gradient = jax.grad(lambda flat: loss(plan, unravel(flat), samples, numbers)[0])(flat)
    iterations = numbers["cg_iterations"].astype(int)
    return jax.scipy.sparse.linalg.cg(fisher_product, gradient, maxiter=iterations)[0], fisher_product


@functools.partial(jax.jit, static_argnums=0)
def trust_region_step(
    plan: Descent, weights: Weights, samples: Samples, numbers: Numbers
) -> tuple[Weights, dict[str, Any]]:
    """The longest step tried that lowers the loss with a mean KL within `max_kl`; no step if none does."""
    flat, unravel = ravel_pytree(weights)
    direction, fisher_product = natural_gradient(plan, weights, samples, numbers)
    full_step = direction * jnp.sqrt(2 * numbers["max_kl"] / (direction @ fisher_product(direction) + 1e-20))
    loss_before, terms_before = loss(plan, weights, samples, numbers)

    def attempt(carry: tuple[Any, Any, Weights, dict[str, Any]]) -> tuple[Any, Any, Weights, dict[str, Any]]:
        tries = carry[0]
        moved = bound_log_std(unravel(flat - _BACKTRACK**tries * full_step), numbers)
        loss_after, terms = loss(plan, moved, samples, numbers)
        accepted = (terms["kl"] <= numbers["max_kl"]) & (loss_after < loss_before)
        return tries + 1, accepted, *jax.tree.map(functools.partial(jnp.where, accepted), (moved, terms), carry[2:])

    start = (jnp.zeros(()), jnp.zeros((), bool), weights, terms_before)
    _, accepted, weights, terms = jax.lax.while_loop(lambda c: ~c[1] & (c[0] < _MAX_BACKTRACKS), attempt, start)
    return weights, terms | {"actor_updates": accepted.astype(int)}
