"""A JAX environment as a Gymnasium one, for whatever steps one copy at a time from Python."""

import functools
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from surefoot.envs.jax_env import KEY, JaxEnv, Parts
from surefoot.envs.spaces import builder, leaves

_reset = jax.jit(JaxEnv.reset, static_argnums=0)
_step = jax.jit(JaxEnv.step, static_argnums=0)


class JaxAsGymnasium(gym.Env[Any, Any]):
    """Holds the state of one copy, on the CPU, where a single step is quickest."""

    def __init__(self, jax_env: JaxEnv) -> None:
        self.jax_env, self.jax_facts = jax_env, jax_env.facts
        self.observation_space, self.action_space = jax_env.facts.observation_space, jax_env.facts.action_space
        self._max_episode_steps = jax_env.facts.time_limit
        self._on_cpu = functools.partial(jax.default_device, jax.local_devices(backend="cpu")[0])
        self._nest, self._leaves = builder(self.observation_space), dict(leaves(self.observation_space, "observation"))
        self._state: Any = None
        self._length = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        with self._on_cpu():
            parts, self._state = _reset(self.jax_env, self._key())
        self._length = 0
        return self._observation(parts), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        with self._on_cpu():
            step = _step(self.jax_env, self._key(), self._state, action, self._length)
        self._state, self._length = step.state, self._length + 1
        info = {name: float(value) for name, value in step.info.items()}
        return (
            self._observation(step.observation),
            float(step.reward),
            bool(step.terminated),
            bool(step.truncated),
            info,
        )

    def _key(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=KEY.shape, dtype=np.uint32)

    def _observation(self, parts: Parts) -> Any:
        arrays = {}
        for address, part in parts.items():
            dtype = np.dtype(self._leaves[address].dtype)
            arrays[address] = np.array(part, dtype if np.can_cast(part.dtype, dtype, "same_kind") else None)[None]
        return self._nest(arrays, 0)
