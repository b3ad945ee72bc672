"""Recurrent cores."""

from typing import Any

import jax
import jax.numpy as jnp

from surefoot.policy.layers import Layers


def gru(layers: Layers, name: str, x: Any, state: Any, first: Any, valid: Any) -> tuple[jax.Array, jax.Array]:
    """A gated recurrent unit (Cho et al., 2014) over sequences, time first.

    `x` is [T × B, features], `state` [B, H], and the flags [T, B]. The state is cleared before a `first` row, and a
    row that is not `valid` leaves it as it was. Returns each row's output, and the state before each row: [T, B, H].
    """
    size = state.shape[-1]
    from_inputs = layers.dense(f"{name}.input", x, 3 * size, gain=1).reshape(*first.shape, -1)
    matrix = layers.matrix(f"{name}.state.matrix", size, 3 * size, gain=1)

    def step(before: Any, row: Any) -> tuple[Any, tuple[Any, Any]]:
        from_input, is_first, is_valid = row
        state = jnp.where(is_first[:, None], 0, before)
        from_state = layers.product(state, matrix)
        gates = 0.5 + 0.5 * jnp.tanh(0.5 * (from_input[:, : 2 * size] + from_state[:, : 2 * size]))  # a sigmoid
        candidate = jnp.tanh(from_input[:, 2 * size :] + gates[:, :size] * from_state[:, 2 * size :])
        output = candidate + gates[:, size:] * (state - candidate)
        return jnp.where(is_valid[:, None], output, state), (output, before)

    return jax.lax.scan(step, state, (from_inputs, first, valid))[1]
