"""The ways in for JAX environments. Telling one from a Gymnasium environment needs no JAX."""

import contextlib
import copy
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

from surefoot.errors import EnvError, did_you_mean
from surefoot.machine import prepare_jax

GYMNAX = "gymnax:"
# gymnax imports these to draw, which takes a second.
_PLOTTING = ("matplotlib", "matplotlib.colors", "matplotlib.pyplot", "seaborn")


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
    with contextlib.suppress(ImportError), _postponing(_PLOTTING):  # a version may need more of them at once
        importlib.import_module("gymnax")
    try:
        gymnax = importlib.import_module("gymnax")
    except ModuleNotFoundError as error:
        raise EnvError(f"{GYMNAX}{name} needs {error.name}, which is not installed: pip install gymnax") from error
    if name not in (known := gymnax.registered_envs):
        raise EnvError(f"gymnax has no {name!r}.{did_you_mean(name, known) or ' It has: ' + ', '.join(known)}")
    defaults = gymnax.make(name)[1] if keywords else None
    changes = {key: keywords.pop(key) for key in list(keywords) if hasattr(defaults, key)}
    env, params = gymnax.make(name, **keywords)
    return env, with_fields(params, changes)


def with_fields(params: Any, changes: dict[str, Any]) -> Any:
    """A copy of an environment's parameters with other values."""
    if isinstance(params, tuple):
        return params._replace(**changes)  # type: ignore[attr-defined]
    params = copy.copy(params)
    for name, value in changes.items():
        object.__setattr__(params, name, value)  # it may be a frozen dataclass
    return params


class _Postponed(types.ModuleType):
    """Stands in for a module, and imports it when something is asked of it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


@contextlib.contextmanager
def _postponing(names: tuple[str, ...]) -> Iterator[None]:
    """Whatever imports these modules within the block gets stand-ins."""
    for name in names:
        module, (package, _, own) = sys.modules.setdefault(name, _Postponed(name)), name.rpartition(".")
        if isinstance(sys.modules.get(package), _Postponed):
            setattr(sys.modules[package], own, module)
    try:
        yield
    finally:
        for name in names:
            if isinstance(sys.modules.get(name), _Postponed):
                del sys.modules[name]
