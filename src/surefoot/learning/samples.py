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
from surefoot.policy.layers import Weights
from surefoot.policy.network import Inputs, Network, Outputs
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
    outputs: Any = None  # [T + 1, N, ...], the actor's and then any critic's, if they were kept from acting


class Samples(NamedTuple):
    """U sequences of L steps, [L, U, ...]. Without memory L is 1. Value fields are in the critic's own units."""

    inputs: Inputs
    mask: Any
    continuous: Any
    choices: Any
    old_distribution: Any
    old_log_prob: Any
    old_value: Any
    advantage: Any
    target: Any
    valid: Any

    def mean(self, values: Any) -> jax.Array:
        """The mean of per-step `values` over the valid steps."""
        return jnp.where(self.valid, values, 0).sum() / jnp.maximum(self.valid.sum(), 1)

    def take(self, indices: Any) -> "Samples":
        """The sequences at these indices. An index of −1 is padding, and gives one that is not valid."""
        taken = jax.tree.map(lambda array: jnp.take(array, indices, axis=1, mode="clip"), self)
        return taken._replace(valid=taken.valid & (indices >= 0))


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


def estimate(
    plan: Estimator, weights: Weights, value_moments: Moments | None, rollout: Rollout, numbers: dict[str, Any]
) -> tuple[Samples, Moments | None, dict[str, Any]]:
    """The samples of a rollout whose observations are normalized, the new value statistics, and metrics."""
    samples, value_moments, metrics = _estimate(plan, weights, value_moments, rollout, numbers)
    # These are views of the rollout. A compiled program would return a copy of every frame.
    observation = {name: sequences(array[:-1], plan.sequence_length) for name, array in rollout.observation.items()}
    return samples._replace(inputs=samples.inputs._replace(observation=observation)), value_moments, metrics


@functools.partial(jax.jit, static_argnums=0)
def _estimate(
    plan: Estimator, weights: Weights, value_moments: Moments | None, rollout: Rollout, numbers: dict[str, Any]
) -> tuple[Samples, Moments | None, dict[str, Any]]:
    network, valid = plan.network, rollout.valid
    inputs = Inputs(rollout.observation, rollout.memory, rollout.first, jnp.concatenate([valid, valid[-1:]]))
    if rollout.outputs is not None:
        outputs = Outputs(rollout.outputs[..., : network.head.width], rollout.outputs[..., -1], {}, {})
    elif network.image_ranges and not network.memory_size:  # row by row, so that frames as floats stay in the cache
        outputs = jax.lax.map(
            lambda row: network(weights, row, network.roles), jax.tree.map(lambda x: x[:, None], inputs)
        )
        outputs = jax.tree.map(lambda x: x[:, 0], outputs)
    else:
        outputs = network(weights, inputs, network.roles)
    values = real_values(outputs.value, value_moments) if network.critic else jnp.zeros(rollout.first.shape)
    advantages, targets = _advantages_and_targets(plan, rollout, values, numbers)
    old_values = values[:-1]
    of_targets = Moments.of(targets, valid)
    metrics = {"advantage": Moments.of(advantages, valid).mean}
    if network.critic:
        metrics["explained_variance"] = 1 - Moments.of(targets - old_values, valid).variance / of_targets.deviation**2
    if value_moments is not None:
        value_moments = value_moments.merge(of_targets)
    old_values, targets = _in_critic_units(old_values, value_moments), _in_critic_units(targets, value_moments)
    if plan.standardize in ("batch", "timestep"):
        advantages = standardize(advantages, valid, axis=1 if plan.standardize == "timestep" else None)

    old = network.distribution(weights, outputs.actor[:-1], rollout.mask)
    old_log_prob = network.head.log_prob(old, rollout.continuous, rollout.choices)
    inputs = jax.tree.map(lambda array: array[:-1], inputs._replace(observation={}, memory=outputs.memory_before))
    action = (rollout.mask, rollout.continuous, rollout.choices)
    samples = Samples(inputs, *action, old, old_log_prob, old_values, advantages, targets, valid)
    samples = jax.tree.map(lambda array: sequences(array, plan.sequence_length), samples)
    memory = {tower: states[:1] for tower, states in samples.inputs.memory.items()}
    return samples._replace(inputs=samples.inputs._replace(memory=memory)), value_moments, metrics


@functools.partial(jax.jit, static_argnums=0)
def with_replay(
    plan: Estimator,
    weights: Weights,
    value_moments: Moments | None,
    samples: Samples,
    earlier: Rollout,
    numbers: dict[str, Any],
) -> Samples:
    """What the critic needs of `samples`, followed by the same of an `earlier` rollout, as it values that now.

    The earlier actions are not reweighted: they are a few small updates old, and the bias costs less than the variance.
    """
    inputs = Inputs(earlier.observation, {})
    outputs = plan.network(weights, inputs, ("critic",)).value
    _, targets = _advantages_and_targets(plan, earlier, real_values(outputs, value_moments), numbers)
    observation = {name: array[:-1] for name, array in earlier.observation.items()}
    observation, old_value, target, valid = jax.tree.map(
        lambda new, old: jnp.concatenate([new, sequences(old, 1)], axis=1),
        (samples.inputs.observation, samples.old_value, samples.target, samples.valid),
        (observation, outputs[:-1], _in_critic_units(targets, value_moments), earlier.valid),
    )
    return Samples(Inputs(observation, {}), None, None, None, None, None, old_value, None, target, valid)


def _advantages_and_targets(plan: Estimator, rollout: Rollout, values: Any, numbers: dict[str, Any]) -> tuple[Any, Any]:
    def advantages(gae_lambda: Any) -> Any:
        result = references.call_by_name(
            plan.advantage,
            rewards=rollout.reward,
            values=values,
            terminated=rollout.terminated,
            truncated=rollout.truncated,
            valid=rollout.valid,
            gamma=numbers["gamma"],
            gae_lambda=gae_lambda,
        )
        if jnp.shape(result) != rollout.valid.shape:
            raise ConfigError(f"Your advantage has shape {jnp.shape(result)}, not the rewards' {rollout.valid.shape}.")
        return result

    for_actor = advantages(numbers["gae_lambda"])
    return for_actor, values[:-1] + (advantages(numbers["critic_lambda"]) if "critic_lambda" in numbers else for_actor)


def _in_critic_units(values: Any, moments: Moments | None) -> Any:
    if moments is None:
        return values
    return (values - moments.mean) / jnp.where(moments.deviation > 0, moments.deviation, jnp.inf)
