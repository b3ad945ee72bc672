"""Playing a policy on a batch of episodes. Training, evaluation and the Agent all act through this."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.envs.observations import Observation
from surefoot.policy.layers import Weights
from surefoot.policy.network import Inputs, Network
from surefoot.policy.statistics import Moments

OBSERVATION_CLIP = 10.0
_LEAST_DEVIATION = 1e-12  # a simulator's rounding noise around zero is not a signal to amplify
_BLOCK_NUMBERS = 2**14


class Policy(NamedTuple):
    """All the numbers that acting and valuing need. Statistics are None where they are not used."""

    weights: Weights
    observations: Moments | None
    values: Moments | None


class Normalizer:
    """Turns flat observations into the network's inputs, by statistics that stay as they were when it was made."""

    def __init__(self, moments: Moments | None) -> None:
        self._mean = None if moments is None else moments.mean
        if moments is not None:
            self._xp = xp = moments.mean.__array_namespace__()
            self._scale = 1 / xp.where(moments.deviation > _LEAST_DEVIATION, moments.deviation, 1)

    def __call__(self, observation: Observation) -> Observation:
        inputs = dict(observation)
        if (numbers := inputs.get("numbers")) is not None:
            is_large = isinstance(numbers, np.ndarray) and numbers.size > 2 * _BLOCK_NUMBERS
            inputs["numbers"] = self._in_blocks(numbers) if is_large else self._scaled(numbers)
        if "categories" in inputs:
            inputs["categories"] = inputs["categories"].astype(np.int32)
        return inputs

    def _scaled(self, numbers: Any) -> Any:
        if self._mean is not None:
            numbers = (numbers - self._mean) * self._scale
            numbers = self._xp.minimum(self._xp.maximum(numbers, -OBSERVATION_CLIP), OBSERVATION_CLIP)
        return numbers.astype(np.float32)

    def _in_blocks(self, numbers: np.ndarray) -> np.ndarray:
        """The same a few rows at a time, so that the 64-bit steps between stay in the cache."""
        rows = numbers.reshape(-1, numbers.shape[-1])
        scaled, count = np.empty(rows.shape, np.float32), max(_BLOCK_NUMBERS // rows.shape[1], 1)
        for start in range(0, len(rows), count):
            scaled[start : start + count] = self._scaled(rows[start : start + count])
        return scaled.reshape(numbers.shape)


def real_values(outputs: Any, moments: Moments | None) -> Any:
    """The critic's outputs in the environment's reward units."""
    return outputs if moments is None else outputs * moments.deviation + moments.mean


@functools.cache
def compiled_step(network: Network, *roles: str) -> Any:
    """One step of the network: the actor's outputs, the value, or for both roles, the value as one more output.

    With memory every tower runs, so that each keeps up with the episode.
    """

    @jax.jit
    def forward(weights: Weights, observation: Observation, memory: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        rows = {name: array[None] for name, array in observation.items()}
        never = np.zeros(next(iter(rows.values())).shape[:2], bool)
        outputs = network(weights, Inputs(rows, memory, never, ~never), network.roles if memory else roles)
        if len(roles) == 2:
            return jnp.column_stack([outputs.actor[0], outputs.value[0]]), outputs.memory_after
        return (outputs.actor if "actor" in roles else outputs.value)[0], outputs.memory_after

    return forward


@jax.jit
def _on_device(weights: Weights) -> Weights:
    """The same as `jax.device_put`, in a sixth of its time."""
    return weights


class Player:
    """Keeps each copy's history and memory, and decides its actions."""

    def __init__(self, network: Network, size: int, appraises: bool = False) -> None:
        """One that `appraises` runs the critic with the actor, and keeps the `outputs` until it sees more."""
        self.network, self.appraises = network, appraises
        self.observation: Observation = {}  # the latest `history` of each copy, oldest first along the last axis
        self.memory = self._next_memory = network.empty_memory(size)  # as it was before `observation`
        self._act = compiled_step(network, *(network.roles if appraises else ("actor",)))
        self._outputs: np.ndarray | None = None

    def use(self, policy: Policy) -> None:
        """Act by `policy` from now on."""
        self._policy, self._normalize, self._outputs = policy, Normalizer(policy.observations), None
        needed = ("actor.", "shared.", "critic.") if self.memory or self.appraises else ("actor.", "shared.")
        self._weights = _on_device({name: w for name, w in policy.weights.items() if name.startswith(needed)})

    def observe(self, observation: Observation, stepped: np.ndarray, started: np.ndarray) -> None:
        """Take in new observations, of copies that `stepped` by the last decision or `started` an episode."""
        history, self._outputs = self.network.history, None
        if history == 1:
            self.observation = observation
        else:
            stacks = {}
            for name, new in observation.items():
                rows = (slice(None), *[None] * (new.ndim - 1))
                repeated = np.tile(new, history)
                old = self.observation.get(name, repeated)
                shifted = np.concatenate([old[..., new.shape[-1] :], new], axis=-1)
                going_on = np.where(stepped[rows], shifted, old)  # nested in the next call, it costs mypy half a minute
                stacks[name] = np.where(started[rows], repeated, going_on)
            self.observation = stacks
        if self.memory:
            self.memory = {
                tower: np.where(stepped[:, None], self._next_memory[tower], state) * ~started[:, None]
                for tower, state in self.memory.items()
            }

    def decide(self, mask: np.ndarray | None, noise: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Unsquashed continuous numbers and choices: the likeliest, or with `noise`, a sample."""
        outputs = self.outputs()[:, : self.network.head.width]
        return self.network.head.mode(outputs if noise is None else outputs + noise, mask)

    def outputs(self) -> np.ndarray:
        """What the network makes of each copy's observation, as `compiled_step` lays it out."""
        if self._outputs is None or not self.appraises:
            outputs, self._next_memory = self._act(self._weights, self._normalize(self.observation), self.memory)
            self._outputs = np.asarray(outputs)
        return self._outputs

    def value(self) -> np.ndarray:
        """The critic's estimate for each copy, in reward units."""
        outputs, _ = compiled_step(self.network, "critic")(
            self._policy.weights, self._normalize(self.observation), self.memory
        )
        return real_values(np.asarray(outputs), self._policy.values)


def remember(
    network: Network, stacks: Observation, memory: Any, next_memory: Any, new: Observation, stepped: Any, started: Any
) -> tuple[Observation, dict[str, Any]]:
    """`Player.observe` as a pure function, from the history and memory before it to those after it."""
    player = Player(network, len(stepped))
    player.observation, player.memory, player._next_memory = stacks, memory, next_memory
    player.observe(new, stepped, started)
    return player.observation, player.memory
