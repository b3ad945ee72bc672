"""From a rollout to what the updates learn from: advantages, value targets and the old policy's probabilities."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from surefoot import references
from surefoot.envs.observations import Observation
from surefoot.errors import ConfigError
from surefoot.learning.advantages import standardize
from surefoot.policy.distributions import Distribution
from surefoot.policy.layers import Weights
from surefoot.policy.network import Inputs, Network
from surefoot.policy.player import real_values
from surefoot.policy.statistics import Moments


class Rollout(NamedTuple):
    """T rows of N copies, time first. A row that is not `valid` is a reset or padding, and nothing learns from it."""

    observation: Observation  # [T + 1, N, ...], before each row and after the last
    first: Any  # [T + 1, N], the observation begins an episode
    memory: dict[str, Any]  # [1, N, H], before the first row
    mask: Any  # [T, N, options], or None
    continuous: Any  # [T, N, C], before squashing or clipping
    choices: Any  # [T, N, K]
    reward: Any  # [T, N], as the environment gave it
    terminated: Any
    truncated: Any
    valid: Any


class Samples(NamedTuple):
    """U sequences of L steps, [L, U, ...]. Without memory L is 1. Value fields are in the critic's own units."""

    inputs: Inputs
    mask: Any
    continuous: Any
    choices: Any
    old_distribution: Distribution
    old_log_prob: Any
    old_value: Any
    advantage: Any
    target: Any
    valid: Any

    def mean(self, values: Any) -> jax.Array:
        """The mean of per-step `values` over the valid steps."""
        return jnp.where(self.valid, values, 0).sum() / jnp.maximum(self.valid.sum(), 1)


@dataclass(frozen=True)
class Estimator:
    """The structure of `estimate`: what it is compiled for."""

    network: Network
    advantage: Callable[..., Any]
    standardize: str
    sequence_length: int


def sequences(array: Any, length: int) -> Any:
    """[T, N, ...] cut along time into [length, T / length × N, ...]."""
    steps, copies, *rest = array.shape
    return (
        array.reshape(steps // length, length, copies, *rest)
        .swapaxes(0, 1)
        .reshape(length, steps // length * copies, *rest)
    )


@functools.partial(jax.jit, static_argnums=0)
def estimate(
    plan: Estimator, weights: Weights, value_moments: Moments | None, rollout: Rollout, numbers: dict[str, Any]
) -> tuple[Samples, Moments | None, dict[str, Any]]:
    """The samples of a rollout whose observations are normalized, the new value statistics, and metrics."""
    network, valid = plan.network, rollout.valid
    inputs = Inputs(rollout.observation, rollout.memory, rollout.first, jnp.concatenate([valid, valid[-1:]]))
    outputs = network(weights, inputs, network.roles)
    values = real_values(outputs.value, value_moments) if network.critic else jnp.zeros(rollout.first.shape)
    advantages = references.call_by_name(
        plan.advantage,
        rewards=rollout.reward,
        values=values,
        terminated=rollout.terminated,
        truncated=rollout.truncated,
        valid=valid,
        gamma=numbers["gamma"],
        gae_lambda=numbers["gae_lambda"],
    )
    if jnp.shape(advantages) != valid.shape:
        raise ConfigError(f"Your advantage has shape {jnp.shape(advantages)}. Return one a reward: {valid.shape}.")
    old_values, targets = values[:-1], advantages + values[:-1]
    of_advantages, of_targets = Moments.of(advantages, valid), Moments.of(targets, valid)
    metrics = {"advantage": of_advantages.mean}
    if network.critic:
        metrics["explained_variance"] = 1 - of_advantages.variance / of_targets.deviation**2
    if value_moments is not None:
        value_moments = value_moments.merge(of_targets)
        scale = jnp.where(value_moments.deviation > 0, value_moments.deviation, jnp.inf)
        old_values, targets = (old_values - value_moments.mean) / scale, (targets - value_moments.mean) / scale
    if plan.standardize in ("batch", "timestep"):
        advantages = standardize(advantages, valid, axis=1 if plan.standardize == "timestep" else None)

    old = network.distribution(weights, outputs.actor[:-1], rollout.mask)
    old_log_prob = network.head.log_prob(old, rollout.continuous, rollout.choices)
    inputs = jax.tree.map(lambda array: array[:-1], inputs._replace(memory=outputs.memory_before))
    action = (rollout.mask, rollout.continuous, rollout.choices)
    samples = Samples(inputs, *action, old, old_log_prob, old_values, advantages, targets, valid)
    samples = jax.tree.map(lambda array: sequences(array, plan.sequence_length), samples)
    memory = {tower: states[:1] for tower, states in samples.inputs.memory.items()}
    return samples._replace(inputs=samples.inputs._replace(memory=memory)), value_moments, metrics
