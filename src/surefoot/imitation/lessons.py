"""From demonstrations to what `descend` learns from, a piece at a time, so that memory does not grow with them."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.imitation.demonstrations import Demonstrations
from surefoot.learning.advantages import reward_to_go
from surefoot.learning.samples import Samples
from surefoot.policy.distributions import Distribution
from surefoot.policy.layers import Weights
from surefoot.policy.network import Inputs, Network
from surefoot.policy.player import Normalizer, Policy, real_values

_MOST_INPUTS = 2**23  # numbers in one piece
_MOST_ROWS = 2**14
_MOST_SURVEYED = 2**10

_reward_to_go = jax.jit(reward_to_go)


class Survey(NamedTuple):
    """What a policy makes of R rows. Whatever its roles do not give is None."""

    rows: np.ndarray
    memory: dict[str, np.ndarray]  # before each sequence
    outputs: Any  # the actor's
    surprise: Any  # −log π(a|s), less the least that it could be at this σ
    value: Any  # in the critic's own units, like the next
    target: Any


class Lessons:
    """Cuts episodes into sequences of `length` rows, and those into pieces of one shape."""

    def __init__(
        self, demonstrations: Demonstrations, network: Network, gamma: float, length: int, minibatch_size: int
    ) -> None:
        self.demonstrations, self.network, self.length, self._gamma = demonstrations, network, length, gamma
        rows, inputs = len(demonstrations.valid), sum(math.prod(shape) for _, shape, _ in network.arrays)
        inputs += sum(network.category_sizes)
        most = min(max(min(_MOST_INPUTS // inputs, _MOST_ROWS), minibatch_size), rows)
        self.piece = 1 << (-(-most // length) - 1).bit_length()  # in sequences, like the next two
        self.minibatch = min(max(minibatch_size // length, 1), self.piece)
        self._surveyed = min(self.piece, 1 << max(_MOST_SURVEYED // length - 1, 0).bit_length())

    def survey(self, policy: Policy, episodes: np.ndarray, roles: tuple[str, ...]) -> Survey:
        """Run the policy through these episodes from start to end, as it would meet them in play."""
        data, size = self.demonstrations, self._surveyed * self.length
        rows, memory, parts = data.rows(episodes, size), self.network.empty_memory(1), []
        for piece in rows.reshape(-1, size, 1):
            samples = self._samples(policy, piece, memory)
            memory, before, *results = _forward(self.network, roles, policy.weights, samples)
            starts = {tower: np.asarray(states)[:: self.length, 0].copy() for tower, states in before.items()}
            parts.append((starts, *jax.tree.map(lambda array: np.asarray(array)[:, 0], results)))
        starts, outputs, surprise, value = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
        target = None
        if value is not None:
            target = self.returns(rows, real_values(value, policy.values))
            if policy.values is not None:
                target = (target - policy.values.mean) / (policy.values.deviation or np.inf)
        return Survey(rows, starts, outputs, surprise, value, target)

    def returns(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The discounted return from each of these rows on. After a truncation it goes on with `values`."""
        data = self.demonstrations
        assert data.reward is not None
        filled = np.pad(rows, (0, (1 << (len(rows) - 1).bit_length()) - len(rows)), mode="edge")  # for few shapes
        padded = np.pad(values, (0, len(filled) + 1 - len(rows))).astype(np.float32)
        ends = (data.terminated[filled], data.truncated[filled])
        advantages = _reward_to_go(data.reward[filled], padded, *ends, np.float32(self._gamma), data.valid[filled])
        return (np.asarray(advantages) + padded[:-1])[: len(rows)]

    def samples(self, policy: Policy, survey: Survey, sequences: np.ndarray) -> Samples:
        """A piece of the surveyed rows: these sequences, and as many that are not valid as fill it up."""
        filled = np.resize(sequences, self.piece)
        places = filled * self.length + np.arange(self.length)[:, None]
        memory = {tower: states[None, filled] for tower, states in survey.memory.items()}
        samples = self._samples(policy, survey.rows[places], memory)
        return samples._replace(
            target=None if survey.target is None else survey.target[places].astype(np.float32),
            valid=samples.valid & (np.arange(self.piece) < len(sequences)),
        )

    def _samples(self, policy: Policy, rows: np.ndarray, memory: dict[str, Any]) -> Samples:
        """There is no old policy, so whatever stands for one is a constant that no loss reads."""
        data, zero = self.demonstrations, np.float32(0)
        observation = Normalizer(policy.observations)(data.seen(rows, self.network.history))
        inputs = Inputs(observation, memory, data.age[rows] == 0, data.valid[rows])
        action = (None if data.mask is None else data.mask[rows], data.continuous[rows], data.choices[rows])
        zeros = np.full(rows.shape, zero)
        old = Distribution(zeros[..., None], zeros[..., None], zeros[..., None, None])
        return Samples(inputs, *action, old, zeros, None, None, None, data.valid[rows])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(network: Network, roles: tuple[str, ...], weights: Weights, samples: Samples) -> tuple[Any, ...]:
    outputs, surprise = network(weights, samples.inputs, roles), None
    if "actor" in roles:
        distribution = network.distribution(weights, outputs.actor, samples.mask)
        perfect = distribution._replace(mean=samples.continuous, log_probs=jnp.zeros_like(distribution.log_probs))
        best, actual = (network.head.log_prob(d, samples.continuous, samples.choices) for d in (perfect, distribution))
        surprise = best - actual
    memory = samples.inputs.memory | {tower: states[-1:] for tower, states in outputs.memory_after.items()}
    return memory, outputs.memory_before, outputs.actor, surprise, outputs.value
