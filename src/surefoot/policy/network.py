"""The actor-critic: its structure, which is hashable and so can be compiled for, apart from its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from surefoot import references
from surefoot.config.convolutions import stack_for
from surefoot.config.settings import Config
from surefoot.envs.observations import Observation
from surefoot.envs.probe import Facts
from surefoot.policy import convolutions, encoders, pixels
from surefoot.policy.distributions import ActionHead, Distribution
from surefoot.policy.layers import Layers, Style, Weights
from surefoot.policy.memory import gru

LOG_STD = "actor.log_std"


class Inputs(NamedTuple):
    """Sequences of normalized observations, [T, B, ...]. The other fields are for networks with memory."""

    observation: Observation
    memory: dict[str, Any]  # of each tower before the first row, [1, B, H]
    first: Any = None  # the row begins an episode
    valid: Any = None  # the row is a real step


class Outputs(NamedTuple):
    """What the network makes of each row, [T, B, ...]. Whatever was not asked for is None or empty."""

    actor: Any
    value: Any  # in the critic's own, standardized units
    memory_before: dict[str, Any]
    memory_after: dict[str, Any]


@dataclass(frozen=True)
class Network:
    """Towers, each an encoder with an optional memory, under an actor's head and a critic's.

    A weight's name starts with its owner: `actor.`, `critic.` or `shared.`.
    """

    arrays: tuple[tuple[str, tuple[int, ...], str], ...]  # name, shape and type of the inputs, history included
    category_sizes: tuple[int, ...]
    category_starts: tuple[int, ...]
    image_ranges: tuple[tuple[str, float], ...]
    standardizes_pixels: bool
    convolutions: str
    first_convolution_bias: bool
    head: ActionHead
    style: Style
    trunk: str
    encoder: Callable[..., Any] | None
    hidden: tuple[int, ...]
    actor_head: tuple[int, ...]
    critic_head: tuple[int, ...]
    critic: bool
    shared: bool
    history: int
    memory_size: int  # 0 for none
    action_repeat: int

    @classmethod
    def create(cls, config: Config, facts: Facts) -> Self:
        layout, history = facts.observations, config.history
        narrow = {"numbers": "float32", "categories": "int32"}
        return cls(
            arrays=tuple(
                (name, (*shape[:-1], shape[-1] * history), narrow.get(name, dtype.name))
                for name, (shape, dtype) in layout.arrays.items()
            ),
            category_sizes=tuple(layout.sizes.tolist()) * history,
            category_starts=tuple(layout.starts.tolist()) * history,
            image_ranges=tuple(layout.image_ranges.items()),
            standardizes_pixels=config.normalize_observations and bool(layout.image_ranges),
            convolutions=config.convolutions,
            first_convolution_bias=config.first_convolution_bias,
            head=ActionHead(
                tuple(bounded and config.distribution == "squashed" for bounded in facts.actions.bounded),
                facts.actions.sizes,
            ),
            style=Style(
                config.activation,
                config.critic_activation or config.activation,
                config.layer_norm,
                config.initialization,
                config.precision,
            ),
            trunk=config.trunk,
            encoder=config.encoder and references.load_callable(config.encoder, {}, "encoder"),
            hidden=config.hidden,
            actor_head=config.actor_head,
            critic_head=config.critic_head,
            critic=config.critic,
            shared=config.shared and config.critic,
            history=history,
            memory_size=config.memory_size if config.memory != "none" else 0,
            action_repeat=config.action_repeat,
        )

    @property
    def roles(self) -> tuple[str, ...]:
        return ("actor", "critic") if self.critic else ("actor",)

    @property
    def towers(self) -> tuple[str, ...]:
        return ("shared",) if self.shared else self.roles

    def empty_memory(self, size: int) -> dict[str, np.ndarray]:
        """Cleared memory for `size` sequences; no entries if the network has none."""
        return {tower: np.zeros((1, size, self.memory_size), np.float32) for tower in self.towers if self.memory_size}

    def initialize(self, rng: np.random.Generator, log_std: float) -> Weights:
        """New weights, made in NumPy as a trace of the network asks for each."""
        layers = Layers({}, self.style, rng)
        flags = np.zeros((1, 1), bool)
        observation = {name: np.zeros((1, 1, *shape), dtype) for name, shape, dtype in self.arrays}
        example = Inputs(observation, self.empty_memory(1), flags, flags)
        jax.eval_shape(lambda inputs: self._apply(layers, inputs, self.roles), example)
        if self.head.squashed:
            layers.weights[LOG_STD] = np.full(len(self.head.squashed), log_std, np.float32)
        return layers.weights

    def __call__(self, weights: Weights, inputs: Inputs, roles: tuple[str, ...]) -> Outputs:
        """Run the actor, the critic or both."""
        return self._apply(Layers(weights, self.style), inputs, roles)

    def distribution(self, weights: Weights, actor_outputs: Any, mask: Any) -> Distribution:
        return self.head.distribution(actor_outputs, weights.get(LOG_STD, 0.0), mask)

    def _apply(self, layers: Layers, inputs: Inputs, roles: tuple[str, ...]) -> Outputs:
        leading = next(iter(inputs.observation.values())).shape[:2]
        rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in inputs.observation.items()}
        features, before, after = {}, {}, {}
        for tower in ("shared",) if self.shared else roles:
            x = self._encode(layers, tower, rows)
            if self.memory_size:
                state = inputs.memory[tower][0]
                after[tower], before[tower] = gru(layers, f"{tower}.gru", x, state, inputs.first, inputs.valid)
                x = jnp.concatenate([x, after[tower].reshape(len(x), -1)], axis=-1)
            features[tower] = x

        def head(role: str, widths: tuple[int, ...], width: int, gain: float) -> jax.Array:
            x = encoders.mlp(layers, f"{role}.head", features["shared" if self.shared else role], widths)
            return layers.dense(f"{role}.output", x, width, gain).reshape(*leading, width)

        actor = head("actor", self.actor_head, self.head.width, 0.01) if "actor" in roles else None
        value = head("critic", self.critic_head, 1, 1.0)[..., 0] if "critic" in roles else None
        return Outputs(actor, value, before, after)

    def _encode(self, layers: Layers, tower: str, rows: Observation) -> jax.Array:
        parts = []
        for name, high in self.image_ranges:
            if self.encoder and len(rows) == 1:
                return encoders.custom(layers, f"{tower}.encoder", rows[name].astype(jnp.float32) / high, self.encoder)
            factor, stack = stack_for(self.convolutions, rows[name].shape[1:])
            if self.standardizes_pixels:
                x = pixels.standardize(layers, f"{tower}.{name}", rows[name], high, factor)
            else:
                x = pixels.scale_down(rows[name], high, factor)
            parts.append(convolutions.encode(layers, f"{tower}.{name}", x, stack, self.first_convolution_bias))
        if "numbers" in rows:
            parts.append(rows["numbers"])
        if "categories" in rows:
            component = np.repeat(np.arange(len(self.category_sizes)), self.category_sizes)
            values = np.concatenate([np.arange(size) for size in self.category_sizes])
            values += np.array(self.category_starts)[component]
            spread = rows["categories"] if len(self.category_sizes) == 1 else rows["categories"][:, component]
            parts.append((spread == values.astype(np.int32)).astype(jnp.float32))
        x = jnp.concatenate(parts, axis=-1)
        if self.encoder:
            return encoders.custom(layers, f"{tower}.encoder", x, self.encoder)
        return encoders.TRUNKS[self.trunk](layers, f"{tower}.trunk", x, self.hidden) if self.hidden else x
