"""The gradient update, which is the whole of PPO, A2C and REINFORCE and the critic's part of TRPO."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot import references
from surefoot.errors import ConfigError
from surefoot.learning import optimizers
from surefoot.learning.advantages import standardize
from surefoot.learning.objectives import OBJECTIVES, VALUE_LOSSES
from surefoot.learning.optimizers import OptimizerState
from surefoot.learning.pieces import cut_into_pieces, sum_over
from surefoot.learning.samples import Samples
from surefoot.policy.layers import Weights
from surefoot.policy.network import LOG_STD, Network

Numbers = dict[str, Any]  # settings that can change without compiling again

_MEASURED_IMAGES = 64


@dataclass(frozen=True)
class Descent:
    """The structure of an update of the actor, the critic or both: what it is compiled for."""

    network: Network
    roles: tuple[str, ...]
    objective: Callable[..., Any]
    value_loss: str
    optimizer: str
    standardize: bool = False  # within each minibatch
    stops_early: bool = False


def loss(plan: Descent, weights: Weights, samples: Samples, numbers: Numbers) -> tuple[jax.Array, dict[str, Any]]:
    """−objective − entropy bonus + action penalty + weighted value loss, for the plan's roles; and its terms."""
    network, head = plan.network, plan.network.head
    outputs = network(weights, samples.inputs, plan.roles)
    total, terms = jnp.zeros(()), {}
    if "actor" in plan.roles:
        distribution = network.distribution(weights, outputs.actor, samples.mask)
        log_prob = head.log_prob(distribution, samples.continuous, samples.choices)
        ratio = jnp.exp(jnp.where(samples.valid, log_prob - samples.old_log_prob, 0))
        kl = head.kl(samples.old_distribution, distribution)
        objective = references.call_by_name(
            plan.objective,
            ratio=ratio,
            log_prob=log_prob,
            old_log_prob=samples.old_log_prob,
            advantage=standardize(samples.advantage, samples.valid) if plan.standardize else samples.advantage,
            kl=kl,
            **{name: numbers[name] for name in ("clip", "dual_clip", "kl_coefficient")},
        )
        if jnp.shape(objective) != ratio.shape:
            raise ConfigError(f"Your objective has shape {jnp.shape(objective)}. Return one a sample: {ratio.shape}.")
        terms = {
            "actor_loss": -samples.mean(objective),
            "entropy": samples.mean(head.entropy(distribution)),
            "kl": samples.mean(kl),
            "clip_fraction": samples.mean(jnp.abs(ratio - 1) > numbers["clip"]),
        }
        total += terms["actor_loss"] - numbers["entropy"] * terms["entropy"]
        if head.squashed:
            total += numbers["action_penalty"] * samples.mean(jnp.square(distribution.mean).sum(-1))
    if "critic" in plan.roles:
        errors = references.call_by_name(
            VALUE_LOSSES[plan.value_loss],
            value=outputs.value,
            target=samples.target,
            old_value=samples.old_value,
            value_clip=numbers["value_clip"],
        )
        terms["critic_loss"] = samples.mean(errors)
        total += numbers["value_weight"] * terms["critic_loss"]
    return total, terms


def gradient(plan: Descent, weights: Weights, samples: Samples, numbers: Numbers) -> tuple[Weights, dict[str, Any]]:
    """The gradient of the loss, and its terms. Many large images are taken in pieces that fit a CPU's cache."""
    of_whole = jax.grad(loss, argnums=1, has_aux=True)
    is_per_sample = plan.objective in OBJECTIVES.values()
    if (pieces := cut_into_pieces(plan.network, *samples.valid.shape) if is_per_sample else None) is None:
        return of_whole(plan, weights, samples, numbers)
    if plan.standardize and "actor" in plan.roles:
        samples = samples._replace(advantage=standardize(samples.advantage, samples.valid))
    plan = replace(plan, standardize=False)

    def of_piece(indices: Any) -> Any:
        piece = samples.take(indices)
        share = piece.valid.sum() / jnp.maximum(samples.valid.sum(), 1)
        return jax.tree.map(lambda part: share * part, of_whole(plan, weights, piece, numbers))

    return sum_over(of_piece, pieces)


def minibatches(rng: np.random.Generator, valid: np.ndarray, size: int, epochs: int) -> tuple[np.ndarray, int]:
    """Indices of the valid samples, shuffled anew each epoch, as [steps, size]; and how many steps are in use.

    The shape depends on the number of samples alone. Spare places hold −1, and are spread evenly over an epoch's
    steps, so that no step rests on a handful of samples.
    """
    indices = np.flatnonzero(valid)
    steps, most_steps = -(-len(indices) // size), -(-len(valid) // size)
    order = np.full((epochs * most_steps, size), -1, np.int32)
    for epoch in range(epochs):
        places = np.full(steps * size, -1)
        places[: len(indices)] = rng.permutation(indices)
        order[epoch * steps : (epoch + 1) * steps] = places.reshape(size, steps).T
    return order, epochs * steps


@functools.partial(jax.jit, static_argnums=0)
def descend(
    plan: Descent, weights: Weights, state: OptimizerState, samples: Samples, order: Any, count: Any, numbers: Numbers
) -> tuple[Weights, OptimizerState, dict[str, Any]]:
    """Take `count` gradient steps, each on a row of `order`, or if that is None, on all the samples.

    The metrics are the terms of the loss afterwards: on all the samples, or on a few if they hold images.
    """

    def minibatch(row: Any) -> Samples:
        return samples if order is None else samples.take(order[row])

    def step(carry: tuple[Any, Any, Weights, OptimizerState]) -> tuple[Any, Any, Weights, OptimizerState]:
        taken, limit, weights, state = carry
        gradients, terms = gradient(plan, weights, minibatch(taken), numbers)
        directions, new_state = optimizers.directions(
            plan.optimizer, gradients, state, numbers["max_grad_norm"], numbers["adam_epsilon"]
        )
        moved = (taken + 1, limit, _move(weights, directions, numbers), new_state)
        if not plan.stops_early:
            return moved
        too_far = terms["kl"] > numbers["target_kl"]
        return jax.tree.map(functools.partial(jnp.where, too_far), (taken, taken, weights, state), moved)

    start = (jnp.zeros_like(count), count, weights, state)
    taken, _, weights, state = jax.lax.while_loop(lambda carry: carry[0] < carry[1], step, start)
    measured = samples
    if plan.network.image_ranges:
        measured = samples if order is None else samples.take(order[0, :_MEASURED_IMAGES])
    return weights, state, loss(plan, weights, measured, numbers)[1] | {f"{plan.roles[0]}_updates": taken}


def _move(weights: Weights, directions: Weights, numbers: Numbers) -> Weights:
    moved = {}
    for name, weight in weights.items():
        rate = numbers["critic_learning_rate" if name.startswith("critic.") else "learning_rate"]
        decay = numbers["weight_decay"] * weight if name.endswith(".matrix") else 0
        moved[name] = weight - rate * (directions[name] + decay)
    return bound_log_std(moved, numbers)


def bound_log_std(weights: Weights, numbers: Numbers) -> Weights:
    """The weights with log σ put back in its range, from where its gradient can still bring it inside."""
    if LOG_STD not in weights:
        return weights
    return weights | {LOG_STD: jnp.clip(weights[LOG_STD], numbers["log_std_min"], numbers["log_std_max"])}
