"""Advantage estimates. All take NumPy or JAX arrays, time first.

    rewards, terminated, truncated, valid   [T, ...]
    values                                  [T + 1, ...], of the observation before each step, and of the last one

The row after an episode's last step holds its final observation, and is not `valid`: it stands for the reset.
Rows that are not valid get advantage 0 and pass nothing of their own to other rows.

Your own estimate is a function that takes any of these by name, and `gamma` and `gae_lambda`. The critic's targets
are its result plus the values.
"""

from typing import Any

import jax
import jax.numpy as jnp

from surefoot.policy.statistics import Moments


def gae(
    rewards: Any, values: Any, terminated: Any, truncated: Any, gamma: Any, gae_lambda: Any, valid: Any = True
) -> jax.Array:
    """Generalized advantage estimation (Schulman et al., 2016).

        δₜ = rₜ + γ V(sₜ₊₁) − V(sₜ)        Aₜ = δₜ + γ λ Aₜ₊₁

    V(sₜ₊₁) counts as 0 after a termination but not after a truncation, and Aₜ₊₁ counts as 0 after either.
    """
    values = jnp.asarray(values, float)
    errors = jnp.asarray(rewards) + gamma * jnp.where(jnp.asarray(terminated), 0, values[1:]) - values[:-1]
    decay = gamma * gae_lambda * ~jnp.logical_or(jnp.asarray(terminated), jnp.asarray(truncated))
    return _accumulate(errors, decay, jnp.asarray(valid), reverse=True)


def reward_to_go(
    rewards: Any, values: Any, terminated: Any, truncated: Any, gamma: Any, valid: Any = True
) -> jax.Array:
    """The discounted sum of the rewards from each step on, less its value: GAE with λ = 1.

    With no critic the values are 0, and this is REINFORCE's reward-to-go.
    """
    return gae(rewards, values, terminated, truncated, gamma, 1.0, valid)


def episode_return(
    rewards: Any, values: Any, terminated: Any, truncated: Any, gamma: Any, valid: Any = True
) -> jax.Array:
    """The discounted return of the whole episode at each of its steps, less that step's value (Williams, 1992)."""
    values = jnp.asarray(values, float)
    to_go = reward_to_go(rewards, values, terminated, truncated, gamma, valid) + values[:-1]
    valid = jnp.broadcast_to(jnp.asarray(valid, bool), to_go.shape)
    ended = jnp.logical_or(jnp.asarray(terminated), jnp.asarray(truncated)) & valid
    episode = jnp.cumsum(ended, axis=0) - ended
    latest = jax.lax.cummax(jnp.where(valid, episode, -1), axis=0)
    begins = episode > jnp.concatenate([jnp.full_like(latest[:1], -1), latest[:-1]])
    whole = _accumulate(jnp.where(begins, to_go, 0), 1.0 - begins, valid, reverse=False)
    return jnp.where(valid, whole - values[:-1], 0)


def _accumulate(terms: Any, decay: Any, valid: Any, reverse: bool) -> jax.Array:
    """xₜ = termₜ + decayₜ × the x of the nearest valid row before it, or with `reverse`, after it."""
    rows = (jnp.where(valid, terms, 0), jnp.where(valid, decay, jnp.ones_like(terms)))
    return jnp.where(valid, jax.lax.scan(_add_row, jnp.zeros_like(terms[0]), rows, reverse=reverse)[1], 0)


def _add_row(total: Any, row: tuple[Any, Any]) -> tuple[Any, Any]:
    """Not a closure, which JAX would compile again at every call from outside `jit`."""
    term, decay = row
    total = term + decay * total
    return total, total


def standardize(advantages: Any, valid: Any, axis: int | None = None) -> jax.Array:
    """Mean 0 and deviation 1 over the valid entries, along `axis` or overall; 0 where they are all equal."""
    advantages, valid = jnp.asarray(advantages, float), jnp.asarray(valid, bool)
    moments = Moments.of(advantages, valid, axis)
    mean, deviation = (x if axis is None else jnp.expand_dims(x, axis) for x in (moments.mean, moments.deviation))
    return jnp.where(valid & (deviation > 0), (advantages - mean) / jnp.where(deviation > 0, deviation, 1), 0)


ADVANTAGES = {"gae": gae, "reward_to_go": reward_to_go, "episode_return": episode_return}
