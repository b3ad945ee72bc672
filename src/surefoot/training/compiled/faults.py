"""Results that would poison learning: a program notices them, and the host says what they were."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.envs.batch import fault_in
from surefoot.envs.observations import Observation
from surefoot.envs.probe import Facts
from surefoot.errors import EnvError
from surefoot.learning.samples import Rollout
from surefoot.numpy_tracing import traced


def is_sound(facts: Facts, rollout: Rollout) -> jax.Array:
    """Whether every reward is finite, every observation is usable, and every action was allowed."""
    flags = [jnp.isfinite(rollout.reward)]
    for name, array in _latest(facts, rollout).items():
        flags.append(traced(functools.partial(facts.observations.usable, name), array))
    if rollout.mask is not None:
        first_options = np.cumsum([0, *facts.actions.sizes[:-1]])
        flags.append(jnp.take_along_axis(rollout.mask, rollout.choices + first_options, axis=-1))
    return functools.reduce(jnp.logical_and, [each.all() for each in flags])


def first_fault(facts: Facts, rollout: Rollout, lengths: np.ndarray) -> EnvError | None:
    """The error for a rollout in NumPy, if it is not sound. `lengths` are those of the episodes after each row."""
    observation, masks = _latest(facts, rollout), [] if rollout.mask is None else rollout.mask
    rewards = np.concatenate([np.zeros_like(rollout.reward[:1]), rollout.reward])  # by the observation that follows
    lengths = np.concatenate([np.maximum(lengths[:1] - 1, 0), lengths])
    for row in range(len(rewards)):
        seen = {name: array[row] for name, array in observation.items()}
        if error := fault_in(facts, seen, rewards[row], masks[row] if row < len(masks) else None, lengths[row]):
            return error
    return None


def _latest(facts: Facts, rollout: Rollout) -> Observation:
    """The observations without their history."""
    arrays = facts.observations.arrays
    return {name: array[..., -arrays[name][0][-1] :] for name, array in rollout.observation.items()}
