"""Tracing code that is written for NumPy, as everything before and after the network is."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype
from numpy.lib.mixins import NDArrayOperatorsMixin


def traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that is written for NumPy with JAX's arrays. Numbers have 64 bits only where JAX allows them."""
    return _bare(function(*_wrapped(arguments)))


class _Array(NDArrayOperatorsMixin):
    """Stands in for a NumPy array, and has `jax.numpy` do what NumPy is asked to do with it."""

    def __init__(self, traced: Any) -> None:
        self.traced = traced

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Any:
        if method != "__call__":
            return NotImplemented
        given = (type(x) if type(x) in (int, float) else np.result_type(getattr(x, "dtype", x)) for x in operands)
        *dtypes, _ = ufunc.resolve_dtypes((*given, None))  # JAX promotes types by other rules
        promoted = map(jnp.asarray, _bare(operands), map(canonicalize_dtype, dtypes), strict=True)
        result = getattr(jnp, ufunc.__name__)(*promoted)
        if out is None:
            return _Array(result)
        out[0].traced = result.astype(out[0].dtype)
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is np.where:  # JAX takes no sequence for an array
            arguments = [np.array(x) if isinstance(x, tuple | list) else x for x in arguments]
        return _forwarded(getattr(jnp, function.__name__))(*arguments, **keywords)

    def __array_namespace__(self) -> Any:
        return np

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("An array that is being traced has no numbers yet.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        attribute = getattr(self.traced, name)
        return _forwarded(attribute) if callable(attribute) else _wrapped(attribute)

    def __getitem__(self, index: Any) -> Any:
        return _Array(self.traced[_bare(index)])

    def __len__(self) -> int:
        return len(self.traced)

    def astype(self, dtype: Any, **storage: Any) -> Any:
        return _Array(self.traced.astype(canonicalize_dtype(dtype)))


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **keywords: _wrapped(function(*_bare(arguments), **_bare(keywords)))


def _wrapped(tree: Any) -> Any:
    return jax.tree.map(lambda x: _Array(x) if isinstance(x, jax.Array) else x, tree)


def _bare(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.traced if isinstance(x, _Array) else x, tree)
