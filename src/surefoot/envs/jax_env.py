"""An environment with gymnax's interface, as two pure functions that tell a termination from a truncation."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from surefoot.envs.copies import blaming
from surefoot.envs.jax_sources import with_fields
from surefoot.envs.probe import Facts
from surefoot.envs.spaces import Address, label, leaves, pick
from surefoot.errors import EnvError
from surefoot.machine import prepare_jax

Parts = dict[Address, Any]  # the arrays of an observation
EnvState = dict[str, Any]  # the arrays of the environment's state, by name
KEY = jax.ShapeDtypeStruct((2,), np.uint32)  # keys go in as their raw words
_LIMIT = "max_steps_in_episode"
_KEY_KIND = "threefry2x32"


class Step(NamedTuple):
    """What one step gave. If it ended the episode, `observation` is the final one."""

    observation: Parts
    state: EnvState
    reward: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]  # its single numbers


class JaxEnv:
    """One copy's `reset` and `step`. Equal environments share compiled programs."""

    def __init__(self, made: Any, reward_threshold: float | None = None) -> None:
        prepare_jax()
        with blaming("The JAX environment cannot be used"):
            env, params = made if isinstance(made, tuple) else (made, getattr(made, "default_params", None))
            _require_interface(env)
            self._env, self._params, self._identity = _frozen(env, params)
            observation_space, action_space = (
                _gymnasium_space(space(params) if callable(space) else space)
                for space in (env.observation_space, env.action_space)
            )
            limit = float(getattr(params, _LIMIT, None) or math.inf)
        masked = isinstance(observation_space, spaces.Dict) and "action_mask" in observation_space.spaces
        self.facts = Facts(
            observation_space,
            action_space,
            time_limit=math.ceil(limit) if limit < 2**30 else None,
            reward_threshold=getattr(env, "reward_threshold", reward_threshold),
            is_jax=True,
        )
        if self.facts.actions.sizes and masked:
            self.facts = dataclasses.replace(self.facts, mask_source="observation")
        self._learn_state()

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JaxEnv) and self._identity == other._identity

    def reset(self, key: Any) -> tuple[Parts, EnvState]:
        observation, state = self._reset_env(key)
        return self._parts(observation), self._packed(state)

    def step(self, key: Any, state: EnvState, action: Any, length: Any) -> Step:
        """The step after `length` earlier ones in its episode."""
        before, limit = self._unpacked(state), self.facts.time_limit
        observation, after, reward, done, info = self._step_env(key, before, action, self._params)
        terminated, at_limit = done, jnp.asarray(limit is not None and length + 1 >= limit)
        if limit is not None:
            # Before 1.0, gymnax's `done` also means that time is up. The episode has terminated only if it would have
            # ended with time to spare. Nothing else is kept of that second step, since more may depend on the limit.
            terminated &= self._step_env(key, before, action, with_fields(self._params, {_LIMIT: limit + 2}))[3]
        numbers = {
            str(name): jnp.asarray(value, np.float32)
            for name, value in (info.items() if isinstance(info, Mapping) else ())
            if isinstance(value, jax.Array | np.number | int | float) and np.ndim(value) == 0 and name != "discount"
        }
        truncated = (done | at_limit) & ~terminated
        return Step(self._parts(observation), self._packed(after), reward, terminated, truncated, numbers)

    def _reset_env(self, key: Any) -> tuple[Any, Any]:
        with blaming("The JAX environment failed in reset_env()"):
            result = self._env.reset_env(jax.random.wrap_key_data(key, impl=_KEY_KIND), self._params)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError("reset_env() must return (observation, state).")
        return result

    def _step_env(self, key: Any, state: Any, action: Any, params: Any) -> tuple[Any, Any, Any, Any, Any]:
        with blaming("The JAX environment failed in step_env()"):
            result = self._env.step_env(jax.random.wrap_key_data(key, impl=_KEY_KIND), state, action, params)
        if not (isinstance(result, tuple) and len(result) == 5):
            raise EnvError("step_env() must return (observation, state, reward, done, info).")
        observation, state, reward, done, info = result
        reward, done = _single(reward, "reward").astype(np.float32), _single(done, "done flag").astype(bool)
        return observation, state, reward, done, info

    def _learn_state(self) -> None:
        """Find the form of the state. A part that starts as a whole number and becomes a fraction is kept as floats."""
        layout = self.facts.actions
        actions = layout.decode(np.zeros((1, len(layout.bounded))), np.zeros((1, len(layout.sizes)), np.int32))

        def states(key: Any, action: Any) -> list[Any]:
            first, state = self._reset_env(key)
            state = _as_arrays(state)
            second, after, *_ = self._step_env(key, state, action, self._params)
            self._parts(first), self._parts(second)
            return [state, _as_arrays(after)]

        first, second = jax.eval_shape(states, KEY, layout.nest(actions, 0))
        self._structure: Any = jax.tree.structure(first)
        later: Any = jax.tree.structure(second)
        if later != self._structure:
            raise EnvError(
                "The states from reset_env() and step_env() differ in structure. Give both the same parts.\n"
                f"  reset_env: {self._structure}\n  step_env: {later}"
            )
        self._dtypes: dict[str, Any] = {}  # None for a random key
        for (path, one), other in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
            if one.shape != other.shape:
                raise EnvError(
                    f"state{jax.tree_util.keystr(path)} has shape {one.shape} after reset_env() and {other.shape} after"
                    " step_env(). Keep its shape fixed."
                )
            dtype = None if _is_key(one) else jnp.result_type(one, other)
            self._dtypes[jax.tree_util.keystr(path, simple=True, separator="/")] = dtype

    def _packed(self, state: Any) -> EnvState:
        """Plain arrays of fixed types, which a loop can carry and a checkpoint can hold."""
        return {
            name: jax.random.key_data(leaf) if dtype is None else jnp.asarray(leaf).astype(dtype)
            for (name, dtype), leaf in zip(self._dtypes.items(), jax.tree.leaves(state), strict=True)
        }

    def _unpacked(self, state: EnvState) -> Any:
        arrays = [
            jax.random.wrap_key_data(state[name], impl=_KEY_KIND) if dtype is None else state[name]
            for name, dtype in self._dtypes.items()
        ]
        return jax.tree.unflatten(self._structure, arrays)

    def _parts(self, observation: Any) -> Parts:
        parts = {}
        for address, leaf in leaves(self.facts.observation_space, "observation"):
            name, shape = label("observation", address), leaf.shape or ()
            try:
                part = jnp.asarray(pick(observation, address))
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise EnvError(f"{name} is missing or is not an array. Give it the form of its space.") from error
            if [size for size in part.shape if size != 1] != [size for size in shape if size != 1]:
                raise EnvError(f"{name} has shape {part.shape}, but its space has {shape}. Make the two agree.")
            parts[address] = part.reshape(shape)
        return parts


