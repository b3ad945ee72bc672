"""Trunks, which turn a batch of observations into features."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot import references
from surefoot.errors import ConfigError
from surefoot.policy.layers import Layers


def mlp(layers: Layers, name: str, x: Any, widths: tuple[int, ...]) -> jax.Array:
    """One layer after another."""
    for depth, width in enumerate(widths):
        x = layers.hidden(f"{name}.{depth}", x, width)
    return x


def cascade(layers: Layers, name: str, x: Any, widths: tuple[int, ...]) -> jax.Array:
    """The split cascade: half of each layer's output is a feature, and half feeds the next. The last is kept whole."""
    features = []
    for depth, width in enumerate(widths[:-1]):
        x = layers.hidden(f"{name}.{depth}", x, width)
        features.append(x[:, : width // 2])
        x = x[:, width // 2 :]
    return jnp.concatenate([*features, layers.hidden(f"{name}.{len(widths) - 1}", x, widths[-1])], axis=-1)


TRUNKS = {"mlp": mlp, "cascade": cascade}


def custom(layers: Layers, name: str, x: Any, encoder: Callable[..., Any]) -> jax.Array:
    """A user's Equinox module, made by `encoder(shape, key)` and applied to one observation at a time."""
    import equinox as eqx

    remedy = f"The encoder {references.describe(encoder)} must take (shape, key) and return an Equinox module"
    try:
        with jax.ensure_compile_time_eval():
            module = encoder(x.shape[1:], jax.random.key(int(layers.rng.integers(2**31)) if layers.rng else 0))
    except TypeError as error:
        raise ConfigError(f"{remedy}: {error}") from error
    if not callable(module):
        raise ConfigError(f"{remedy} that can be called with an observation, not {module!r:.80}.")

    unused = {key for key in layers.weights if key.startswith(f"{name}.")}

    def mismatch(key: str) -> ConfigError:
        return ConfigError(f"This encoder does not match the run's weights at {key}. Name the one that was trained.")

    def bind(path: Any, leaf: Any) -> Any:
        if not eqx.is_inexact_array(leaf):
            return leaf
        key = f"{name}.{jax.tree_util.keystr(path, simple=True, separator='.')}"
        if layers.rng is None and np.shape(layers.weights.get(key, ())) != (leaf.shape or (1,)):
            raise mismatch(key)
        unused.discard(key)
        return jnp.asarray(layers.weight(key, lambda _: leaf)).reshape(leaf.shape)

    module = jax.tree_util.tree_map_with_path(bind, module)
    if unused:
        raise mismatch(min(unused))
    # With jit off, `map` is a Python loop, in which print and the debugger see one observation's numbers.
    features = jax.lax.map(lambda row: module(row), x) if jax.config.values["jax_disable_jit"] else jax.vmap(module)(x)
    return features.reshape(len(x), -1)
