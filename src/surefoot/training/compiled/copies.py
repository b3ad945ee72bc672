"""Copies of a JAX environment and the policy that plays them, as pure functions of all their state."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.envs.jax_env import KEY, EnvState, JaxEnv, Parts, Step
from surefoot.envs.observations import Observation
from surefoot.envs.spaces import builder
from surefoot.numpy_tracing import traced
from surefoot.platforms import on_cpu
from surefoot.policy.holding import goes_on
from surefoot.policy.network import Network
from surefoot.policy.player import Normalizer, Policy, compiled_step, remember
from surefoot.training.compiled.draws import scramble


class Copies(NamedTuple):
    """N copies between two rows. Its field names are names in a checkpoint."""

    state: EnvState
    observation: Observation  # with its history
    mask: Any
    memory: dict[str, Any]  # [1, N, H], as it was before `observation`
    first: Any  # the observation begins an episode
    over: Any  # the copy needs a reset
    total: Any  # the episode's return so far
    length: Any


class Decision(NamedTuple):
    """The actions of one row, and the memory of the copies that take them."""

    continuous: Any
    choices: Any
    memory: dict[str, Any]


@dataclass(frozen=True)
class Game:
    """An environment and a network. Every copy does the work of every command, and keeps the result of its own."""

    env: JaxEnv
    network: Network
    on_one_cpu: bool

    @classmethod
    def create(cls, env: JaxEnv, network: Network, devices: tuple[Any, ...] = ()) -> Self:
        """For these devices, the first of which is JAX's default one, or for that alone."""
        return cls(env, network, on_cpu() and len(devices) < 2)

    def blank(self, size: int) -> Copies:
        """Copies that all need a reset, in NumPy."""
        facts, network = self.env.facts, self.network
        observation = {name: np.zeros((size, *shape), dtype) for name, shape, dtype in network.arrays}
        if "categories" in observation:
            observation["categories"][:] = network.category_starts
        forms = jax.eval_shape(self.env.reset, KEY)[1]
        return Copies(
            {name: np.zeros((size, *form.shape), form.dtype) for name, form in forms.items()},
            observation,
            np.ones((size, sum(facts.actions.sizes)), bool) if facts.mask_source else None,
            network.empty_memory(size),
            first=np.zeros(size, bool),
            over=np.ones(size, bool),
            total=np.zeros(size, np.float32),
            length=np.zeros(size, np.int32),
        )

    def decide(self, policy: Policy, normalize: Normalizer, copies: Copies, noise: Any = 0.0) -> Decision:
        """The likeliest actions, or with `noise`, a sample."""
        act = compiled_step(self.network, "actor")
        outputs, memory = act(policy.weights, normalize(copies.observation), copies.memory)
        return Decision(*self.network.head.mode(outputs + noise, copies.mask), memory)

    def reset(self, copies: Copies, which: Any, keys: Any) -> Copies:
        """Start a new episode in these copies."""
        parts, state = jax.vmap(self.env.reset)(keys)
        seen, never = self._seeing(copies, parts, copies.memory, which, starting=True), jnp.zeros_like(which)
        zeros = jnp.zeros_like(copies.total), jnp.zeros_like(copies.length)
        return _choose(which, Copies(state, *seen, ~never, never, *zeros), copies)

    def reset_if_any(self, copies: Copies, which: Any, keys: Any) -> Copies:
        """As `reset`, for rows in which there may be no copy to start."""
        if not self.on_one_cpu:  # a GPU, or several devices, would have to wait to find out
            return self.reset(copies, which, keys)
        return jax.lax.cond(which.any(), self.reset, lambda copies, *_: copies, copies, which, keys)

    def step(self, copies: Copies, which: Any, keys: Any, decision: Decision) -> tuple[Copies, Step]:
        """Act in these copies. What the `Step` holds for the others means nothing."""
        layout = self.env.facts.actions
        arrays = traced(layout.decode, traced(self.network.head.squash, decision.continuous), decision.choices)
        step = jax.vmap(self.env.step)(keys, copies.state, layout.nest(arrays, slice(None)), copies.length)
        over = step.terminated | step.truncated
        observation, mask, memory = self._seeing(copies, step.observation, decision.memory, which, starting=False)
        mask = None if mask is None else mask | over[:, None]  # nothing is chosen in a final state
        tallies = copies.total + step.reward, copies.length + 1
        after = Copies(step.state, observation, mask, memory, jnp.zeros_like(over), over, *tallies)
        return _choose(which, after, copies), step

    def hold(
        self, copies: Copies, which: Any, keys: Any, decision: Decision, max_steps: Any = 2**30
    ) -> tuple[Copies, Step]:
        """As `step`, for as long as the action is held, with the rewards summed. No episode passes `max_steps`."""
        if (repeat := self.network.action_repeat) == 1:
            return self.step(copies, which, keys, decision)

        def once(carry: tuple[Copies, Any], number: Any) -> tuple[tuple[Copies, Any], Any]:
            now, holding = carry
            own_keys = scramble(keys[:, None], 2 * number + np.arange(2))
            # History and memory move on once, from where they were at the decision.
            after, step = self.step(now._replace(observation=copies.observation), holding, own_keys, decision)
            after, ends = _choose(holding, after, now), holding & after.over
            lasts = goes_on(self.network.head, max_steps - after.length, decision.choices, after.mask)
            info = {name: jnp.where(ends, value, 0) for name, value in step.info.items()}
            results = jnp.where(holding, step.reward, 0), ends & step.terminated, ends & step.truncated, info
            return (after, holding & ~ends & lasts), results

        (after, _), results = jax.lax.scan(once, (copies, which), jnp.arange(repeat))
        return after, Step({}, {}, *jax.tree.map(lambda rows: rows.sum(0).astype(rows.dtype), results))

    def _seeing(
        self, copies: Copies, parts: Parts, next_memory: dict[str, Any], which: Any, starting: bool
    ) -> tuple[Observation, Any, dict[str, Any]]:
        """The observation, mask and memory of the copies that have just been shown `parts`."""
        facts, never = self.env.facts, jnp.zeros_like(which)
        mask = None
        if facts.mask_source:
            flags = builder(facts.observation_space)(parts, slice(None))["action_mask"]
            mask = traced(functools.partial(facts.actions.flatten_mask, count=len(which)), flags)
        flat, commands = traced(facts.observations.join, parts), (never, which) if starting else (which, never)
        before = copies.observation, copies.memory, next_memory
        observation, memory = traced(functools.partial(remember, self.network), *before, flat, *commands)
        return observation, mask, memory


def _choose(which: Any, new: Copies, old: Copies) -> Copies:
    """`remember` has chosen each copy's memory already."""

    def choose(one: Any, other: Any) -> Any:
        return jnp.where(which.reshape(-1, *[1] * (one.ndim - 1)), one.astype(other.dtype), other)

    return jax.tree.map(choose, new._replace(memory={}), old._replace(memory={}))._replace(memory=new.memory)