def _require_interface(env: Any) -> None:
    if missing := [name for name in ("observation_space", "action_space") if not hasattr(env, name)]:
        raise EnvError(f"it has no {missing[0]}. Add the method {missing[0]}(params).")
    if hasattr(type(env), "__getattr__") and not hasattr(type(env), "step_env"):
        raise EnvError(
            f"{type(env).__name__} takes step_env from the environment that it wraps, so training would bypass it."
            " Leave the wrapper out, or give it a step_env and a reset_env of its own."
        )


def _frozen(env: Any, params: Any) -> tuple[Any, Any, Any]:
    """Copies that nobody can change after they are compiled for, and what equal ones have in common."""
    try:
        return *copy.deepcopy((env, params)), (type(env), cloudpickle.dumps((env, params)))
    except Exception:  # objects refuse to be copied in all sorts of ways
        return env, params, object()


def _gymnasium_space(space: Any) -> spaces.Space:
    """One of gymnax's spaces as Gymnasium's."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return spaces.Dict({key: _gymnasium_space(part) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple([_gymnasium_space(part) for part in parts])
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise EnvError(f"{space!r:.80} is not a space. Use one of Gymnasium's or gymnax's.")
    shape, dtype = tuple(map(int, np.atleast_1d(space.shape))), np.dtype(space.dtype)
    low, high = (np.broadcast_to(np.asarray(bound), shape).astype(dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, shape, dtype.type)


def _single(value: Any, name: str) -> jax.Array:
    if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float) or np.size(value) != 1:
        raise EnvError(f"The {name} from step_env() is {value!r:.80}. Return one value.")
    return jnp.asarray(value).reshape(())


def _as_arrays(state: Any) -> Any:
    try:
        return jax.tree.map(lambda leaf: leaf if _is_key(leaf) else jnp.asarray(leaf), state)
    except (TypeError, ValueError) as error:
        raise EnvError(f"The state must hold only arrays, in dicts, tuples or other JAX pytrees: {error}") from error


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
