"""A JAX environment: bring a drifting craft to rest at the origin. It needs nothing but JAX and Gymnasium's spaces.

surefoot train examples/docking.py:Docking
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces


class Params(NamedTuple):
    thrust: float = 0.05
    max_steps_in_episode: int = 100


class Craft(NamedTuple):
    position: jax.Array
    velocity: jax.Array


class Docking:
    reward_threshold = -12.0

    def __init__(self, **params):
        self.default_params = Params(**params)

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (4,))

    def action_space(self, params):
        return spaces.Box(-1, 1, (2,))

    def reset_env(self, key, params):
        craft = Craft(jax.random.uniform(key, (2,), minval=-1, maxval=1), jnp.zeros(2))
        return jnp.concatenate(craft), craft

    def step_env(self, key, craft, action, params):
        gust = 0.002 * jax.random.normal(key, (2,))
        velocity = 0.9 * craft.velocity + params.thrust * action + gust
        craft = Craft(craft.position + velocity, velocity)
        distance = jnp.linalg.norm(craft.position)
        docked = (distance < 0.05) & (jnp.linalg.norm(velocity) < 0.05)
        return jnp.concatenate(craft), craft, -distance - 0.1, docked, {"docked": docked}
