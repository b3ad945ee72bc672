"""The ways in for JAX environments. Telling one from a Gymnasium environment needs no JAX."""

import dataclasses
import importlib
from typing import Any

from surefoot.errors import EnvError, did_you_mean
from surefoot.machine import prepare_jax

GYMNAX = "gymnax:"


def is_jax_env(value: Any) -> bool:
    """Whether `value` has gymnax's interface, or is a pair of such an environment and its parameters."""
    env = value[0] if isinstance(value, tuple) and len(value) == 2 else value
    return not isinstance(env, type) and hasattr(env, "step_env") and hasattr(env, "reset_env")


class Ready:
    """A factory for a JAX environment that is already made. It holds no state, so every copy can be the same object."""

    def __init__(self, made: Any) -> None:
        self._made = made
        self.__name__ = type(made[0] if isinstance(made, tuple) else made).__name__

    def __call__(self) -> Any:
        return self._made


def from_gymnax(name: str, /, **keywords: Any) -> tuple[Any, Any]:
    """One of gymnax's environments and its parameters. Keywords that name no parameter go to its constructor."""
    prepare_jax()  # gymnax makes arrays as it loads
    try:
        gymnax = importlib.import_module("gymnax")
    except ModuleNotFoundError as error:
        raise EnvError(f"{GYMNAX}{name} needs {error.name}, which is not installed: pip install gymnax") from error
    if name not in (known := gymnax.registered_envs):
        raise EnvError(f"gymnax has no {name!r}.{did_you_mean(name, known) or ' It has: ' + ', '.join(known)}")
    fields = {field.name for field in dataclasses.fields(gymnax.make(name)[1])} if keywords else set()
    env, params = gymnax.make(name, **{key: value for key, value in keywords.items() if key not in fields})
    return env, dataclasses.replace(params, **{key: keywords[key] for key in fields & keywords.keys()})
